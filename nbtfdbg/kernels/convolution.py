"""Direct convolution and its two gradients, each stated as loops of a contraction.

Images are [batch, *pixels, channels] and filters [*taps, channels in a group, output channels],
with any strides. A depthwise convolution is one whose groups have a single channel each.

As in TensorFlow, the padding is zeros that take part in the products, except in the images'
gradient. That decides how far a NaN or an infinity spreads.
"""

import math

import numpy as np

from nbtfdbg.kernels.contraction import Axis, Contraction, contract
from nbtfdbg.kernels.copying import contiguous, copy
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.windows import Ints, Region, Window, check_gradient, contiguous_strides

# From this many rows up, an image is a product of its own, which keeps tables of offsets small.
_ROWS_OF_LARGE_IMAGE = 2048
# A group with fewer output channels than this would leave most of a vector unused.
_NARROW_GROUP = 8


class _Channels:
    """How the channels of a convolution fall into groups."""

    def __init__(self, image_shape: Ints, filter_shape: Ints, window: Window) -> None:
        self.inputs, self.total_outputs = filter_shape[-2:]
        self.groups = image_shape[-1] // self.inputs if self.inputs else 1
        if (
            filter_shape[:-2] != window.size
            or self.groups * self.inputs != image_shape[-1]
            or not self.groups
            or self.total_outputs % self.groups
        ):
            raise ValueError(f"A filter of {filter_shape} does not fit images of {image_shape}.")
        self.outputs = self.total_outputs // self.groups
        # Then a vector runs across the groups instead of within one.
        self.is_depthwise = self.inputs == 1 < self.groups and self.outputs < _NARROW_GROUP


def convolve(
    program: Program, images: np.ndarray, filters: np.ndarray, window: Window
) -> np.ndarray:
    """The sum of each window's pixels, weighted by `filters`."""
    channels = _Channels(images.shape, filters.shape, window)
    out = program.empty(window.output_shape(images.shape, channels.total_outputs), images.dtype)
    images = _patch_source(program, images, window, channels)
    groups, positions, taps, columns = _patch_loops(images.shape, out.shape, window, channels)
    loops = _with_batch(positions[0], Contraction(groups, positions[1:], taps, columns))
    contract(program, loops, images, contiguous(program, filters), out)
    return out


def filter_gradient(
    program: Program, images: np.ndarray, filter_shape: Ints, grad: np.ndarray, window: Window
) -> np.ndarray:
    """The gradient of `convolve` by its filters."""
    channels = _Channels(images.shape, filter_shape, window)
    check_gradient(grad.shape, window.output_shape(images.shape, channels.total_outputs))
    out = program.empty(filter_shape, images.dtype)
    images = _patch_source(program, images, window, channels)
    groups, positions, taps, columns = _patch_loops(images.shape, grad.shape, window, channels)
    # These are the loops of `convolve`, with its filters and its output in each other's place.
    rows, steps = (
        tuple(axis._replace(b=axis.out, out=axis.b) for axis in axes) for axes in (taps, positions)
    )
    loops = Contraction(groups, rows, steps, columns)
    contract(program, loops, images, contiguous(program, grad), out)
    return out


def image_gradient(
    program: Program, image_shape: Ints, filters: np.ndarray, grad: np.ndarray, window: Window
) -> np.ndarray:
    """The gradient of `convolve` by its images, which is also the transposed convolution.

    Each region of pixels sums over just the taps that reach it, so no product is spent on the
    border or on the gaps between strides.
    """
    channels = _Channels(image_shape, filters.shape, window)
    check_gradient(grad.shape, window.output_shape(image_shape, channels.total_outputs))
    out = program.empty(image_shape, filters.dtype)
    inputs, outputs, total = channels.inputs, channels.outputs, channels.total_outputs
    if channels.is_depthwise:
        by_group = grad.reshape(*grad.shape[:-1], channels.groups, outputs)
        source = by_group.swapaxes(-1, -2)
        within_pixel = Contraction(
            (), (), (Axis(outputs, a=channels.groups, b=1),), Axis(channels.groups, 1, outputs, 1)
        )
    else:
        source = grad
        groups = Axis(channels.groups, outputs, outputs, inputs)
        within_pixel = Contraction(
            (groups,), (), (Axis(outputs, a=1, b=1),), Axis(inputs, b=total, out=1)
        )
    strides = [contiguous_strides(shape) for shape in (grad.shape, filters.shape, image_shape)]
    source, filters = contiguous(program, source), contiguous(program, filters)
    batch = Axis(image_shape[0], a=strides[0][0], out=strides[2][0])
    for region in window.input_regions(image_shape[1:-1]):
        loops = _over_region(within_pixel, region, *strides)
        contract(program, _with_batch(batch, loops), source, filters, out)
    return out


def _over_region(
    loops: Contraction, region: Region, grad_strides: Ints, filter_strides: Ints, out_strides: Ints
) -> Contraction:
    """Adds the loops over a region's pixels and taps to those over the channels."""
    rows, steps, starts = [], [], []
    for run, a, b, out in zip(region, grad_strides[1:], filter_strides, out_strides[1:]):
        rows.append(Axis(len(run.targets), a=run.per_target * a, out=run.targets.step * out))
        steps.append(Axis(len(run.taps), a=run.per_tap * a, b=run.taps.step * b))
        starts.append((run.source * a, run.taps.start * b, run.targets.start * out))
    a, b, out = map(sum, zip(*starts))
    return loops._replace(rows=tuple(rows), steps=(*steps, *loops.steps), origin=(a, b, out))


def _with_batch(images: Axis, loops: Contraction) -> Contraction:
    if math.prod(axis.size for axis in loops.rows) >= _ROWS_OF_LARGE_IMAGE:
        return loops._replace(batch=(images, *loops.batch))
    return loops._replace(rows=(images, *loops.rows))


def _patch_loops(
    source_shape: Ints, out_shape: Ints, window: Window, channels: _Channels
) -> tuple[tuple[Axis, ...], tuple[Axis, ...], tuple[Axis, ...], Axis]:
    """The loops of `convolve`: groups, images and positions, taps and inputs, and outputs."""
    inputs, outputs, total = channels.inputs, channels.outputs, channels.total_outputs
    source, out = contiguous_strides(source_shape), contiguous_strides(out_shape)
    filters = contiguous_strides((*window.size, inputs, total))
    positions = tuple(
        Axis(size, a=stride * a, out=move)
        for size, stride, a, move in zip(out_shape, (1, *window.strides), source, out)
    )
    taps = tuple(
        Axis(size, a=dilation * a, b=b)
        for size, dilation, a, b in zip(window.size, window.dilations, source[1:], filters)
    )
    if channels.is_depthwise:
        return (), positions, taps, Axis(total, 1, 1, 1)
    groups = Axis(channels.groups, inputs, outputs, outputs)
    return (groups,), positions, (*taps, Axis(inputs, a=1, b=total)), Axis(outputs, b=1, out=1)


def _patch_source(
    program: Program, images: np.ndarray, window: Window, channels: _Channels
) -> np.ndarray:
    """Contiguous, padded images. Depthwise, each channel is repeated for each of its outputs."""
    repeats = channels.outputs if channels.is_depthwise else 1
    if repeats == 1 and not any(map(any, window.padding)):
        return contiguous(program, images)
    batch, *pixels, depth = images.shape
    sizes = [length + sum(padding) for length, padding in zip(pixels, window.padding)]
    padded = inner = program.empty((batch, *sizes, depth, repeats), images.dtype)
    for axis, (length, (before, _)) in enumerate(zip(pixels, window.padding), 1):
        first, inner, last = np.split(inner, [before, before + length], axis)
        for border in (first, last):
            if border.size:
                copy(program, np.zeros((), images.dtype), out=border)
    if inner.size:
        copy(program, images[..., None], out=inner)
    return padded.reshape(batch, *sizes, depth * repeats)
