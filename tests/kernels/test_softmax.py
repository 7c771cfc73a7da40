"""The softmax kernels against NumPy."""

import numpy as np
import pytest
from support.running import launch

from nbtfdbg.kernels.softmax import softmax, sparse_cross_entropy

WIDTHS = [*range(1, 35), 63, 64, 65, 1000, 50001]


def reference(logits):
    with np.errstate(invalid="ignore"):
        terms = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
        return terms / terms.sum(-1, keepdims=True)


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_rows_of_any_width(dtype, tolerance):
    rng = np.random.default_rng(0)
    for width in WIDTHS:
        logits = (rng.standard_normal((2, 3, width)) * 5 + [[-1e4], [0], [1e4]]).astype(dtype)
        result = launch(softmax, logits)
        np.testing.assert_allclose(result.probabilities, reference(logits), tolerance)
        np.testing.assert_array_equal(result.peaks, logits.max(-1, keepdims=True))


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_a_special_value_in_any_column_affects_only_its_row(special):
    for width in WIDTHS[:-2]:
        logits = np.zeros((2 * width + 1, width), np.float32)
        logits[2 * np.arange(width), np.arange(width)] = special
        logits[-1] = special
        np.testing.assert_allclose(launch(softmax, logits).probabilities, reference(logits), 1e-6)


def test_a_row_has_the_same_bits_alone_as_in_a_shared_launch():
    logits = np.random.default_rng(1).standard_normal((3000, 37), np.float32)
    together = launch(softmax, logits).probabilities
    for row in (0, 1499, 1500, 2999):
        np.testing.assert_array_equal(launch(softmax, logits[row]).probabilities, together[row])


@pytest.mark.parametrize("shape", [(0, 5), (3, 0), (0,)])
def test_empty(shape):
    assert launch(softmax, np.zeros(shape, np.float32)).probabilities.shape == shape


def test_sparse_cross_entropy():
    rng = np.random.default_rng(2)
    logits, labels = rng.standard_normal((900, 10), np.float32), rng.integers(0, 10, 900)
    losses, slopes = launch(sparse_cross_entropy, logits, labels, IndexError)
    np.testing.assert_allclose(losses, -np.log(reference(logits)[np.arange(900), labels]), 1e-5)
    np.testing.assert_allclose(slopes, reference(logits) - np.eye(10)[labels], atol=1e-6)


@pytest.mark.parametrize("label", [-1, 4, 2**40])
def test_a_label_out_of_range_stops_the_run(label):
    with pytest.raises(IndexError):
        launch(sparse_cross_entropy, np.zeros((2, 4), np.float32), np.array([0, label]), IndexError)
