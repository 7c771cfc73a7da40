"""Cutting boxes out of NHWC images and resizing them all to one size."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.errors import OutOfRangeError
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Dims
from nbtfdbg.ops.builder import build
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common.checks import index_error
from nbtfdbg.ops.common.shape_rules import ShapeRule, sizes


class _Samples(NamedTuple):
    """Where the crops' pixels fall along one axis. Each broadcasts to [box, row, column]."""

    before: np.ndarray
    after: np.ndarray
    weight: np.ndarray  # of the pixel after; it has a further axis for the channels
    inside: np.ndarray


def _samples(op: Operation, boxes: np.ndarray, axis: int, length: int, count: int) -> _Samples:
    start, end, last = boxes[:, axis, None], boxes[:, axis + 2, None], np.float32(length - 1)
    if count == 1:
        places = (start + end) / 2 * last
    else:
        step = (end - start) * last / np.float32(count - 1)
        places = start * last + np.arange(count, dtype=np.float32) * step
    places = np.expand_dims(places, 2 - axis)
    inside = (places >= 0) & (places <= last)
    places = np.where(inside, places, 0)
    if op.attrs["method"] == "nearest":
        places = np.floor(places + 0.5)
    before, after = np.floor(places), np.ceil(places)
    return _Samples(before.astype(int), after.astype(int), (places - before)[..., None], inside)


class _Crops(ShapeRule):
    static_inputs = ("crop_size", "image_size")
    defaults: dict[str, Any] = {"method": "bilinear"}

    def crops_shape(self, op: Operation, image: Any, boxes: Any, indices: Any, size: Any) -> Dims:
        if op.attrs["method"] not in ("bilinear", "nearest"):
            raise ValueError(f"method must be 'bilinear' or 'nearest', not {op.attrs['method']!r}")
        image, boxes = shapes.with_rank(image, 4), shapes.merge(boxes, (None, 4)) or ()
        if 0 in (*image[1:3], *size):
            raise ValueError("images and crops must be at least one pixel high and wide")
        return (*(shapes.merge(boxes[:1], indices) or ()), *size, image[3])

    def grid(
        self, op: Operation, image_shape: Any, boxes: np.ndarray, indices: np.ndarray, size: Any
    ) -> tuple[np.ndarray, _Samples, _Samples]:
        """The image, rows and columns that each pixel of each crop is taken from."""
        names = [argument.name for argument in self.arguments.inputs]
        if np.any((indices < 0) | (indices >= image_shape[0])):
            bad = index_error(op, names.index("box_ind"), indices, image_shape[0], "images")
            raise OutOfRangeError(None, op, bad.message, element=bad.element, fix=bad.fix)
        rows, columns = (_samples(op, boxes, i, image_shape[1 + i], size[i]) for i in (0, 1))
        return indices[:, None, None], rows, columns


def _corners(image: np.ndarray, which: np.ndarray, rows: _Samples, columns: _Samples) -> list[Any]:
    """The pixels around each sample: top left, top right, bottom left and bottom right."""
    return [image[which, y, x].astype(np.float32) for y in rows[:2] for x in columns[:2]]


def _between(first: np.ndarray, second: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return first + (second - first) * weight


@register
class CropAndResize(_Crops):
    signature = "image: T, boxes: float32, box_ind: int32, crop_size: int32 -> crops: float32"
    defaults = {"method": "bilinear", "extrapolation_value": 0.0}

    def shape_rule(self, op: Operation, image: Any, boxes: Any, indices: Any, size: Any) -> Dims:
        return self.crops_shape(op, image, boxes, indices, sizes(size, "crop_size", 2))

    def compute(self, op: Operation, image: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
        self.output_shape(op, image, *inputs)
        which, rows, columns = self.grid(op, image.shape, *inputs)
        crops, *others = _corners(image, which, rows, columns)
        if op.attrs["method"] == "bilinear":
            top = _between(crops, others[0], columns.weight)
            bottom = _between(others[1], others[2], columns.weight)
            crops = _between(top, bottom, rows.weight)
        outside = np.float32(op.attrs["extrapolation_value"])
        return np.where((rows.inside & columns.inside)[..., None], crops, outside)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        image, boxes, indices, _ = op.inputs
        by_image = None
        if image.dtype.is_floating:
            inputs = grad, boxes, indices, build.shape_of(image)
            attrs = {"T": image.dtype, "method": op.attrs["method"]}
            by_image = apply("CropAndResizeGradImage", *inputs, **attrs)
        # As in TensorFlow, the boxes get the gradient of bilinear sampling with either method.
        return [by_image, apply("CropAndResizeGradBoxes", grad, image, boxes, indices)]


@register
class CropAndResizeGradImage(_Crops):
    signature = "grads: float32, boxes: float32, box_ind: int32, image_size: int32 -> output: T"
    allowed_types = (dtypes.float16, dtypes.float32, dtypes.float64)

    def shape_rule(self, op: Operation, grad: Any, boxes: Any, indices: Any, stated: Any) -> Dims:
        image, size = sizes(stated, "image_size", 4), shapes.with_rank(grad, 4)[1:3]
        shapes.merge(grad, self.crops_shape(op, image, boxes, indices, size))
        return image

    def compute(self, op: Operation, grad: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
        shape = self.output_shape(op, grad, *inputs)
        which, rows, columns = self.grid(op, shape, inputs[0], inputs[1], grad.shape[1:3])
        grad = np.where((rows.inside & columns.inside)[..., None], grad, 0)
        sums = np.zeros(shape, op.outputs[0].dtype.numpy)
        sides = 2 if op.attrs["method"] == "bilinear" else 1
        for y, down in zip(rows[:sides], (1 - rows.weight, rows.weight)):
            for x, across in zip(columns[:sides], (1 - columns.weight, columns.weight)):
                np.add.at(sums, (which, y, x), grad * down * across)
        return sums


@register
class CropAndResizeGradBoxes(_Crops):
    signature = "grads: float32, image: T, boxes: float32, box_ind: int32 -> output: float32"

    def shape_rule(self, op: Operation, grad: Any, image: Any, boxes: Any, indices: Any) -> Dims:
        crops = self.crops_shape(op, image, boxes, indices, shapes.with_rank(grad, 4)[1:3])
        shapes.merge(grad, crops)
        return crops[0], 4

    def compute(self, op: Operation, grad: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
        result = np.empty(self.output_shape(op, grad, *inputs), np.float32)
        image, boxes, indices = inputs
        which, rows, columns = self.grid(op, image.shape, boxes, indices, grad.shape[1:3])
        top_left, top_right, bottom_left, bottom_right = _corners(image, which, rows, columns)
        slopes = (
            _between(bottom_left - top_left, bottom_right - top_right, columns.weight),
            _between(top_right - top_left, bottom_right - bottom_left, rows.weight),
        )
        for axis, slope in enumerate(slopes):
            by_place = np.where(rows.inside & columns.inside, (slope * grad).sum(3), 0)
            by_place = by_place.sum(2 - axis) * (image.shape[1 + axis] - 1)
            count = by_place.shape[1]
            of_end = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
            result[:, axis], result[:, axis + 2] = by_place @ (1 - of_end), by_place @ of_end
        return result
