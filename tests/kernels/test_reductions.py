"""The reduction kernels against NumPy."""

import itertools

import numpy as np
import pytest
from support.running import launch

from nbtfdbg.kernels.reductions import accumulate, position_of_extreme, reduce
from nbtfdbg.kernels.threads import set_thread_count, thread_count

SHAPES = [(), (1, 1), (3, 1, 5), (2, 67, 3, 17), (600, 70), (2, 3, 1100), (2, 20000)]


def subsets(rank):
    return [axes for n in range(rank + 1) for axes in itertools.combinations(range(rank), n)]


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *itertools.product(["sum", "mean", "max", "min"], [np.float32, np.float64]),
        *[("sum", np.int32), ("prod", np.int64), ("max", np.uint8), ("min", np.int8)],
    ],
)
def test_every_choice_of_axes(kind, dtype):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        x = np.asarray(rng.integers(-100, 100, shape) | 1).astype(dtype)
        for axes in subsets(x.ndim):
            got, expected = launch(reduce, kind, x, axes), getattr(np, kind)(x, axes)
            assert (got.dtype, got.shape) == (x.dtype, expected.shape)
            if kind == "mean":
                np.testing.assert_allclose(got, expected, rtol=1e-6)
            else:
                np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("kind", ["any", "all"])
def test_one_bool_decides(kind):
    x = np.full((300, 300), kind == "all")
    x[299, 17] ^= True
    for axes in subsets(2):
        np.testing.assert_array_equal(launch(reduce, kind, x, axes), getattr(np, kind)(x, axes))


@pytest.mark.parametrize("kind", ["max", "min"])
def test_nan_wins_from_any_position(kind):
    x = np.where(np.eye(150, dtype=bool), np.nan, 1).astype(np.float32)
    assert np.isnan(launch(reduce, kind, x, [0])).all()
    assert np.isnan(launch(reduce, kind, x, [1])).all()


@pytest.mark.parametrize(
    ("kind", "expected"), [("sum", 0), ("prod", 1), ("mean", np.nan), ("max", -np.inf)]
)
def test_no_terms(kind, expected):
    x = np.empty((3, 0, 2), np.float32)
    for axes, size in [((1,), 6), ((1, 2), 3), ((0, 1, 2), 1), ((0, 2), 0)]:
        np.testing.assert_array_equal(launch(reduce, kind, x, axes).ravel(), [expected] * size)


@pytest.mark.parametrize("columns", [1, 3])
def test_long_sums_are_accurate(columns):
    x = np.full((2_000_000, columns), 0.1, np.float32)
    np.testing.assert_allclose(launch(reduce, "sum", x, [0]), 200_000, rtol=1e-5)


@pytest.mark.parametrize("axes", subsets(3)[1:])
def test_bits_do_not_depend_on_threads(axes):
    x = np.random.default_rng(1).standard_normal((300, 7, 1500), np.float32)
    before, results = thread_count(), set()
    try:
        for threads in (1, 2):
            set_thread_count(threads)
            results.add(launch(reduce, "sum", x, axes).tobytes())
    finally:
        set_thread_count(before)
    assert len(results) == 1


def test_refuses_what_it_would_misread():
    x = np.ones((4, 4), np.float32)
    with pytest.raises(ValueError, match="gaps"):
        launch(reduce, "sum", x[:, ::2], [0])
    with pytest.raises(ValueError, match="not all among"):
        launch(reduce, "sum", x, [2])
    with pytest.raises(TypeError, match="float16"):
        launch(reduce, "sum", x.astype(np.float16), [0])


@pytest.mark.parametrize("kind", ["max", "min"])
def test_position_is_the_first_extreme(kind):
    x = np.random.default_rng(2).integers(0, 4, (5, 6, 7)).astype(np.float32)
    for axis in range(3):
        got = launch(position_of_extreme, kind, x, axis, np.dtype(np.int64))
        np.testing.assert_array_equal(got, getattr(np, f"arg{kind}")(x, axis))


@pytest.mark.parametrize("axis", range(3))
def test_running_sums(axis):
    x = np.random.default_rng(3).integers(-9, 9, (3, 4, 1100), np.int32)
    backwards = np.flip(np.flip(x, axis).cumsum(axis), axis)
    for reverse, inclusive in [(False, x.cumsum(axis)), (True, backwards)]:
        np.testing.assert_array_equal(launch(accumulate, x, axis, "sum", False, reverse), inclusive)
        np.testing.assert_array_equal(
            launch(accumulate, x, axis, "sum", True, reverse), inclusive - x
        )
