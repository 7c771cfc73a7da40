"""The suite's own checks: each fails on a difference that is planted for it."""

import re

import numpy as np
import pytest
from differential import verdict
from differential.program import Program
from differential.worker import Worker

import nbtfdbg
from nbtfdbg import tf

PLANTED = {
    "last_bit": r"Recorded, kept.*dense/kernel(:0)?'\] was .* at 9",
    "sign_of_zero": r"dense/bias(:0)?'\] was 0.0 and is -0.0",
    "optimizer": r"iteration(:0)?'\] was 0 and is 1",
    "python_generator": "Python's generator was",
    "numpy_generator": "NumPy's generator was",
    "op_seeds": "TensorFlow's op seeds was",
    "tensorflow_generator": "TensorFlow's generator was",
    "keras_generator": "Keras's generator was",
    "exception": "(?s)Recorded, it raises.*KeyError",
    "printed": "it says: Hello",
    "printed_natively": "it says: Hello",
    "warned": "it says: UserWarning: Hello",
    "changed_by_saving": "After the verdict and saving, .* was False and is True",
    "unexpected_finding": "A false finding of kind nonfinite",
    "missing_finding": r"Expected Fault.*but found \[\]",
    "other_finding": "Expected Fault.*but found.*Log",
    "missing_exception": "Plain, it raises nothing",
    "unsteady": "Run plain a second time",
    "idle": "No run was recorded",
    "unchecked": "PARTLY CHECKED",
}


@pytest.fixture(scope="module")
def differences():
    pytest.importorskip("tensorflow", reason="TensorFlow is not installed")
    with Worker("differential.planted") as worker:
        yield lambda name, **options: "\n".join(
            worker.ask("differences", Program(f"planted/{name}", None), **options)
        )


@pytest.mark.sweep
def test_planted_differences_are_found(differences):
    """One test for all, or each worker of pytest-xdist would start a TensorFlow for a few."""
    assert differences("nothing") == ""
    for name, pattern in PLANTED.items():
        assert re.search(pattern, differences(name)), name


@pytest.mark.sweep
def test_a_worker_outlives_a_hang_and_a_crash(differences):
    assert re.search("(?s)Timeout.*planted.py", differences("hang", time_limit=0.5))
    assert "ended with status -9" in differences("crash")


def record_squares(*values):

    with tf.Graph().as_default(), nbtfdbg.record() as recording:
        x, session = tf.placeholder(tf.float32, []), tf.Session()
        square = tf.square(x, name="square")
        for value in values:
            session.run(square, {x: value})
    return recording


def test_a_wrong_replay_is_found(monkeypatch):
    program, recording = Program("squares", None), record_squares(1, 2, 3)
    assert list(verdict.check_replays(program, recording)) == []
    monkeypatch.setattr(type(recording.runs[0]), "tensor", lambda *_: np.array(1, np.float32))
    (problem,) = verdict.check_replays(program, recording)
    assert problem.startswith("In run 2, square:0 had")


@pytest.mark.parametrize(
    ("values", "words"),
    [((1, 3), "square:0 of run 1"), ((1,), "number of runs"), ((1, np.nan), "the status")],
)
def test_a_wrong_file_is_found(values, words, monkeypatch, tmp_path):
    recording, other = record_squares(1, 2), record_squares(*values)
    assert list(verdict.check_file(recording, tmp_path / "run.nbtfdbg")) == []
    monkeypatch.setattr(nbtfdbg, "open", lambda path: other)
    assert words in "\n".join(verdict.check_file(recording, tmp_path / "run.nbtfdbg"))
