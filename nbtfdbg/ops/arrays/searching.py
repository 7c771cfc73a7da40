"""Ops that find elements: the true ones, the largest, the distinct, and places in a sorted row."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, describe
from nbtfdbg.kernels import indexing, ranking
from nbtfdbg.kernels.distinct import number_distinct
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.builder.build import apply, cast, shape_of
from nbtfdbg.ops.common.precision import converted, widened
from nbtfdbg.ops.common.shape_rules import ShapeRule, count, rank_of, require_rank_at_least, scalar


@register
class Where(ShapeRule):
    signature = "input: T -> index: int64"
    defaults = {"T": dtypes.bool}
    may_be_empty = True

    def shape_rule(self, op: Operation, x: Shape) -> Shape:
        return (None, rank_of(x))

    def compute(self, op: Operation, x: np.ndarray) -> np.ndarray:
        rest = x.ravel().nonzero()[0]  # many times faster than `argwhere`
        positions = np.empty((len(rest), x.ndim), np.int64)
        for axis in range(x.ndim - 1, 0, -1):
            rest, positions[:, axis] = divmod(rest, x.shape[axis])
        positions[:, :1] = rest[:, None]
        return positions


@register
class TopKV2(ShapeRule):
    """The result is always sorted. NaN ranks above every number, so that it is never hidden."""

    signature = "input: T, k: Tk -> values: T, indices: index_type"
    defaults = {"sorted": True, "Tk": dtypes.int32, "index_type": dtypes.int32}
    static_inputs = ("k",)

    def shape_rule(self, op: Operation, x: Shape, k: Any) -> list[Shape]:
        require_rank_at_least(x, 1)
        k = count(k, "k")
        if x is None:
            return [None, None]
        if k is not None and x[-1] is not None and k > x[-1]:
            raise ValueError(f"k is {k}, but the last axis of {describe(x)} is shorter")
        return [(*x[:-1], k)] * 2

    def bind(self, op: Operation, program: Program, x: np.ndarray, k: np.ndarray) -> Any:
        self.output_shape(op, x, k)
        keys = x if x.dtype.kind in "iu" else widened(program, x)
        positions = ranking.top_positions(program, keys, k.item())
        values = indexing.take(program, x, positions, x.ndim - 1, x.ndim - 1)
        return values, converted(program, positions, op.outputs[1].dtype.numpy)

    def gradient(self, op: Operation, grad: Tensor, _: Any) -> list[Tensor]:
        x, positions = op.inputs[0], cast(op.outputs[1], dtypes.int32)
        shape, size = shape_of(x), apply("Size", x)
        row_starts = apply("Range", 0, size, apply("Maximum", shape[-1], 1))
        rows = apply("Reshape", positions, [apply("Size", row_starts), shape_of(positions)[-1]])
        flat = apply("Reshape", rows + row_starts[:, None], shape_of(positions))
        return [apply("Reshape", apply("UnsortedSegmentSum", grad, flat, size), shape)]


@register
class InTopKV2(ShapeRule):
    """Ties count as in. A target out of range, or a row with NaN or Inf, gives False."""

    signature = "predictions: float32, targets: T, k: T -> precision: bool"
    defaults = {"T": dtypes.int32}
    static_inputs = ("k",)

    def shape_rule(self, op: Operation, scores: Shape, targets: Shape, k: Any = None) -> Shape:
        scalar(k, "k")
        return shapes.merge(shapes.with_rank(scores, 2)[:1], targets)

    def bind(self, op: Operation, program: Program, scores: Any, targets: Any, *k: Any) -> Any:
        self.output_shape(op, scores, targets, *k)
        return ranking.in_top(program, scores, targets, k[0].item() if k else op.attrs["k"])


register(
    InTopKV2().variant("InTopK", signature="predictions: float32, targets: T -> precision: bool")
)


@register
class Unique(ShapeRule):
    """The distinct values in the order in which they first appear. No NaN equals another."""

    signature = "x: T -> y: T, idx: out_idx"
    defaults = {"out_idx": dtypes.int32}

    def shape_rule(self, op: Operation, x: Shape) -> list[Any]:
        return [(None,), shapes.with_rank(x, 1), (None,)][: len(op.outputs)]

    def compute(self, op: Operation, x: np.ndarray) -> list[np.ndarray]:
        self.output_shape(op, x)
        firsts, labels = number_distinct(x)
        numbers = [labels, np.bincount(labels)] if len(op.outputs) > 2 else [labels]
        return [x[firsts], *(n.astype(op.outputs[1].dtype.numpy) for n in numbers)]


register(
    Unique().variant("UniqueWithCounts", signature="x: T -> y: T, idx: out_idx, count: out_idx")
)


@register
class ListDiff(ShapeRule):
    signature = "x: T, y: T -> out: T, idx: out_idx"
    defaults = {"out_idx": dtypes.int32}

    def shape_rule(self, op: Operation, x: Shape, y: Shape) -> list[Any]:
        shapes.with_rank(x, 1)
        shapes.with_rank(y, 1)
        return [(None,), (None,)]

    def compute(self, op: Operation, x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        self.output_shape(op, x, y)
        kept = np.flatnonzero(np.isin(x, y, invert=True))
        return [x[kept], kept.astype(op.outputs[1].dtype.numpy)]


class Bound(ShapeRule):
    """For each row, where its values would go in the sorted row."""

    signature = "sorted_inputs: T, values: T -> output: out_type"
    defaults = {"out_type": dtypes.int32}
    side: Any = "left"

    def shape_rule(self, op: Operation, rows: Shape, values: Shape) -> Shape:
        return shapes.merge((shapes.with_rank(rows, 2)[0], None), values)

    def compute(self, op: Operation, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        output = np.empty(self.output_shape(op, rows, values), op.outputs[0].dtype.numpy)
        for places, row, sought in zip(output, rows, values):
            places[:] = np.searchsorted(row, sought, self.side)
        return output


register(Bound().variant("LowerBound", side="left"))
register(Bound().variant("UpperBound", side="right"))
