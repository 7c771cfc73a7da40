"""What convolution and pooling share: image layouts, and a window's geometry from attributes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.errors import Element
from nbtfdbg.graph.faults import Explanation, Fault, format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.shapes import Dims, Shape
from nbtfdbg.kernels.windows import Window

# By the number of axes of pixels: the format with channels last, and that with channels first.
DATA_FORMATS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


class Sliding:
    """The attributes of one node whose window slides over images with `rank` axes of pixels.

    Kernels want the channels last. Shapes here are in that order unless they are called "own".
    """

    def __init__(self, attrs: Mapping[str, Any], rank: int) -> None:
        last, first = DATA_FORMATS[rank]
        data_format = attrs.get("data_format", last)
        if data_format not in (last, first):
            raise ValueError(f"data_format must be {last!r} or {first!r}, not {data_format!r}")
        self.rank = rank
        self._order = tuple(map(data_format.index, last))
        self._inverse = tuple(map(last.index, data_format))
        self.strides = self.spatial("strides", attrs["strides"])
        self.dilations = self.spatial("dilations", attrs.get("dilations", [1] * (rank + 2)))
        self._is_same = attrs["padding"] == "SAME"
        self._explicit = self._explicit_padding(attrs["padding"], attrs.get("explicit_paddings"))

    def spatial(self, name: str, values: Any) -> tuple[int, ...]:
        """The entries for the axes of pixels, out of one for each dimension."""
        if np.shape(values) != (self.rank + 2,) or min(values) < 1:
            raise ValueError(f"{name} must be {self.rank + 2} positive numbers, not {values}")
        batch, *pixels, channels = (int(values[axis]) for axis in self._order)
        if (batch, channels) != (1, 1):
            raise ValueError(f"only 1 is supported in {name} for the batch and the channels")
        return tuple(pixels)

    def _explicit_padding(self, padding: str, amounts: Any) -> list[tuple[int, int]]:
        if padding in ("SAME", "VALID"):
            return [(0, 0)] * self.rank
        if padding != "EXPLICIT":
            raise ValueError(f"padding must be 'SAME', 'VALID' or 'EXPLICIT', not {padding!r}")
        if len(amounts or ()) != 2 * (self.rank + 2) or min(amounts) < 0:
            raise ValueError(f"padding must be {self.rank + 2} pairs of sizes, not {amounts}")
        batch, *pixels, channels = ((amounts[2 * i], amounts[2 * i + 1]) for i in self._order)
        if any(batch + channels):
            raise ValueError("the batch and the channels cannot be padded")
        return pixels

    def channels_last(self, own: Shape) -> Any:
        dims = shapes.with_rank(own, self.rank + 2)
        return tuple(dims[axis] for axis in self._order)

    def own_shape(self, dims: Dims) -> Dims:
        return tuple(dims[axis] for axis in self._inverse)

    def channels_last_view(self, own: np.ndarray) -> np.ndarray:
        return own.transpose(self._order)

    def own_view(self, images: np.ndarray) -> np.ndarray:
        return images.transpose(self._inverse)

    def output_shape(self, images: Dims, size: Dims, channels: int | None) -> Dims:
        positions = map(self._positions, range(self.rank), images[1:], size)
        return (images[0], *positions, channels)

    def window(self, images: Any, size: Any) -> Window:
        padding = map(self._padding, range(self.rank), images[1:], size)
        return Window(tuple(size), self.strides, self.dilations, tuple(padding))

    def _span(self, axis: int, size: int) -> int:
        return (size - 1) * self.dilations[axis] + 1

    def _padding(self, axis: int, length: int, size: int) -> tuple[int, int]:
        if not self._is_same:
            return self._explicit[axis]
        last_start = (length - 1) // self.strides[axis] * self.strides[axis]
        total = max(last_start + self._span(axis, size) - length, 0)
        return total // 2, total - total // 2

    def _positions(self, axis: int, length: int | None, size: int | None) -> int | None:
        stride = self.strides[axis]
        if length is not None and self._is_same:
            return -(-length // stride)
        if length is None or size is None:
            return None
        padded, span = length + sum(self._explicit[axis]), self._span(axis, size)
        # TensorFlow gives an empty result for a window that overhangs by less than two strides.
        if padded - span + stride <= -stride:
            raise ValueError(f"a window of {span} pixels does not fit in an image of {padded}")
        return max((padded - span) // stride + 1, 0)


def passed_on(op: Operation) -> dict[str, Any]:
    """The attributes that an op shares with those of its gradient."""
    shared = ("ksize", "strides", "dilations", "padding", "explicit_paddings", "data_format")
    return {name: op.attrs[name] for name in (*shared, "use_cudnn_on_gpu") if name in op.attrs}


def require_gradient_shape(grad: Dims, output: Dims) -> None:
    if not shapes.are_compatible(grad, output):
        raise ValueError(
            f"the gradient has shape {shapes.describe(grad)}, but this window on these images "
            f"gives {shapes.describe(output)}"
        )


def marking(fault: Fault) -> np.ndarray:
    """An array like the result that is 1 at the bad element and 0 elsewhere."""
    marked = np.zeros(fault.result.shape, np.float32)
    marked[fault.position] = 1
    return marked


def explain_infinite_term(fault: Fault, input: int, weights: np.ndarray) -> Explanation | None:
    """Blames an infinity among those elements of an input whose weight in the bad one is not 0."""
    found = np.argwhere(np.isinf(fault.inputs[input]) & (weights != 0))
    if not len(found):
        return None
    element = Element(input, tuple(found[0].tolist()))
    return Explanation(
        f"its window takes in {fault.quote(element)} = {format_number(fault.at(element))}, and "
        "an infinity spoils every weighted sum that it enters",
        Fix("mask_out_of", source=fault.op.type),
        [element],
    )
