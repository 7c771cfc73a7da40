"""Ops that join tensors along an axis, and their inverses."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, describe, normalize_axis
from nbtfdbg.ops.builder.build import apply, cast, constant_value, convert, shape_of
from nbtfdbg.ops.common.shape_rules import (
    of_rank,
    quotient,
    rank_of,
    replaced,
    scalar,
    total,
    vector,
)
from nbtfdbg.ops.common.views import Assembly, Pieces, View, along


def _runs(array: np.ndarray, axis: np.ndarray, parts: Sequence[Any]) -> list[np.ndarray]:
    """Consecutive views of `array` along an axis, one for each shape in `parts`."""
    index = axis.item() % array.ndim
    edges = itertools.accumulate((shape[index] for shape in parts), initial=0)
    return [along(array, index, slice(*run)) for run in itertools.pairwise(edges)]


@register
class Pack(Assembly):
    signature = "values: N*T -> output: T"
    defaults = {"axis": 0}

    def shape_rule(self, op: Operation, *values: Shape) -> Shape:
        if not values:
            raise ValueError("there is nothing to stack")
        shape = functools.reduce(shapes.merge, values)
        if shape is None:
            return None
        axis = normalize_axis(op.attrs["axis"], len(shape) + 1)
        return (*shape[:axis], len(values), *shape[axis:])

    def pieces(self, op: Operation, output: np.ndarray, *values: np.ndarray) -> Pieces:
        axis = op.attrs["axis"] % output.ndim
        return [(along(output, axis, index), value) for index, value in enumerate(values)]

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return apply("Unpack", grad, num=len(op.inputs), axis=op.attrs["axis"])


@register
class Unpack(View):
    signature = "value: T -> output: num*T"
    defaults = {"axis": 0}

    def shape_rule(self, op: Operation, value: Shape) -> list[Shape]:
        count = op.attrs["num"]
        if value is None:
            return [None] * count
        axis = normalize_axis(op.attrs["axis"], len(value))
        if value[axis] not in (None, count):
            raise ValueError(f"axis {axis} of {describe(value)} does not hold {count} tensors")
        return [replaced(value, axis)] * count

    def view(self, op: Operation, value: np.ndarray) -> list[np.ndarray]:
        count = len(self.output_shape(op, value))
        return [along(value, op.attrs["axis"] % value.ndim, index) for index in range(count)]

    def gradient(self, op: Operation, *grads: Tensor) -> Tensor:
        return apply("Pack", grads, axis=op.attrs["axis"])


@register
class ConcatV2(Assembly):
    signature = "values: N*T, axis: Tidx -> output: T"
    defaults = {"Tidx": dtypes.int32}
    static_inputs = ("axis", "concat_dim")
    axis_input = -1

    def _axis_and_values(self, inputs: Sequence[Any]) -> tuple[Any, list[Any]]:
        values = list(inputs)
        return values.pop(self.axis_input), values

    def shape_rule(self, op: Operation, *inputs: Any) -> Shape:
        axis, values = self._axis_and_values(inputs)
        if not values:
            raise ValueError("there is nothing to concatenate")
        axis = scalar(axis, "the axis")
        ranked = [shape for shape in values if shape is not None]
        if axis is None or not ranked:
            return of_rank(len(ranked[0])) if ranked else None
        axis = normalize_axis(axis, len(ranked[0]))
        rest: Any = None
        for shape in ranked:
            other = replaced(shape, axis, None)
            if len(shape) != len(ranked[0]) or not shapes.are_compatible(rest, other):
                listed = ", ".join(map(describe, values))
                raise ValueError(f"shapes {listed} may differ only along axis {axis}")
            rest = shapes.merge(rest, other)
        return replaced(rest, axis, total([shape and shape[axis] for shape in values]))

    def pieces(self, op: Operation, output: np.ndarray, *inputs: np.ndarray) -> Pieces:
        axis, values = self._axis_and_values(inputs)
        return zip(_runs(output, axis, [value.shape for value in values]), values)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        axis, values = self._axis_and_values(op.inputs)
        known = constant_value(axis)
        index = cast(axis, dtypes.int32) if known is None else known.item()
        lengths = [size_along(value, index) for value in values]
        grads = apply("SplitV", grad, convert(lengths), index, num_split=len(values))
        return [None, *grads] if self.axis_input == 0 else grads


register(
    ConcatV2().variant(
        "Concat", signature="concat_dim: int32, values: N*T -> output: T", defaults={}, axis_input=0
    )
)


def size_along(tensor: Tensor, axis: int | Tensor) -> Any:
    """One size of a tensor: a number where it is known, else an int32 tensor."""
    known = tensor.dims[axis] if tensor.dims and isinstance(axis, int) else None
    return shape_of(tensor)[axis] if known is None else known


@register
class Split(View):
    signature = "split_dim: int32, value: T -> output: num_split*T"
    static_inputs = ("split_dim",)

    def shape_rule(self, op: Operation, axis: Any, value: Shape) -> list[Shape]:
        axis, count = scalar(axis, "the axis"), op.attrs["num_split"]
        if value is None or axis is None:
            return [of_rank(rank_of(value))] * count
        axis = normalize_axis(axis, len(value))
        return [replaced(value, axis, quotient(value[axis], count))] * count

    def view(self, op: Operation, axis: np.ndarray, value: np.ndarray) -> list[np.ndarray]:
        return _runs(value, axis, self.output_shape(op, axis, value))

    def gradient(self, op: Operation, *grads: Tensor) -> list[Tensor | None]:
        return [None, apply("ConcatV2", grads, op.inputs[0])]


@register
class SplitV(View):
    signature = "value: T, size_splits: Tlen, split_dim: int32 -> output: num_split*T"
    defaults = {"Tlen": dtypes.int64}
    static_inputs = ("size_splits", "split_dim")

    def shape_rule(self, op: Operation, value: Shape, lengths: Any, axis: Any) -> list[Shape]:
        axis = scalar(axis, "the axis")
        lengths = vector(lengths, "size_splits", op.attrs["num_split"])
        if lengths.count(-1) > 1 or any(length is not None and length < -1 for length in lengths):
            raise ValueError(f"one of the sizes {describe(lengths)} may be -1, and none less")
        if value is None or axis is None:
            return [of_rank(rank_of(value))] * len(lengths)
        axis = normalize_axis(axis, len(value))
        stated = total([length for length in lengths if length != -1])
        size = value[axis]
        rest = None if size is None or stated is None else size - stated
        if rest and (rest < 0 or -1 not in lengths):
            raise ValueError(f"the sizes {describe(lengths)} do not add up to {size}")
        return [replaced(value, axis, rest if length == -1 else length) for length in lengths]

    def view(self, op: Operation, value: np.ndarray, lengths: Any, axis: Any) -> list[np.ndarray]:
        return _runs(value, axis, self.output_shape(op, value, lengths, axis))

    def gradient(self, op: Operation, *grads: Tensor) -> list[Tensor]:
        return [apply("ConcatV2", grads, op.inputs[2])]
