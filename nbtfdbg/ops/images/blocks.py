"""Ops that move blocks of an image's pixels into its channels or its batch, and back."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, describe
from nbtfdbg.ops.arrays.padding import margins
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common.shape_rules import product, quotient, require_rank_at_least, sizes, total
from nbtfdbg.ops.common.views import Assembly, Pieces, zero_like


def _channels_last_order(op: Operation) -> tuple[int, ...]:
    data_format = op.attrs["data_format"]
    if data_format not in ("NHWC", "NCHW"):
        raise ValueError(f"data_format must be NHWC or NCHW, not {data_format!r}")
    return tuple(map(data_format.index, "NHWC"))


def _depth_blocks(op: Operation, spatial: np.ndarray, deep: np.ndarray) -> tuple[Any, Any]:
    """Views of the two layouts in which equal positions hold the same element."""
    block = op.attrs["block_size"]
    spatial, deep = (x.transpose(_channels_last_order(op)) for x in (spatial, deep))
    (batch, height, width, _), channels = deep.shape, spatial.shape[-1]
    # These reshapes only split axes, which NumPy does without a copy whatever the strides.
    return (
        spatial.reshape(batch, height, block, width, block, channels).swapaxes(2, 3),
        deep.reshape(batch, height, width, block, block, channels),
    )


@register
class SpaceToDepth(Assembly):
    signature = "input: T -> output: T"
    defaults = {"data_format": "NHWC"}
    inverse = "DepthToSpace"

    def resized(self, block: int, height: Any, width: Any, channels: Any) -> tuple[Any, ...]:
        return quotient(height, block), quotient(width, block), product([channels, block**2])

    def shape_rule(self, op: Operation, x: Shape) -> Shape:
        if (block := op.attrs["block_size"]) < 2:
            raise ValueError(f"block_size must be at least 2, not {block}")
        batch, *image = (shapes.with_rank(x, 4)[axis] for axis in _channels_last_order(op))
        named = dict(zip("NHWC", (batch, *self.resized(block, *image))))
        return tuple(named[axis] for axis in op.attrs["data_format"])

    def pieces(self, op: Operation, output: np.ndarray, x: np.ndarray) -> Pieces:
        source, target = _depth_blocks(op, x, output)
        yield target, source

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        layout = {name: op.attrs[name] for name in ("block_size", "data_format")}
        return apply(self.inverse, grad, **layout)


@register
class DepthToSpace(SpaceToDepth):
    inverse = "SpaceToDepth"

    def resized(self, block: int, height: Any, width: Any, channels: Any) -> tuple[Any, ...]:
        return product([height, block]), product([width, block]), quotient(channels, block**2)

    def pieces(self, op: Operation, output: np.ndarray, x: np.ndarray) -> Pieces:
        yield _depth_blocks(op, output, x)


def _batch_blocks(spatial: Any, batched: Any, block: Any, edges: Any) -> Iterator[tuple[Any, Any]]:
    """For each offset within a block, the views of the two layouts that hold its elements."""
    for number, offsets in enumerate(itertools.product(*map(range, block.tolist()))):
        picked, placed = [slice(None)], [slice(number * len(spatial), (number + 1) * len(spatial))]
        for offset, step, (before, _), size in zip(
            offsets, block.tolist(), edges.tolist(), spatial.shape[1:]
        ):
            first = (offset - before) % step
            start = (first + before) // step
            picked.append(slice(first, None, step))
            placed.append(slice(start, start + len(range(first, size, step))))
        yield spatial[tuple(picked)], batched[tuple(placed)]


@register
class SpaceToBatchND(Assembly):
    signature = "input: T, block_shape: Tblock_shape, paddings: Tpaddings -> output: T"
    defaults = {"Tblock_shape": dtypes.int32, "Tpaddings": dtypes.int32}
    static_inputs = ("block_shape", "paddings", "crops")
    inverse = "BatchToSpaceND"

    def batch_size(self, batch: int | None, blocks: int | None) -> int | None:
        return product([batch, blocks])

    def spatial_size(self, size: int | None, step: int | None, edges: Any) -> int | None:
        return quotient(total([size, *edges]), step)

    def shape_rule(self, op: Operation, x: Shape, block: Any, edges: Any) -> Shape:
        block = sizes(block, "block_shape")
        if x is None or block is None:
            return None
        if 0 in block:
            raise ValueError(f"a block of shape {describe(block)} is empty")
        require_rank_at_least(x, 1 + len(block))
        edges = margins(edges, op.input_arguments()[-1].name, len(block))
        spatial = map(self.spatial_size, x[1:], block, edges)
        return (self.batch_size(x[0], product(block)), *spatial, *x[1 + len(block) :])

    def pieces(self, op: Operation, output: Any, x: Any, block: Any, edges: Any) -> Pieces:
        if x.size < output.size:
            yield output, zero_like(op, output)
        for source, target in _batch_blocks(x, output, block, edges):
            yield target, source

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [apply(self.inverse, grad, *op.inputs[1:])]


@register
class BatchToSpaceND(SpaceToBatchND):
    signature = "input: T, block_shape: Tblock_shape, crops: Tcrops -> output: T"
    defaults = {"Tblock_shape": dtypes.int32, "Tcrops": dtypes.int32}
    inverse = "SpaceToBatchND"

    def batch_size(self, batch: int | None, blocks: int | None) -> int | None:
        return quotient(batch, blocks)

    def spatial_size(self, size: int | None, step: int | None, edges: Any) -> int | None:
        whole, cropped = product([size, step]), total(edges)
        if whole is None or cropped is None:
            return None
        if cropped > whole:
            raise ValueError(f"{describe(edges)} cannot be cropped from a size of {whole}")
        return whole - cropped

    def pieces(self, op: Operation, output: Any, x: Any, block: Any, edges: Any) -> Pieces:
        return _batch_blocks(output, x, block, edges)
