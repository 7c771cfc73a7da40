"""Ops that rearrange a sparse tensor, which is three tensors: indices, values and a shape."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, describe
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common.checks import check_indices
from nbtfdbg.ops.common.shape_rules import ShapeRule, total
from nbtfdbg.ops.common.views import Movement


def entries_and_rank(indices: Shape, values: Shape, shape: Shape) -> tuple[Any, Any]:
    """Checks that the shapes of a sparse tensor's three parts agree."""
    entries, rank = shapes.merge(
        shapes.with_rank(indices, 2), shapes.with_rank(values, 1) + shapes.with_rank(shape, 1)
    ) or (None, None)
    return entries, rank


def check_entries(op: Operation, input: int, indices: np.ndarray, shape: np.ndarray) -> None:
    if min(shape.tolist(), default=0) < 0:
        raise ValueError(f"a dense shape cannot be {shape.tolist()}")
    check_indices(op, input, indices, shape, "places along that axis")


def row_major_order(indices: np.ndarray) -> np.ndarray:
    return np.lexsort(indices.T[::-1]) if indices.shape[1] else np.arange(len(indices))


def origins(op_type: str, indices: Tensor, *others: Any) -> Tensor:
    """For each value that an op of this type gives, which of the input's values it is."""
    numbers = apply("Range", 0, apply("Shape", indices)[0], 1)
    return apply(op_type, indices, numbers, *others)[1]


def _selection_gradient(op: Operation, grad: Tensor) -> list[Tensor | None]:
    indices, values, *others = op.inputs
    moved = origins(op.type, indices, *others)
    summed = apply("UnsortedSegmentSum", grad, moved, apply("Size", values))
    return [None, summed, *[None] * len(others)]


class _Rearrangement(Movement):
    """Its values are moved elements. The indices beside them are worked out."""

    def known_values(self, op: Operation) -> None:
        return None

    def moved_flags(self, op: Operation) -> list[bool]:
        return [argument.type_attr == "T" for argument in op.input_arguments()]


@register
class SparseReorder(_Rearrangement):
    signature = (
        "input_indices: int64, input_values: T, input_shape: int64"
        " -> output_indices: int64, output_values: T"
    )

    def shape_rule(self, op: Operation, *parts: Shape) -> list[Shape]:
        entries, rank = entries_and_rank(*parts)
        return [(entries, rank), (entries,)]

    def compute(self, op: Operation, indices: Any, values: Any, shape: Any) -> list[np.ndarray]:
        self.output_shape(op, indices, values, shape)
        order = row_major_order(indices)
        return [indices[order], values[order]]

    def gradient(self, op: Operation, _: Any, grad: Tensor) -> list[Tensor | None]:
        return _selection_gradient(op, grad)


_WHOLE_OUTPUT = "output_indices: int64, output_values: T, output_shape: int64"


@register
class SparseSlice(_Rearrangement):
    signature = (
        f"indices: int64, values: T, shape: int64, start: int64, size: int64 -> {_WHOLE_OUTPUT}"
    )

    def shape_rule(self, op: Operation, *inputs: Shape) -> list[Shape]:
        _, rank = entries_and_rank(*inputs[:3])
        for bound in inputs[3:]:
            shapes.merge(bound, (rank,))
        return [(None, rank), (None,), (rank,)]

    def compute(self, op: Operation, *inputs: np.ndarray) -> list[np.ndarray]:
        self.output_shape(op, *inputs)
        indices, values, shape, start, size = inputs
        inside = ((indices >= start) & (indices - start < size)).all(1)
        return [indices[inside] - start, values[inside], np.minimum(shape - start, size).clip(0)]

    def gradient(self, op: Operation, *grads: Tensor) -> list[Tensor | None]:
        return _selection_gradient(op, grads[1])


@register
class SparseConcat(_Rearrangement):
    signature = f"indices: N*int64, values: N*T, shapes: N*int64 -> {_WHOLE_OUTPUT}"

    def shape_rule(self, op: Operation, *inputs: Shape) -> list[Shape]:
        count, rank = op.attrs["N"], shapes.with_rank(None, 1)
        found = [entries_and_rank(*inputs[i::count]) for i in range(count)]
        for _, own in found:
            rank = shapes.merge(rank, (own,)) or rank
        entries = total([entries for entries, _ in found])
        return [(entries, *rank), (entries,), rank]

    def compute(self, op: Operation, *inputs: np.ndarray) -> list[np.ndarray]:
        self.output_shape(op, *inputs)
        count = op.attrs["N"]
        sizes = np.stack(inputs[2 * count :])
        axis = shapes.normalize_axis(op.attrs["concat_dim"], sizes.shape[1])
        if (np.delete(sizes - sizes[0], axis, 1)).any():
            raise ValueError(f"the dense shapes {sizes.tolist()} differ off axis {axis}")
        indices, ends = np.concatenate(inputs[:count]), sizes[:, axis].cumsum()
        indices[:, axis] += np.repeat(ends - sizes[:, axis], [len(x) for x in inputs[:count]])
        order, sizes[0, axis] = row_major_order(indices), ends[-1]
        return [indices[order], np.concatenate(inputs[count : 2 * count])[order], sizes[0]]


@register
class SparseFillEmptyRows(_Rearrangement):
    signature = (
        "indices: int64, values: T, dense_shape: int64, default_value: T -> output_indices: int64, "
        "output_values: T, empty_row_indicator: bool, reverse_index_map: int64"
    )

    def shape_rule(self, op: Operation, *inputs: Shape) -> list[Shape]:
        entries, rank = entries_and_rank(*inputs[:3])
        shapes.with_rank(inputs[3], 0)
        known = op.inputs[2].known_value
        rows = None if known is None or not known.size else known.flat[0]
        return [(None, rank), (None,), (rows if rows is None else int(rows),), (entries,)]

    def compute(self, op: Operation, *inputs: np.ndarray) -> list[np.ndarray]:
        self.output_shape(op, *inputs)
        indices, values, shape, default = inputs
        check_indices(op, 0, indices[:, :1], shape[0], "rows")
        rows = indices[:, 0]
        is_empty = np.bincount(rows, minlength=shape[0]) == 0
        if not (np.count_nonzero(is_empty) or np.count_nonzero(rows[1:] < rows[:-1])):
            return [indices.copy(), values.copy(), is_empty, np.arange(len(rows))]
        added = np.zeros((is_empty.sum(), len(shape)), np.int64)
        added[:, 0] = np.flatnonzero(is_empty)
        joined = np.concatenate([indices, added])
        order = np.argsort(joined[:, 0], kind="stable")
        filled = np.concatenate([values, np.broadcast_to(default, len(added))])
        return [joined[order], filled[order], is_empty, np.argsort(order)[: len(values)]]

    def gradient(self, op: Operation, *grads: Tensor) -> list[Tensor | None]:
        for_values, for_default = apply("SparseFillEmptyRowsGrad", op.outputs[3], grads[1])
        return [None, for_values, None, for_default]


@register
class SparseFillEmptyRowsGrad(ShapeRule):
    signature = "reverse_index_map: int64, grad_values: T -> d_values: T, d_default_value: T"

    def shape_rule(self, op: Operation, places: Shape, grad: Shape) -> list[Shape]:
        shapes.with_rank(grad, 1)
        return [shapes.with_rank(places, 1), ()]

    def compute(self, op: Operation, places: np.ndarray, grad: np.ndarray) -> list[np.ndarray]:
        self.output_shape(op, places, grad)
        check_indices(op, 0, places, len(grad), "values")
        return [grad[places], np.delete(grad, places).sum()]


@register
class SparseReshape(ShapeRule):
    signature = (
        "input_indices: int64, input_shape: int64, new_shape: int64"
        " -> output_indices: int64, output_shape: int64"
    )

    def shape_rule(self, op: Operation, indices: Shape, old: Shape, new: Shape) -> list[Shape]:
        entries, _ = entries_and_rank(indices, None, old)
        return [(entries, *shapes.with_rank(new, 1)), shapes.with_rank(new, 1)]

    def compute(self, op: Operation, indices: Any, old: Any, new: Any) -> list[Any]:
        self.output_shape(op, indices, old, new)
        size, sizes = math.prod(old.tolist()), new.tolist()
        if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0:
            sizes[sizes.index(-1)] = size // rest
        if math.prod(sizes) != size or min(sizes, default=0) < 0 or size >= 2**63:
            raise ValueError(f"{describe(old.tolist())} cannot become {describe(new.tolist())}")
        check_entries(op, 0, indices, old)
        if sizes == old.tolist():
            return [indices.copy(), sizes]
        moved, flat = np.empty((len(indices), len(sizes)), np.int64), flat_indices(indices, old)
        for axis in reversed(range(len(sizes))):
            flat, moved[:, axis] = np.divmod(flat, max(sizes[axis], 1))
        return [moved, sizes]


def flat_indices(indices: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Each entry's place in row-major order."""
    strides = [math.prod(shape[axis + 1 :].tolist()) for axis in range(len(shape))]
    return indices @ np.array(strides, np.int64) if len(indices) else np.empty(0, np.int64)


def from_rows(rows: Sequence[Sequence[Any]], dtype: Any) -> list[np.ndarray]:
    """The sparse matrix that has these values at the start of its rows."""
    lengths = list(map(len, rows))
    indices = np.empty((sum(lengths), 2), np.int64)
    indices[:, 0] = np.arange(len(rows)).repeat(lengths)
    starts = np.array([0, *itertools.accumulate(lengths)])
    indices[:, 1] = np.arange(len(indices)) - starts[indices[:, 0]]
    return [
        indices,
        np.fromiter(itertools.chain.from_iterable(rows), dtype, len(indices)),
        np.array([len(rows), max(lengths, default=0)], np.int64),
    ]
