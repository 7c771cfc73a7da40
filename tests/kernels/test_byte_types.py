"""Floats and integers of eight bits or fewer, against `ml_dtypes`, which TensorFlow uses."""

import ml_dtypes
import numpy as np
import pytest

from nbtfdbg.kernels.byte_types import BYTE_FLOATS, BYTE_INTEGERS
from nbtfdbg.kernels.copying import conversion_to
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.statistics import tensor_stats


def every_value(dtype):
    limits = ml_dtypes.finfo(dtype) if dtype in BYTE_FLOATS else ml_dtypes.iinfo(dtype)
    return np.arange(2**limits.bits).astype(np.uint8).view(dtype)


def converted(x, dtype):
    program = Program()
    result = elementwise(program, conversion_to(np.dtype(dtype)), x)
    program.run()
    return result


@pytest.mark.parametrize("dtype", [*BYTE_FLOATS, *BYTE_INTEGERS], ids=str)
def test_every_value_is_widened_and_measured(dtype):
    values = every_value(dtype)
    wide = values.astype(np.float32)
    np.testing.assert_array_equal(converted(values, np.float32), wide)
    finite = wide[np.isfinite(wide)].astype(np.float64)
    counts = [np.isnan(wide), wide == np.inf, wide == -np.inf, wide == 0]
    expected = [wide.size, *map(np.sum, counts), min(finite), max(finite)]
    assert list(tensor_stats(values)[:7]) == expected
    assert tensor_stats(values).std == pytest.approx(finite.std())


@pytest.mark.parametrize("dtype", BYTE_FLOATS, ids=str)
def test_rounding_and_overflow(dtype):
    ties = np.arange(2**16).astype(np.uint32) << 16  # every tie is among these
    x = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
    with np.errstate(all="ignore"):
        expected = x.astype(dtype)
    np.testing.assert_array_equal(converted(x, dtype).view(np.uint8), expected.view(np.uint8))


@pytest.mark.parametrize("dtype", BYTE_INTEGERS, ids=str)
def test_integers_wrap(dtype):
    x = np.arange(-300, 300, dtype=np.int32)
    expected = x.astype(dtype).view(np.uint8) % 2 ** ml_dtypes.iinfo(dtype).bits
    np.testing.assert_array_equal(converted(x, dtype).view(np.uint8), expected)


@pytest.mark.parametrize("dtype", BYTE_INTEGERS, ids=str)
def test_the_spare_bits_of_an_integer_are_ignored(dtype):
    """`ml_dtypes` 0.3 leaves them unwritten."""
    values = every_value(dtype)
    soiled = (values.view(np.uint8) | 0xA0).view(dtype)
    np.testing.assert_array_equal(converted(soiled, np.float32), values.astype(np.float32))
