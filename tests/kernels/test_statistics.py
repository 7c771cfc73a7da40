import ml_dtypes
import numpy as np
import pytest

from nbtfdbg.kernels.statistics import Meter, statistics_row, statistics_rows, tensor_stats

DISTRIBUTIONS = {
    "normal": lambda z, info: z,
    "half zeros": lambda z, info: np.maximum(z, 0),
    "large mean": lambda z, info: 1e5 + z / 10,
    "last place": lambda z, info: 1 + info.eps * (z > 2),
    "huge": lambda z, info: np.tanh(z) * info.max,
    "huge of one sign": lambda z, info: (0.99 + np.tanh(z) / 100) * info.max,
    "tiny": lambda z, info: z * info.smallest_normal * 64,
    "denormal": lambda z, info: z * info.smallest_normal / 4,
    "constant": lambda z, info: np.full_like(z, 0.1),
    "outlier": lambda z, info: np.where(np.arange(z.size) == 0, 1e8, z),
    "masked": lambda z, info: np.where(z > 0, -np.inf, np.where(z < -1, np.nan, 1e4 + z)),
}


def assert_describes(stats, x):
    wide = x.astype(np.float64).ravel()
    counts = [np.isnan(wide), wide == np.inf, wide == -np.inf, wide == 0]
    assert stats[:5] == (x.size, *map(np.count_nonzero, counts))
    finite = wide[np.isfinite(wide)]
    if not finite.size:
        assert np.isnan(stats[5:]).all()
        return
    assert (stats.min, stats.max) == (finite.min(), finite.max())
    exponent = int(np.frexp(np.abs(finite).max())[1])
    first = np.ldexp(finite[0], -exponent)
    shifted = np.ldexp(finite, -exponent) - first
    mean, std = np.ldexp([stats.mean, stats.std], -exponent)
    assert abs(mean - first - shifted.mean()) <= 1e-5 * shifted.std() + 3e-16
    assert std == pytest.approx(shifted.std(), rel=1e-4, abs=1e-17)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_floats(name, dtype):
    rng = np.random.default_rng(1)
    for size in (0, 1, 2, 31, 33, 1000, 8192, 8193, 50_001):
        x = DISTRIBUTIONS[name](rng.standard_normal(size), np.finfo(dtype)).astype(dtype)
        assert_describes(tensor_stats(x), x)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.float16, ml_dtypes.bfloat16, ">f4"])
def test_other_dtypes_and_layouts(dtype):
    x = np.random.default_rng(2).integers(0, 200, (1100, 1000)).astype(dtype)
    for view in (x, x.T[::3, :7], x[0, 0, ...], x[:0]):
        assert_describes(tensor_stats(view), view)


def test_lists_and_strings():
    assert tensor_stats([1, 2, np.inf]).mean == 1.5
    assert tensor_stats(np.array([b"a", b"b"], object))[:5] == (2, 0, 0, 0, 0)


@pytest.mark.parametrize("dtype", [bool, np.int16, np.int64, np.float16, np.float32, np.float64])
def test_arrays_measured_together_get_the_bits_that_each_gets_alone(dtype):
    rng = np.random.default_rng(3)
    shapes = [(), (0,), (5, 7), (8192,)] * 20
    arrays = [np.asarray(rng.normal(90, 3, shape), dtype) for shape in shapes]
    arrays += [np.float32([1, np.nan, -np.inf, 1e-40])] * 20 + [rng.normal(size=9000)]
    alone = np.array([statistics_row(x) for x in arrays]).tobytes()
    assert statistics_rows(arrays).tobytes() == alone
    assert Meter([np.zeros_like(x) for x in arrays])(arrays).tobytes() == alone
