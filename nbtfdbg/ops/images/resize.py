"""Resizing NHWC images, bilinearly or by the nearest pixel."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.ops.builder import build
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.nn.sliding import explain_infinite_term

_HALF = np.float32(0.5)


def _scale(op: Operation, old: int, new: int) -> np.float32:
    """Old pixels for each new one. float32 settles ties as TensorFlow does."""
    corners = op.attrs["align_corners"]
    if corners and op.attrs.get("half_pixel_centers"):
        raise ValueError("align_corners and half_pixel_centers cannot both be set")
    if min(old, new) < 1:
        raise ValueError(f"cannot resize {old} pixels to {new}: both must be positive")
    ends = int(corners and new > 1)
    return np.float32(old - ends) / np.float32(new - ends)


def _sources(op: Operation, old: int, new: int) -> np.ndarray:
    """Where each of `new` pixels lies among `old` ones."""
    centres = np.arange(new, dtype=np.float32) + _HALF * op.attrs["half_pixel_centers"]
    return centres * _scale(op, old, new)


def _nearest(op: Operation, old: int, new: int) -> np.ndarray:
    places = np.floor(_sources(op, old, new) + _HALF * op.attrs["align_corners"])
    return np.minimum(places.astype(int), old - 1)


def _neighbours(op: Operation, old: int, new: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pixels before and after each place, and the weight of the one after."""
    places = _sources(op, old, new) - _HALF * op.attrs["half_pixel_centers"]
    before, after = (np.clip(f(places).astype(int), 0, old - 1) for f in (np.floor, np.ceil))
    return before, after, (places - np.floor(places))[:, None, None, None]


def _height_and_width(size: np.ndarray) -> list[int]:
    if size.shape != (2,):
        raise ValueError(f"size must be a height and a width, not {size.tolist()}")
    return size.tolist()


class _Resize(OpDef):
    """Resizes one axis after the other."""

    defaults = {"align_corners": False, "half_pixel_centers": False}

    def shapes(self, op: Operation) -> list[Shape]:
        images = shapes.with_rank(op.inputs[0].dims, 4)
        return [(images[0], *shapes.with_rank(build.constant_shape(op.inputs[1]), 2), images[3])]

    def compute(self, op: Operation, images: np.ndarray, size: np.ndarray) -> np.ndarray:
        return self.resized(op, images, _height_and_width(size))

    def resized(self, op: Operation, images: np.ndarray, size: Any) -> np.ndarray:
        shapes.with_rank(images.shape, 4)
        for axis in (2, 1):
            lines = self.resize_first_axis(op, images.swapaxes(0, axis), size[axis - 1])
            images = lines.swapaxes(0, axis)
        return np.ascontiguousarray(images, op.outputs[0].dtype.numpy)

    def resize_first_axis(self, op: Operation, lines: np.ndarray, length: int) -> np.ndarray:
        raise NotImplementedError

    def add_gradient(self, op: Operation, grad: Tensor, original: Tensor) -> list[Tensor]:
        attrs = {name: op.attrs[name] for name in self.defaults}
        return [apply(op.type + "Grad", grad, original, **attrs)]


class _Blending(_Resize):
    """Each new pixel is a weighted sum of old ones."""

    signature = "images: T, size: int32 -> resized_images: float32"

    def read_pixels(self, op: Operation, old: int, new: int) -> np.ndarray:
        """For each new pixel along an axis, a row of the old ones that it reads."""
        raise NotImplementedError

    def explain(self, fault: Fault) -> Explanation | None:
        # A neighbour counts even where its weight is 0, so its place tells and not its weight.
        shape, (image, *pixel, channel) = fault.inputs[0].shape, fault.position
        axes = zip(shape[1:3], fault.result.shape[1:3], pixel)
        rows, columns = (self.read_pixels(fault.op, old, new)[index] for old, new, index in axes)
        around = np.zeros(shape, bool)
        around[np.ix_([image], rows, columns, [channel])] = True
        return explain_infinite_term(fault, 0, around)


@register
class ResizeBilinear(_Blending):
    def resize_first_axis(self, op: Operation, lines: np.ndarray, length: int) -> np.ndarray:
        before, after, weight = _neighbours(op, len(lines), length)
        lines = lines.astype(np.float32, copy=False)
        return lines[before] + (lines[after] - lines[before]) * weight

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        images = op.inputs[0]
        return self.add_gradient(op, grad, images) if images.dtype.is_floating else []

    def read_pixels(self, op: Operation, old: int, new: int) -> np.ndarray:
        return np.stack(_neighbours(op, old, new)[:2], 1)


@register
class ResizeBilinearGrad(_Resize):
    signature = "grads: float32, original_image: T -> output: T"

    def shapes(self, op: Operation) -> list[Shape]:
        return [shapes.with_rank(op.inputs[1].dims, 4)]

    def compute(self, op: Operation, grad: np.ndarray, original: np.ndarray) -> np.ndarray:
        result = self.resized(op, grad, shapes.with_rank(original.shape, 4)[1:3])
        shapes.merge(result.shape, original.shape)
        return result

    def resize_first_axis(self, op: Operation, lines: np.ndarray, length: int) -> np.ndarray:
        before, after, weight = _neighbours(op, length, len(lines))
        return _sums(lines * (1 - weight), before, length) + _sums(lines * weight, after, length)


def _sums(lines: np.ndarray, targets: np.ndarray, length: int) -> np.ndarray:
    sums = np.zeros((length, *lines.shape[1:]), lines.dtype)
    for line, target in zip(lines, targets):
        sums[target] += line
    return sums


@register
class ResizeNearestNeighbor(_Resize):
    signature = "images: T, size: int32 -> resized_images: T"

    def resize_first_axis(self, op: Operation, lines: np.ndarray, length: int) -> np.ndarray:
        return lines[_nearest(op, len(lines), length)]

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return self.add_gradient(op, grad, build.shape_of(op.inputs[0])[1:3])


@register
class ResizeNearestNeighborGrad(_Resize):
    signature = "grads: T, size: int32 -> output: T"

    def resize_first_axis(self, op: Operation, lines: np.ndarray, length: int) -> np.ndarray:
        return _sums(lines, _nearest(op, length, len(lines)), length)


@register
class ResizeArea(_Blending):
    """Each pixel is the mean of the area that it covers."""

    defaults = {"align_corners": False}

    def taps(self, op: Operation, old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
        """For each new pixel, a row of old ones and a row of their weights."""
        scale = _scale(op, old, new)
        starts = np.arange(new, dtype=np.float32)[:, None] * scale
        pixels = np.floor(starts).astype(int) + np.arange(int(np.ceil(scale)) + 1)
        shared = np.minimum(pixels + 1, starts + scale) - np.maximum(pixels, starts)
        return np.minimum(pixels, old - 1), shared.clip(0) / scale

    def resize_first_axis(self, op: Operation, lines: np.ndarray, length: int) -> np.ndarray:
        pixels, weights = self.taps(op, len(lines), length)
        total = np.zeros((length, *lines.shape[1:]), np.float32)
        for column, weight in zip(pixels.T, weights.T.astype(np.float32)):
            used = weight != 0
            total[used] += lines[column[used]] * weight[used, None, None, None]
        return total

    def read_pixels(self, op: Operation, old: int, new: int) -> np.ndarray:
        return self.taps(op, old, new)[0]


@register
class ResizeBicubic(ResizeArea):
    defaults = _Resize.defaults
    gradient = ResizeBilinear.gradient

    def taps(self, op: Operation, old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
        centres = op.attrs["half_pixel_centers"]
        places = (_sources(op, old, new) - _HALF * centres)[:, None]
        steps, before = np.arange(-1, 3), np.floor(places)
        # TensorFlow looks the weights up in a table of 1024 entries.
        x = np.abs(np.rint((places - before) * 1024) / 1024 - steps)
        a = -0.5 if centres else -0.75
        weights = np.where(x <= 1, ((a + 2) * x - a - 3) * x * x + 1, a * (x - 1) * (x - 2) ** 2)
        pixels = before.astype(int) + steps
        if centres:
            weights *= (pixels >= 0) & (pixels < old)
            weights /= weights.sum(1, keepdims=True)
        return pixels.clip(0, old - 1), weights


@register
class ResizeBicubicGrad(ResizeBilinearGrad):
    def resize_first_axis(self, op: Operation, lines: np.ndarray, length: int) -> np.ndarray:
        pixels, weights = ResizeBicubic().taps(op, length, len(lines))
        total = np.zeros((length, *lines.shape[1:]))
        np.add.at(total, pixels, lines[:, None] * weights[..., None, None, None])
        return total
