"""Resizing NHWC images, bilinearly or by the nearest pixel."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.ops import build
from nbtfdbg.ops.build import apply
from nbtfdbg.ops.sliding import explain_infinite_term

_HALF = np.float32(0.5)


def _sources(op: Operation, old: int, new: int) -> np.ndarray:
    """Where each of `new` pixels lies among `old` ones. float32 settles ties as TensorFlow does."""
    corners, centres = op.attrs["align_corners"], op.attrs["half_pixel_centers"]
    if corners and centres:
        raise ValueError("align_corners and half_pixel_centers cannot both be set")
    if min(old, new) < 1:
        raise ValueError(f"cannot resize {old} pixels to {new}: both must be positive")
    ends = int(corners and new > 1)
    scale = np.float32(old - ends) / np.float32(new - ends)
    return (np.arange(new, dtype=np.float32) + _HALF * centres) * scale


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


@register
class ResizeBilinear(_Resize):
    signature = "images: T, size: int32 -> resized_images: float32"

    def resize_first_axis(self, op: Operation, lines: np.ndarray, length: int) -> np.ndarray:
        before, after, weight = _neighbours(op, len(lines), length)
        lines = lines.astype(np.float32, copy=False)
        return lines[before] + (lines[after] - lines[before]) * weight

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        images = op.inputs[0]
        return self.add_gradient(op, grad, images) if images.dtype.is_floating else []

    def explain(self, fault: Fault) -> Explanation | None:
        # A neighbour counts even where its weight is 0, so its place tells and not its weight.
        shape, (image, *pixel, channel) = fault.inputs[0].shape, fault.position
        axes = zip(shape[1:3], fault.result.shape[1:3], pixel)
        rows, columns = (
            [side[index] for side in _neighbours(fault.op, old, new)[:2]]
            for old, new, index in axes
        )
        around = np.zeros(shape, bool)
        around[np.ix_([image], rows, columns, [channel])] = True
        return explain_infinite_term(fault, 0, around)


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
