import itertools
import warnings

import numpy as np

from nbtfdbg.kernels.decimals import DecimalText
from nbtfdbg.kernels.signatures import SignatureTable, sparsity
from nbtfdbg.kernels.statistics import statistics_row
from nbtfdbg.ops.data.printing import first_elements

ORACLES = {
    "size": np.size,
    "nan-inf": lambda x: not np.isfinite(x).all(),
    "norm": lambda x: np.sqrt(np.sum(x * x)),
    "max": lambda x: np.max(x, initial=-np.inf),
    "min": lambda x: np.min(x, initial=np.inf),
    "max-abs": lambda x: np.max(abs(x), initial=-np.inf),
    "mean": np.mean,
    "var": np.var,
}


def test_signatures_are_those_of_the_whole_array():
    random = np.random.default_rng(0)
    specials = [0.0, -2.0, 3.0, np.nan, np.inf, -np.inf]
    arrays = [np.float32(each) for n in range(4) for each in itertools.product(specials, repeat=n)]
    arrays += [np.float32(random.normal(5, 3, 20_000) * 10.0**power) for power in (-15, 0, 15)]
    arrays += [np.int32([3, -4]), np.array([True, False]), np.float64([1e300, 1])]
    table = SignatureTable(len(arrays) + 1, list(ORACLES))
    table.arrange(np.int64([*range(len(arrays)), -1]), len(arrays))
    rows = [statistics_row(array)[None] for array in arrays]
    with warnings.catch_warnings(action="ignore"):
        expected = np.float32([[f(np.float64(x)) for f in ORACLES.values()] for x in arrays])
    np.testing.assert_allclose(table.compute(rows)[:-1], expected, rtol=1e-5)
    assert (table.numbers[-1] == -1).all()


def test_sparsity_counts_small_elements_and_no_nan():
    assert sparsity(np.float32([0, -1e-7, 1e-5, np.nan])) == 0.5
    assert np.isnan(sparsity(np.zeros(0)))


def test_decimals_are_spelled_as_printf_spells_them():
    random = np.random.default_rng(0)
    any_bits = random.integers(0, 2**32, 20_000, np.uint32).view(np.float32)
    round_ones = np.float32([f"{m}e{e}" for m in (1, -1.5, 9.99999) for e in range(-37, 38)])
    neighbours = [np.nextafter(round_ones, np.float32(end)) for end in (0, np.inf)]
    others = np.float32([0, np.inf, -np.inf, np.nan, 123456, 1234567, 1234567.125, 3.4028235e38])
    values = np.concatenate([any_bits, round_ones, *neighbours, others])
    values = values[~(abs(values) < np.finfo(np.float32).tiny) | (values == 0)]
    with np.errstate(all="ignore"):
        assert DecimalText(values)().split(" ") == first_elements(values, -1).split(" ")
    assert DecimalText(np.zeros(0, np.float32))() == ""
