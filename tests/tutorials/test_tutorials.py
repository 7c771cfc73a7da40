"""Scripts in the style of TensorFlow 1 tutorials run with only the import changed."""

import functools
import re

import numpy as np
import pytest
from support.legacy_keras import run_with_legacy_keras
from support.tutorials import OUR_IMPORT, SCRIPTS, output_of

import nbtfdbg

pytest.importorskip("sklearn", reason="scikit-learn is not installed")

NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")

# Each script ends by printing an error, which only a model that has learnt gets below this.
LARGEST_ERRORS = {
    "autoencoder": 0.6,
    "char_rnn": 0.1,
    "cnn": 0.2,
    "gan": 0.4,
    "kmeans": 0.02,
    "linear_regression": 0.1,
    "logistic_regression": 0.15,
    "matrix_factorization": 0.1,
    "nearest_neighbour": 0.1,
    "sequence_classifier": 0.1,
    "svm": 0.05,
    "text_ops": 0.2,
    "word2vec": 0.1,
}


@functools.cache
def _recorded(name):
    with nbtfdbg.record() as recording:
        printed = output_of(name, nbtfdbg.tf, OUR_IMPORT)
    return printed, [str(finding) for finding in recording.findings]


def _numbers(text):
    return [float(number) for number in NUMBER.findall(text)]


@pytest.fixture(scope="module")
def tensorflow_outputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorials")
    run_with_legacy_keras("tutorials", folder)
    return folder


@pytest.mark.parametrize("name", SCRIPTS)
def test_it_learns_with_no_finding(name):
    printed, findings = _recorded(name)
    assert findings == []
    assert 0 <= _numbers(printed)[-1] < LARGEST_ERRORS[name], printed


def test_each_prints_what_it_does_on_tensorflow(tensorflow_outputs):
    for name in SCRIPTS:
        got, expected = _recorded(name)[0], (tensorflow_outputs / name).read_text()
        assert NUMBER.sub(" ", got).split() == NUMBER.sub(" ", expected).split(), name
        np.testing.assert_allclose(_numbers(got), _numbers(expected), 5e-3, 5e-3, err_msg=name)
