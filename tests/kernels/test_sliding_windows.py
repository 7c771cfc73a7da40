"""Convolution and pooling against plain NumPy, on windows of random geometry."""

import numpy as np
import pytest

from nbtfdbg.kernels import convolution, pooling
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.threads import set_thread_count, thread_count
from nbtfdbg.kernels.windows import Window

GUARD, GARBAGE = 64, 12345


def run(kernel, *arguments):
    """Buffers start as garbage, and what lies on either side of them must stay as it is."""
    blocks = []

    def allocate(shape, dtype):
        blocks.append(np.full(int(np.prod(shape)) + 2 * GUARD, GARBAGE, dtype))
        return blocks[-1][GUARD:-GUARD].reshape(shape)

    program = Program(allocate)
    out = kernel(program, *arguments)
    program.run()
    for block in blocks:
        assert (block[:GUARD] == GARBAGE).all() and (block[-GUARD:] == GARBAGE).all()
    return out


def whole_numbers(rng, shape):
    """Their sums are exact in any order, and have many ties."""
    return rng.integers(-4, 5, shape).astype(np.float32)


def random_window(rng, for_pooling=False):
    rank = int(rng.integers(1, 4))
    size, strides, dilations = (tuple(rng.integers(1, 5, rank).tolist()) for _ in range(3))
    padding = tuple(tuple(rng.integers(0, k if for_pooling else 5, 2).tolist()) for k in size)
    window = Window(size, strides, (1,) * rank if for_pooling else dilations, padding)
    return window, (int(rng.integers(1, 4)), *rng.integers(1, 30 // rank, rank).tolist())


def terms(window, image_shape):
    """Each position, tap and pixel that meet inside the image, with the batch as a slice."""
    for position in np.ndindex(window.output_shape(image_shape, 1)[1:-1]):
        for tap in np.ndindex(window.size):
            moves = zip(position, window.strides, tap, window.dilations, window.padding)
            pixel = [p * stride + t * dilation - pad[0] for p, stride, t, dilation, pad in moves]
            if all(0 <= index < length for index, length in zip(pixel, image_shape[1:])):
                yield (slice(None), *position), tap, (slice(None), *pixel)


def three_passes(x, w, grad, window):
    return (
        run(convolution.convolve, x, w, window),
        run(convolution.image_gradient, x.shape, w, grad, window),
        run(convolution.filter_gradient, x, w.shape, grad, window),
    )


def check_convolution(rng, window, shape, groups, inputs, outputs):
    x = whole_numbers(rng, (*shape, groups * inputs))
    w = whole_numbers(rng, (*window.size, inputs, groups * outputs))
    grad = whole_numbers(rng, window.output_shape(x.shape, groups * outputs))
    y, by_x, by_w = expected = [np.zeros_like(array) for array in (grad, x, w)]
    for position, tap, pixel in terms(window, x.shape):
        pixels = x[pixel].reshape(-1, groups, inputs)
        weights = w[tap].reshape(inputs, groups, outputs)
        grads = grad[position].reshape(-1, groups, outputs)
        y[position] += np.einsum("ngi,igo->ngo", pixels, weights).reshape(y[position].shape)
        by_x[pixel] += np.einsum("ngo,igo->ngi", grads, weights).reshape(x[pixel].shape)
        by_w[tap] += np.einsum("ngi,ngo->igo", pixels, grads).reshape(w[tap].shape)
    for got, wanted in zip(three_passes(x, w, grad, window), expected):
        np.testing.assert_array_equal(got, wanted, str(window))


@pytest.mark.parametrize(
    "channels", [(1, 1, 5), (1, 3, 32), (1, 19, 70), (3, 4, 9), (21, 1, 1), (5, 1, 3), (2, 1, 8)]
)
def test_convolution_of_any_geometry(channels):
    rng = np.random.default_rng(channels)
    for _ in range(20):
        check_convolution(rng, *random_window(rng), *channels)


@pytest.mark.parametrize("channels", [(1, 2, 17), (9, 1, 1)])
def test_convolution_of_large_and_empty_batches(channels):
    window = Window((3, 2), (1, 1), (1, 1), ((1, 1), (0, 1)))
    for shape in [(2, 50, 47), (0, 4, 4), (2, 0, 4)]:
        check_convolution(np.random.default_rng(0), window, shape, *channels)


@pytest.mark.parametrize("channels", [1, 8, 37, 150])
def test_pooling_of_any_geometry(channels):
    rng = np.random.default_rng(channels)
    tiling = Window((2, 3), (2, 3), (1, 1), ((0, 0), (0, 1))), (2, 20, 23)
    for window, shape in [tiling, *(random_window(rng, for_pooling=True) for _ in range(20))]:
        x, values = (whole_numbers(rng, (*shape, channels)) for _ in range(2))
        grad = whole_numbers(rng, window.output_shape(x.shape, channels))
        best = np.full_like(grad, -9)
        total, count, taken = (np.zeros_like(grad) for _ in range(3))
        for position, _, pixel in terms(window, x.shape):
            taken[position] = np.where(x[pixel] > best[position], values[pixel], taken[position])
            best[position] = np.maximum(best[position], x[pixel])
            total[position] += x[pixel]
            count[position] += 1
        by_max, by_mean, unclaimed = np.zeros_like(x), np.zeros_like(x), grad.copy()
        for position, _, pixel in terms(window, x.shape):
            claimed = np.where(x[pixel] == best[position], unclaimed[position], 0)
            by_max[pixel] += claimed
            unclaimed[position] -= claimed
            by_mean[pixel] += grad[position] / count[position]
        for expected, kernel, *arguments in [
            (best, pooling.max_pool, x, window, -9),
            (total / count, pooling.average_pool, x, window),
            (taken, pooling.take_at_maxima, x, values, window),
            (by_max, pooling.max_pool_gradient, x, grad, window),
            (by_mean, pooling.average_pool_gradient, x.shape, grad, window),
        ]:
            np.testing.assert_array_equal(run(kernel, *arguments), expected, str(window))


def test_bits_do_not_depend_on_the_number_of_threads():
    rng = np.random.default_rng(0)
    window = Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
    shapes = (6, 20, 20, 24), (3, 3, 24, 24), (6, 20, 20, 24)
    x, w, grad = (rng.standard_normal(shape, np.float32) for shape in shapes)
    results, before = set(), thread_count()
    try:
        for count in (1, 2, 3):
            set_thread_count(count)
            pooled = run(pooling.max_pool_gradient, x, grad, window)
            results.add(b"".join(a.tobytes() for a in (pooled, *three_passes(x, w, grad, window))))
    finally:
        set_thread_count(before)
    assert len(results) == 1


def test_shapes_that_do_not_fit_are_refused():
    window = Window((2, 2), (1, 1), (1, 1), ((0, 0), (0, 0)))
    x, w = np.ones((1, 4, 4, 3), np.float32), np.ones((2, 2, 3, 5), np.float32)
    with pytest.raises(ValueError, match="does not fit"):
        run(convolution.convolve, x, w[:, :, :2], window)
    with pytest.raises(ValueError, match="The gradient has shape"):
        run(convolution.image_gradient, x.shape, w, x, window)
    with pytest.raises(ValueError, match="The gradient has shape"):
        run(pooling.max_pool_gradient, x, x, window)
    with pytest.raises(ValueError, match="wholly in the padding"):
        run(pooling.average_pool, x, Window((2, 2), (1, 1), (1, 1), ((2, 0), (0, 0))))
