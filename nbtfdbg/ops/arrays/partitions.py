"""Ops that deal a tensor's rows out into groups, and weave groups back together."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, describe
from nbtfdbg.ops.arrays.gathers import gather_or_zeros
from nbtfdbg.ops.builder.build import apply, constant, constant_value, shape_of
from nbtfdbg.ops.common.checks import check_indices
from nbtfdbg.ops.common.views import Movement, zero_like


def row_shape(data: Shape, labels: Shape) -> Shape:
    """The shape of the part of `data` that each of `labels` speaks for."""
    if data is None or labels is None:
        return None
    if not shapes.are_compatible(data[: len(labels)], labels):
        raise ValueError(
            f"the shape of the data, {describe(data)}, must start with that of "
            f"its indices, {describe(labels)}"
        )
    return data[len(labels) :]


def of_rows(count: int | None, row: Shape) -> Shape:
    return None if row is None else (count, *row)


@register
class DynamicPartition(Movement):
    signature = "data: T, partitions: int32 -> outputs: num_partitions*T"
    may_be_empty = True

    def shape_rule(self, op: Operation, data: Shape, partitions: Shape) -> list[Shape]:
        return [of_rows(None, row_shape(data, partitions))] * op.attrs["num_partitions"]

    def compute(self, op: Operation, data: np.ndarray, partitions: np.ndarray) -> list[np.ndarray]:
        count = len(self.output_shape(op, data, partitions))
        check_indices(op, 1, partitions, count, "partitions")
        return [data[partitions == number] for number in range(count)]

    def gradient(self, op: Operation, *grads: Tensor) -> list[Tensor]:
        data, partitions = op.inputs
        numbers = apply("Range", 0, apply("Size", partitions), 1)
        labels = apply("Reshape", partitions, [-1])
        origins = apply("DynamicPartition", numbers, labels, num_partitions=len(grads))
        return [apply("Reshape", apply("DynamicStitch", origins, grads), shape_of(data))]


def _halves(inputs: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    return inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]


def _length(indices: Sequence[Any]) -> int | None:
    if any(part is None for part in indices):
        return None
    return 1 + max(int(part.max(initial=-1)) for part in indices)


@register
class DynamicStitch(Movement):
    """A later write to a row replaces an earlier one. Rows that no index names are zero."""

    signature = "indices: N*int32, data: N*T -> merged: T"

    def shape_rule(self, op: Operation, *inputs: Shape) -> Shape:
        indices, data = _halves(inputs)
        if not data or len(data) != op.attrs["N"]:
            raise ValueError("there must be as many data tensors as index tensors, and some")
        return of_rows(None, functools.reduce(shapes.merge, map(row_shape, data, indices)))

    def shapes(self, op: Operation) -> list[Shape]:
        (shape,) = super().shapes(op)
        length = _length([constant_value(part) for part in _halves(op.inputs)[0]])
        return [None if shape is None else (length, *shape[1:])]

    def compute(self, op: Operation, *inputs: np.ndarray) -> np.ndarray:
        indices, data = _halves(inputs)
        shape: Any = (_length(indices), *self.output_shape(op, *inputs)[1:])
        output = np.full(shape, zero_like(op, data[0]))
        for input, (rows, values) in enumerate(zip(indices, data)):
            check_indices(op, input, rows, len(output), "rows")
            output[rows.ravel()] = values.reshape(rows.size, *shape[1:])
        return output

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        indices, _ = _halves(op.inputs)
        # Number all the writes, to find those that a later one replaced: they get no gradient.
        numbers, start = [], constant(0)
        for rows in indices:
            end = start + apply("Size", rows)
            numbers.append(apply("Reshape", apply("Range", start, end, 1), shape_of(rows)))
            start = end
        last_writes = apply("DynamicStitch", indices, numbers)
        grads: list[Tensor | None] = [None] * len(indices)
        for rows, own in zip(indices, numbers):
            is_last = apply("Equal", apply("GatherV2", last_writes, rows, 0), own)
            grads.append(gather_or_zeros(grad, apply("SelectV2", is_last, rows, -1)))
        return grads


register(DynamicStitch().variant("ParallelDynamicStitch"))
