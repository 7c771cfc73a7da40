import numpy as np
import pytest

from nbtfdbg.kernels.distinct import number_distinct


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64, np.float32, object])
def test_values_are_numbered_in_the_order_of_their_first_appearance(dtype):
    rng = np.random.default_rng(0)
    for size in [0, 1, 2, 3, 7, 8, 64, 1000]:
        numbers = rng.integers(-size, size + 1, size) << rng.choice([0, 32], size)
        texts = np.array([b"%d" % number for number in numbers], object)
        values = texts if dtype is object else numbers.astype(dtype)
        firsts, labels = number_distinct(values)
        listed = values.tolist()
        assert firsts.tolist() == [listed.index(value) for value in dict.fromkeys(listed)]
        assert values[firsts][labels].tolist() == listed


def test_no_nan_equals_another_but_the_zeros_are_equal():
    firsts, labels = number_distinct(np.array([np.nan, -0.0, np.nan, 0.0]))
    assert (firsts.tolist(), labels.tolist()) == ([0, 1, 2], [0, 1, 2, 1])
