"""Arithmetic on sparse tensors, and edit distances between their rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.errors import Element
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.ops.arrays.sparse_layout import check_entries, entries_and_rank, flat_indices
from nbtfdbg.ops.builder.build import apply, constant_shape
from nbtfdbg.ops.common.accumulation import explain_combination
from nbtfdbg.ops.common.shape_rules import ShapeRule, of_rank, sizes
from nbtfdbg.ops.linalg.products import explain_infinite_term
from nbtfdbg.ops.math.reductions import Sum, distinct_axes

Gradients = list[Tensor | None]


def _terms_at(indices: np.ndarray, position: Any, input: int) -> list[Element]:
    """The values, which are input number `input`, that have `position` for their index."""
    return [Element(input, (int(i),)) for i in np.flatnonzero((indices == position).all(1))]


@register
class SparseTensorDenseMatMul(ShapeRule):
    signature = "a_indices: Tindices, a_values: T, a_shape: int64, b: T -> product: T"
    defaults = {"Tindices": dtypes.int64, "adjoint_a": False, "adjoint_b": False}
    static_inputs = ("a_shape",)

    def shape_rule(self, op: Operation, indices: Shape, values: Shape, a: Any, b: Shape) -> Shape:
        entries_and_rank(indices, values, (2,))
        rows, inner = sizes(a, "a_shape", 2)[:: -1 if op.attrs["adjoint_a"] else 1]
        b_inner, columns = shapes.with_rank(b, 2)[:: -1 if op.attrs["adjoint_b"] else 1]
        if not shapes.are_compatible((inner,), (b_inner,)):
            raise ValueError(f"the first factor has {inner} columns, but the second {b_inner} rows")
        return rows, columns

    def _rows_and_columns(self, op: Operation, indices: Any) -> Any:
        return [indices[:, int(op.attrs["adjoint_a"]) ^ axis] for axis in (0, 1)]

    def compute(self, op: Operation, indices: Any, values: Any, shape: Any, b: Any) -> np.ndarray:
        wide = np.promote_types(values.dtype, np.float32) if b.itemsize == 2 else b.dtype
        output = np.zeros(self.output_shape(op, indices, values, shape, b), wide)
        check_entries(op, 0, indices, shape)
        rows, inner = self._rows_and_columns(op, indices)
        values = values.astype(wide).conj() if op.attrs["adjoint_a"] else values.astype(wide)
        b = b.astype(wide).T.conj() if op.attrs["adjoint_b"] else b
        order = np.argsort(rows, kind="stable")
        filled, starts = np.unique(rows[order], return_index=True)
        output[filled] = np.add.reduceat(values[order, None] * b[inner[order]], starts)
        return output

    def gradient(self, op: Operation, grad: Tensor) -> Gradients:
        indices, values, shape, b = op.inputs
        if b.dtype.is_complex:
            raise TypeError(f"{op.name} has no gradient here for complex numbers.")
        for_b = apply(self.type, indices, values, shape, grad, adjoint_a=not op.attrs["adjoint_a"])
        if op.attrs["adjoint_b"]:
            b, for_b = (apply("Transpose", x, [1, 0]) for x in (b, for_b))
        rows, inner = self._rows_and_columns(op, indices)
        terms = apply("GatherV2", grad, rows, 0) * apply("GatherV2", b, inner, 0)
        return [None, apply("Sum", terms, 1), None, for_b]

    def explain(self, fault: Fault) -> Explanation | None:
        rows, inner = self._rows_and_columns(fault.op, fault.inputs[0])
        entries = np.flatnonzero(rows == fault.position[0])
        in_b = [inner[entries], fault.position[1]][:: -1 if fault.op.attrs["adjoint_b"] else 1]
        return explain_infinite_term(fault, [[entries], in_b], (1, 3))


@register
class SparseTensorDenseAdd(ShapeRule):
    signature = "a_indices: Tindices, a_values: T, a_shape: Tindices, b: T -> output: T"
    static_inputs = ("a_shape",)

    def shape_rule(self, op: Operation, indices: Shape, values: Shape, a: Any, b: Shape) -> Shape:
        _, rank = entries_and_rank(indices, values, None)
        return shapes.merge(sizes(a, "a_shape", rank), b)

    def compute(self, op: Operation, indices: Any, values: Any, shape: Any, b: Any) -> np.ndarray:
        self.output_shape(op, indices, values, shape, b)
        check_entries(op, 0, indices, shape)
        output = b.copy()
        np.add.at(output.reshape(-1), flat_indices(indices, shape), values)
        return output

    def gradient(self, op: Operation, grad: Tensor) -> Gradients:
        return [None, apply("GatherNd", grad, op.inputs[0]), None, grad]

    def explain(self, fault: Fault) -> Explanation | None:
        terms = _terms_at(fault.inputs[0], fault.position, 1)
        return explain_combination(fault, "add", [*terms, Element(3, fault.position)])


@register
class SparseAdd(ShapeRule):
    """Where both have an entry, a sum of less magnitude than `thresh` is left out."""

    signature = (
        "a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, "
        "b_shape: int64, thresh: Treal -> sum_indices: int64, sum_values: T, sum_shape: int64"
    )

    def shape_rule(self, op: Operation, *inputs: Shape) -> list[Shape]:
        shapes.with_rank(inputs[6], 0)
        ranks = (entries_and_rank(*parts)[1:] for parts in (inputs[:3], inputs[3:6]))
        rank = shapes.with_rank(shapes.merge(*ranks), 1)
        return [(None, *rank), (None,), rank]

    def compute(self, op: Operation, *inputs: np.ndarray) -> list[np.ndarray]:
        self.output_shape(op, *inputs)
        shapes.merge(tuple(inputs[2].tolist()), tuple(inputs[5].tolist()))
        indices, places, counts = np.unique(
            np.concatenate(inputs[0:6:3]), axis=0, return_inverse=True, return_counts=True
        )
        sums = np.zeros(len(indices), inputs[1].dtype)
        np.add.at(sums, places.ravel(), np.concatenate(inputs[1:6:3]))
        kept = (counts == 1) | (np.abs(sums) >= inputs[6])
        return [indices[kept], sums[kept], inputs[2].copy()]

    def gradient(self, op: Operation, *grads: Tensor) -> Gradients:
        a, b = apply("SparseAddGrad", grads[1], op.inputs[0], op.inputs[3], op.outputs[0])
        return [None, a, None, None, b, None, None]

    def explain(self, fault: Fault) -> Explanation | None:
        index = self.compute(fault.op, *fault.inputs)[0][fault.position]
        terms = [term for i in (0, 3) for term in _terms_at(fault.inputs[i], index, i + 1)]
        return explain_combination(fault, "add", terms)


@register
class SparseAddGrad(ShapeRule):
    signature = (
        "backprop_val_grad: T, a_indices: int64, b_indices: int64, sum_indices: int64"
        " -> a_val_grad: T, b_val_grad: T"
    )

    def shape_rule(self, op: Operation, grad: Shape, a: Shape, b: Shape, sums: Shape) -> Any:
        entries_and_rank(sums, grad, None)
        return [shapes.with_rank(indices, 2)[:1] for indices in (a, b)]

    def compute(self, op: Operation, grad: Any, a: Any, b: Any, sums: Any) -> list[Any]:
        self.output_shape(op, grad, a, b, sums)
        by_index = dict(zip(map(tuple, sums.tolist()), grad))
        return [np.array([by_index.get(tuple(i), 0) for i in each.tolist()]) for each in (a, b)]


@register
class SparseReduceSum(ShapeRule):
    """Only the entries that are there count. Where there are none, the result is 0."""

    signature = (
        "input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32"
        " -> output: T"
    )
    defaults = {"keep_dims": False}
    combine: Any = np.add

    def shapes(self, op: Operation) -> list[Shape]:
        entries_and_rank(*(tensor.dims for tensor in op.inputs[:3]))
        shape, axes = constant_shape(op.inputs[2]), op.inputs[3].known_value
        return [None if axes is None else Sum().shape_rule(op, shape, axes.tolist())]

    def _places(self, indices: Any, shape: Any, axes: Any) -> np.ndarray:
        """Where each entry goes in the flattened output."""
        reduced = distinct_axes(axes, len(shape))
        return flat_indices(np.delete(indices, reduced, 1), np.delete(shape, reduced))

    def compute(self, op: Operation, indices: Any, values: Any, shape: Any, axes: Any) -> Any:
        entries_and_rank(indices.shape, values.shape, shape.shape)
        check_entries(op, 0, indices, shape)
        reduced: Any = Sum().shape_rule(op, tuple(shape.tolist()), axes.tolist())
        output, places = np.zeros(reduced, values.dtype), self._places(indices, shape, axes)
        if self.combine is np.maximum:
            output.reshape(-1)[places] = values
        self.combine.at(output.reshape(-1), places, values)
        return output

    def explain(self, fault: Fault) -> Explanation | None:
        places = self._places(fault.inputs[0], *fault.inputs[2:])[:, None]
        flat = np.ravel_multi_index(fault.position, fault.result.shape) if fault.position else 0
        return explain_combination(fault, "add", _terms_at(places, flat, 1))

    @property
    def is_differentiable(self) -> bool:
        return self.combine is np.add

    def gradient(self, op: Operation, grad: Tensor) -> Gradients:
        indices, _, shape, axes = op.inputs
        rank = apply("Size", shape)
        listed = apply("Reshape", axes, [-1, 1]) % rank
        is_reduced = apply("Any", apply("Equal", listed, apply("Range", 0, rank, 1)), 0)
        kept = apply("SelectV2", is_reduced, 1, shape)
        return [None, apply("GatherNd", apply("Reshape", grad, kept), indices % kept), None, None]


register(SparseReduceSum().variant("SparseReduceMax", combine=np.maximum))


def _sequences(indices: np.ndarray, values: np.ndarray) -> dict[tuple[int, ...], list[Any]]:
    found: dict[tuple[int, ...], list[Any]] = {}
    for index, value in zip(indices.tolist(), values.tolist()):
        found.setdefault(tuple(index[:-1]), []).append(value)
    return found


def _levenshtein(first: list[Any], second: list[Any]) -> int:
    steps, items = np.arange(len(second) + 1), np.array(second, object)
    row = steps
    for item in first:
        row = np.append(row[0] + 1, np.minimum(row[1:] + 1, row[:-1] + (items != item)))
        row = np.minimum.accumulate(row - steps) + steps  # any number of insertions
    return int(row[-1])


@register
class EditDistance(ShapeRule):
    """Compares the sequences along the last axis."""

    signature = (
        "hypothesis_indices: int64, hypothesis_values: T, hypothesis_shape: int64, "
        "truth_indices: int64, truth_values: T, truth_shape: int64 -> output: float32"
    )
    defaults = {"normalize": True}
    static_inputs = ("hypothesis_shape", "truth_shape")

    def shape_rule(self, op: Operation, *inputs: Any) -> Shape:
        first, second = (
            sizes(shape, name, entries_and_rank(indices, values, None)[1])
            for (indices, values, shape), name in zip((inputs[:3], inputs[3:]), self.static_inputs)
        )
        if first is None or second is None:
            return None
        shapes.merge(of_rank(len(first)), second)
        if len(first) < 2:
            raise ValueError("the sequences need a batch axis before their own")
        return tuple(None if None in pair else max(pair) for pair in zip(first[:-1], second))

    def compute(self, op: Operation, *inputs: np.ndarray) -> np.ndarray:
        output = np.zeros(self.output_shape(op, *inputs), np.float32)
        for input in (0, 3):
            check_entries(op, input, inputs[input][:, :-1], np.array(output.shape))
        hypotheses, truths = _sequences(*inputs[:2]), _sequences(*inputs[3:5])
        for position in hypotheses.keys() | truths.keys():
            truth = truths.get(position, [])
            distance = np.float32(_levenshtein(hypotheses.get(position, []), truth))
            output[position] = distance / len(truth) if op.attrs["normalize"] else distance
        return output

    def explain(self, fault: Fault) -> Explanation:
        return Explanation(
            f"it divides by the length of the truth at {list(fault.position)}, which is empty",
            Fix("empty_truth"),
        )
