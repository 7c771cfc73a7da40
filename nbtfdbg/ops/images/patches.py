"""The windows of images, laid out along the channels, as vision transformers take them."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.ops.builder.build import apply, shape_of
from nbtfdbg.ops.common.shape_rules import product
from nbtfdbg.ops.common.views import Movement


def _axes(op: Operation) -> list[tuple[int, ...]]:
    """The window's size, stride and dilation down and across."""
    given = [op.attrs[name] for name in ("ksizes", "strides", "rates")]
    if any(len(each) != 4 or each[::3] != [1, 1] or min(each) < 1 for each in given):
        raise ValueError(f"ksizes, strides and rates must be [1, rows, columns, 1], not {given}")
    return list(zip(*given))[1:3]


def _places(op: Operation, length: int, size: int, stride: int, rate: int) -> np.ndarray:
    """The pixels of each window along one axis. Padding is -1."""
    reach, is_padded = (size - 1) * rate + 1, op.attrs["padding"] == "SAME"
    count = -(-(length if is_padded else length - reach + 1) // stride)
    if count < 0:
        raise ValueError(f"a window of {reach} pixels does not fit in {length}")
    before = max((count - 1) * stride + reach - length, 0) // 2
    places = np.add.outer(np.arange(count) * stride, np.arange(size) * rate) - before
    return np.where((places >= 0) & (places < length), places, -1)


@register
class ExtractImagePatches(Movement):
    signature = "images: T -> patches: T"

    def shape_rule(self, op: Operation, images: Shape) -> Shape:
        (batch, *lengths, channels), axes = shapes.with_rank(images, 4), _axes(op)
        counts = (n if n is None else len(_places(op, n, *axis)) for n, axis in zip(lengths, axes))
        return batch, *counts, product([axes[0][0], axes[1][0], channels])

    def compute(self, op: Operation, images: np.ndarray) -> Any:
        shape = self.output_shape(op, images)
        rows, columns = (_places(op, n, *axis) for n, axis in zip(images.shape[1:], _axes(op)))
        padded = np.pad(images, [(0, 0), (0, 1), (0, 1), (0, 0)])
        return padded[:, rows[:, None, :, None], columns[:, None, :]].reshape(shape)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        size, shape = apply("Size", op.inputs[0]), shape_of(op.inputs[0])
        numbers = apply("Reshape", apply("Range", 1, size + 1, 1), shape)
        attrs = {name: op.attrs[name] for name in ("ksizes", "strides", "rates", "padding")}
        origins = apply(self.type, numbers, **attrs) - 1  # padding becomes -1, which is left out
        return apply("Reshape", apply("UnsortedSegmentSum", grad, origins, size), shape)
