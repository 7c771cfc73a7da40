"""Matrix products against NumPy's."""

import numpy as np
import pytest

from nbtfdbg.kernels.matmul import matmul
from nbtfdbg.kernels.program import Program

GUARD = 64


def multiply(a, b):
    """Also checks that every output is written, and nothing on either side of a buffer."""
    blocks = []

    def allocate(shape, dtype):
        blocks.append(np.full(int(np.prod(shape)) + 2 * GUARD, 12345, dtype))
        return blocks[-1][GUARD:-GUARD].reshape(shape)

    program = Program(allocate)
    out = matmul(program, a, b)
    program.run()
    for block in blocks:
        assert (block[:GUARD] == 12345).all() and (block[-GUARD:] == 12345).all()
    return out


def whole_numbers(rng, shape, dtype=np.float32):
    """Their products are exact, whatever the order of the sum."""
    return rng.integers(-4, 5, shape).astype(dtype)


def layouts(x):
    yield x
    yield np.ascontiguousarray(x.swapaxes(-1, -2)).swapaxes(-1, -2)
    yield np.repeat(x, 2, axis=-1)[..., ::2]
    yield x[..., ::-1, ::-1].copy()[..., ::-1, ::-1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_any_sizes_and_strides(dtype):
    rng = np.random.default_rng(0)
    for _ in range(40):
        m, k, n = rng.choice([0, 1, 2, 3, 7, 15, 16, 17, 33, 64, 65, 130], 3)
        a, b = whole_numbers(rng, (m, k), dtype), whole_numbers(rng, (k, n), dtype)
        for first in layouts(a):
            for second in layouts(b):
                np.testing.assert_array_equal(multiply(first, second), a @ b, strict=True)


@pytest.mark.parametrize("m, k, n", [(300, 70, 600), (5, 4100, 10), (1, 70000, 1), (700, 600, 3)])
def test_sizes_that_are_cut_into_blocks(m, k, n):
    rng = np.random.default_rng(1)
    a, b = whole_numbers(rng, (m, k)), whole_numbers(rng, (k, n))
    np.testing.assert_array_equal(multiply(a, b), a @ b)


@pytest.mark.parametrize(
    "first, second",
    [((3,), (3,)), ((2, 3), ()), ((), (4,)), ((2, 1), (3,)), ((1, 3), (2, 1)), ((0,), (1,))],
)
def test_batches_broadcast(first, second):
    rng = np.random.default_rng(2)
    a, b = whole_numbers(rng, (*first, 5, 9)), whole_numbers(rng, (*second, 9, 18))
    for x, y in zip(layouts(a), layouts(b)):
        np.testing.assert_array_equal(multiply(x, y), a @ b, strict=True)


def test_rounding_is_small_and_does_not_depend_on_strides():
    rng = np.random.default_rng(3)
    a, b = (rng.standard_normal(shape, np.float32) for shape in [(19, 3000), (3000, 21)])
    expected = multiply(a, b)
    np.testing.assert_allclose(expected, a.astype(float) @ b.astype(float), atol=2e-4)
    for x, y in zip(layouts(a), layouts(b)):
        np.testing.assert_array_equal(multiply(x, y), expected)


def test_a_bad_element_spoils_only_its_row_or_column():
    rng = np.random.default_rng(4)
    a, b = whole_numbers(rng, (9, 20)), whole_numbers(rng, (20, 19))
    a[8, 19], b[0, 18], b[3, 2] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(axis=1)
    np.testing.assert_array_equal(multiply(a, b), expected)


@pytest.mark.parametrize("a, b", [((2, 3), (4, 2)), ((3,), (3, 2)), ((2, 1, 3), (3, 3, 1))])
def test_shapes_that_do_not_fit(a, b):
    with pytest.raises(ValueError, match="shape"):
        multiply(np.ones(a, np.float32), np.ones(b, np.float32))
