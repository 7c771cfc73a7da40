"""Turns the arguments of convolution and pooling functions into ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, name_scope
from nbtfdbg.ops.nn.sliding import DATA_FORMATS
from nbtfdbg.tf._api.nn.layout import known_rank, sizes_of


def has_channels_first(data_format: str | None) -> bool:
    if data_format not in (None, "NHC", *(name for pair in DATA_FORMATS.values() for name in pair)):
        raise ValueError(f"data_format must be such as 'NHWC' or 'NCHW', not {data_format!r}.")
    return data_format is not None and data_format.startswith("NC")


def spatial_rank(x: Tensor, function: str) -> int:
    """The number of axes of pixels in images or filters."""
    rank = known_rank(x, function)
    if rank - 2 not in DATA_FORMATS:
        raise ValueError(f"{function} takes tensors of rank 3, 4 or 5, but {x.name} has {rank}.")
    return rank - 2


class Geometry:
    """The layout of images with `rank` axes of pixels. Ops take a sequence as one row of pixels."""

    def __init__(self, rank: int, data_format: str | None) -> None:
        self.rank = rank
        self.channels_first = has_channels_first(data_format)
        self.first_axis = 2 if self.channels_first else 1
        self.pixel_axes = slice(self.first_axis, self.first_axis + rank)

    def per_axis(self, name: str, value: Any) -> list[int]:
        """An entry for each axis, from one number, one for each axis of pixels or one for all."""
        sizes = [1] if value is None else [int(size) for size in np.ravel(value)]
        if len(sizes) == 1:
            sizes *= self.rank
        if len(sizes) == self.rank:
            sizes = [1] * self.first_axis + sizes + [1] * (2 - self.first_axis)
        if len(sizes) != self.rank + 2:
            counts = " or ".join(map(str, sorted({1, self.rank, self.rank + 2})))
            raise ValueError(f"{name} must have {counts} entries, not {value}.")
        return sizes

    def with_height(self, entries: Sequence[Any], height: Any) -> list[Any]:
        """Entries for each axis of the user's tensor, as those for each axis of the op's."""
        added = [height] if self.rank == 1 else []
        return [*entries[: self.first_axis], *added, *entries[self.first_axis :]]

    def attrs(self, padding: Any, **sizes: Any) -> dict[str, Any]:
        attrs: dict[str, Any] = {
            name: self.with_height(self.per_axis(name, value), 1) for name, value in sizes.items()
        }
        if padding is None:
            raise ValueError("padding is needed: 'SAME', 'VALID' or a pair of sizes for each axis.")
        if isinstance(padding, list | tuple):
            if self.rank == 3:
                raise ValueError("In three dimensions padding is 'SAME' or 'VALID'. Use tf.pad.")
            pairs = self.with_height(padding, [0, 0])
            attrs["explicit_paddings"] = [int(amount) for pair in pairs for amount in pair]
            padding = "EXPLICIT"
        attrs["padding"] = padding.decode() if isinstance(padding, bytes) else padding
        attrs["data_format"] = DATA_FORMATS[max(self.rank, 2)][self.channels_first]
        return attrs

    def apply(
        self, op_type: str, name: str | None, attrs: dict[str, Any], *inputs: tuple[Any, int | None]
    ) -> Tensor:
        """Adds the op. With each input comes the axis at which a sequence lacks a height."""
        values = [value for value, _ in inputs]
        if self.rank > 1:
            return apply(op_type, *values, name=name, **attrs)
        with name_scope(name, op_type, values) as scope:
            images = [x if axis is None else apply("ExpandDims", x, axis) for x, axis in inputs]
            result = apply(op_type, *images, name=scope, **attrs)
            return apply("Squeeze", result, squeeze_dims=[self.first_axis])

    def dilated(
        self,
        images: Tensor,
        size: Sequence[Any],
        rates: Any,
        strides: Any,
        padding: Any,
        slide: Callable[[Tensor, Any], Tensor],
    ) -> Tensor:
        """Has `slide(images, padding)` take pixels that are `rates` apart as neighbours.

        Pixels are dealt out into the batch, as TensorFlow does it. Its CPU kernels for pooling,
        depthwise convolution and gradients do not dilate, and a graph must run there too.
        """
        rates = self.per_axis("dilations", rates)[self.pixel_axes]
        if set(rates) == {1}:
            return slide(images, padding)
        if min(rates) < 1 or set(self.per_axis("strides", strides)) != {1}:
            raise ValueError(f"Dilations of {rates} must be positive, and need strides of 1.")
        if isinstance(padding, list | tuple):
            borders = list(padding[self.pixel_axes])
        elif padding in ("SAME", "VALID"):
            spans = [(taps - 1) * rate * int(padding == "SAME") for taps, rate in zip(size, rates)]
            borders = [(span // 2, span - span // 2) for span in spans]
        else:
            raise ValueError(f"padding must be 'SAME', 'VALID' or pairs of sizes, not {padding!r}.")
        images.set_shape([None] * (self.rank + 2))
        lengths = sizes_of(images, "A dilated window")[self.pixel_axes]
        channels = [[0, 0]] if self.channels_first else []
        paddings, crops = list(channels), list(channels)
        for length, rate, (before, after) in zip(lengths, rates, borders):
            extra = -(length + before + after) % rate
            paddings.append([before, after + extra])
            crops.append([0, extra])
        block = [1, *rates] if self.channels_first else rates
        result = slide(apply("SpaceToBatchND", images, block, paddings), "VALID")
        return apply("BatchToSpaceND", result, block, crops)
