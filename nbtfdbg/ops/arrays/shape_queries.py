"""Ops that read shapes, or do arithmetic on them. The executor works these out once for a plan."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.ops.common.shape_rules import (
    ShapeArithmetic,
    product,
    rank_of,
    replaced,
    scalar,
    sizes,
)


class ShapeQuery(OpDef):
    """Gives one answer about the shape of each input."""

    signature = "input: T -> output: out_type"
    defaults = {"out_type": dtypes.int32}
    reads_only_shapes = True

    def answer(self, shape: shapes.Dims) -> Any:
        raise NotImplementedError

    def shapes(self, op: Operation) -> list[shapes.Shape]:
        return [()]

    def known_values(self, op: Operation) -> list[np.ndarray | None]:
        return [
            None if x.dims is None else np.array(self.answer(x.dims), object) for x in op.inputs
        ]

    def compute(self, op: Operation, *inputs: np.ndarray) -> Any:
        dtype = op.outputs[0].dtype
        answers = [self.answer(np.shape(x)) for x in inputs]
        if any(np.max(answer, initial=0) > dtype.max for answer in answers):
            raise ValueError(f"{answers} does not fit {dtype.name}; pass out_type=tf.int64")
        outputs = [np.array(answer, dtype.numpy) for answer in answers]
        return outputs[0] if len(outputs) == 1 else outputs


@register
class Shape(ShapeQuery):
    def answer(self, shape: shapes.Dims) -> shapes.Dims:
        return shape

    def shapes(self, op: Operation) -> list[Any]:
        return [(tensor.rank,) for tensor in op.inputs]


register(Shape().variant("ShapeN", signature="input: N*T -> output: N*out_type"))


@register
class Size(ShapeQuery):
    def answer(self, shape: shapes.Dims) -> int | None:
        return product(shape)


@register
class Rank(ShapeQuery):
    signature = "input: T -> output: int32"
    defaults = {}

    def answer(self, shape: shapes.Dims) -> int:
        return len(shape)


@register
class BroadcastArgs(ShapeArithmetic):
    signature = "s0: T, s1: T -> r0: T"
    defaults = {"T": dtypes.int32}
    static_inputs = ("s0", "s1")

    def shape_rule(self, op: Operation, s0: Any, s1: Any) -> shapes.Shape:
        return (rank_of(_broadcast(s0, s1)),)

    def compute(self, op: Operation, s0: np.ndarray, s1: np.ndarray) -> np.ndarray:
        return np.array(_broadcast(s0.tolist(), s1.tolist()), s0.dtype)


def _broadcast(first: Any, second: Any) -> Any:
    return shapes.broadcast(sizes(first, "a shape"), sizes(second, "a shape"))


@register
class BroadcastGradientArgs(OpDef):
    """For each of two shapes, the axes along which broadcasting repeats it."""

    signature = "s0: T, s1: T -> r0: T, r1: T"
    defaults = {"T": dtypes.int32}
    static_inputs = ("s0", "s1")

    def shapes(self, op: Operation) -> list[shapes.Shape]:
        return [(None,), (None,)]

    def compute(self, op: Operation, s0: np.ndarray, s1: np.ndarray) -> list[np.ndarray]:
        both = s0.tolist(), s1.tolist()
        rank = len(_broadcast(*both))
        padded = [[1] * (rank - len(shape)) + shape for shape in both]
        differ = padded[0] != padded[1] or len(s0) != len(s1)
        return [
            np.array([axis for axis in range(rank) if differ and shape[axis] == 1], s0.dtype)
            for shape in padded
        ]


@register
class ConcatOffset(ShapeArithmetic):
    """Where each of some concatenated tensors starts."""

    signature = "concat_dim: int32, shape: N*shape_type -> offset: N*shape_type"
    defaults = {"shape_type": dtypes.int32}

    def shape_rule(self, op: Operation, axis: Any, *lengths: shapes.Shape) -> list[shapes.Shape]:
        return [shapes.with_rank(length, 1) for length in lengths]

    def compute(self, op: Operation, axis: np.ndarray, *parts: np.ndarray) -> list[np.ndarray]:
        self.output_shape(op, axis, *parts)
        index = shapes.normalize_axis(scalar(axis, "the axis"), len(parts[0]))
        if len({replaced(tuple(part.tolist()), index, None) for part in parts}) > 1:
            raise ValueError(f"the shapes may differ only along axis {index}")
        offsets = np.zeros((len(parts), len(parts[0])), parts[0].dtype)
        offsets[1:, index] = np.cumsum([part[index] for part in parts[:-1]])
        return list(offsets)


@register
class InvertPermutation(ShapeArithmetic):
    signature = "x: T -> y: T"
    defaults = {"T": dtypes.int32}

    def shape_rule(self, op: Operation, x: shapes.Shape) -> shapes.Shape:
        return shapes.with_rank(x, 1)

    def compute(self, op: Operation, x: np.ndarray) -> np.ndarray:
        (length,) = self.output_shape(op, x)
        if not np.array_equal(np.sort(x), np.arange(length)):
            raise ValueError(f"{x} does not hold each number below {length} once")
        return np.argsort(x).astype(x.dtype)
