"""Ops of early graphs, which state in attributes or flags what their successors take as inputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, with_rank
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common.shape_rules import rank_of, vector
from nbtfdbg.ops.common.views import Assembly, Pieces, View
from nbtfdbg.ops.images.blocks import BatchToSpaceND, SpaceToBatchND


@register
class Reverse(View):
    signature = "tensor: T, dims: bool -> output: T"
    static_inputs = ("dims",)

    def shape_rule(self, op: Operation, x: Shape, flags: Any) -> Shape:
        vector(flags, "dims", rank_of(x))
        return x

    def view(self, op: Operation, x: np.ndarray, flags: np.ndarray) -> np.ndarray:
        self.output_shape(op, x, flags)
        return np.flip(x, tuple(np.flatnonzero(flags))) if flags.any() else x

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        return [apply("Reverse", grad, op.inputs[1]), None]


class _SquareBlocks(Assembly):
    """The two-dimensional form of `general`."""

    static_inputs = ("paddings", "crops")
    general: SpaceToBatchND

    def shape_rule(self, op: Operation, x: Shape, edges: Any) -> Shape:
        return self.general.shape_rule(op, with_rank(x, 4), [op.attrs["block_size"]] * 2, edges)

    def pieces(self, op: Operation, output: Any, x: Any, edges: Any) -> Pieces:
        return self.general.pieces(op, output, x, np.full(2, op.attrs["block_size"]), edges)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        return [apply(self.general.inverse, grad, [op.attrs["block_size"]] * 2, op.inputs[1]), None]


@register
class SpaceToBatch(_SquareBlocks):
    signature = "input: T, paddings: Tpaddings -> output: T"
    defaults = {"Tpaddings": dtypes.int32}
    general = SpaceToBatchND()


@register
class BatchToSpace(_SquareBlocks):
    signature = "input: T, crops: Tidx -> output: T"
    defaults = {"Tidx": dtypes.int32}
    general = BatchToSpaceND()
