"""Ops that write slices into a tensor at given positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.errors import Element
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, describe
from nbtfdbg.kernels import indexing
from nbtfdbg.kernels.copying import copy
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.arrays.gathers import (
    as_rows,
    bind_row_numbers,
    ignores_bad_positions,
    require_integers,
    row_numbers,
    slices_shape,
)
from nbtfdbg.ops.builder.build import apply, cast, shape_of, sum_to_shape_of, zeros_like
from nbtfdbg.ops.common.accumulation import explain_combination
from nbtfdbg.ops.common.checks import check_indices
from nbtfdbg.ops.common.shape_rules import ShapeRule, sizes
from nbtfdbg.ops.common.views import Movement

_NUMPY_COMBINERS = {"add": np.add, "sub": np.subtract, "min": np.minimum, "max": np.maximum}


def _like(op: Operation, op_type: str, *inputs: Any) -> Tensor:
    """An op that treats bad positions as `op` does."""
    return apply(op_type, *inputs, bad_indices_policy=op.attrs["bad_indices_policy"])


class TensorScatter(ShapeRule):
    """A copy of a tensor, with each update combined into the slice at its position, in order."""

    signature = "tensor: T, indices: Tindices, updates: T -> output: T"
    defaults = {"bad_indices_policy": ""}
    combine = "add"
    indices_input = 1  # the updates come next

    def operands(self, op: Operation, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        """The tensor to start from, the indices and the updates."""
        self.output_shape(op, *inputs)
        return inputs

    def shape_rule(self, op: Operation, *inputs: Any) -> Shape:
        tensor, indices, updates = inputs
        require_integers(op, self.indices_input)
        ignores_bad_positions(op)
        needed = slices_shape(tensor, indices)
        if not shapes.are_compatible(needed, updates):
            raise ValueError(
                f"indices of shape {describe(indices)} into {describe(tensor)} need updates "
                f"of shape {describe(needed)}, not {describe(updates)}"
            )
        return tensor

    def can_bind(self, op: Operation) -> bool:
        return super().can_bind(op) and op.attrs["bad_indices_policy"] != "IGNORE"

    def bind(self, op: Operation, program: Program, *inputs: np.ndarray) -> np.ndarray:
        tensor, indices, updates = self.operands(op, *inputs)
        rows = bind_row_numbers(op, program, self.indices_input, indices, tensor.shape)
        output = copy(program, tensor)
        indexing.scatter(program, as_rows(output, indices), rows, updates, self.combine)
        return output

    def compute(self, op: Operation, *inputs: np.ndarray) -> np.ndarray:
        tensor, indices, updates = self.operands(op, *inputs)
        rows = row_numbers(op, self.indices_input, indices, tensor.shape)
        output = tensor.copy(order="C")
        table, rows, updates = as_rows(output, indices), rows[rows >= 0], updates[rows >= 0]
        if self.combine == "update":
            table[rows] = updates
        else:
            with np.errstate(all="ignore"):
                _NUMPY_COMBINERS[self.combine].at(table, rows, updates)
        return output

    def explain(self, fault: Fault) -> Explanation | None:
        indices = fault.inputs[self.indices_input]
        depth = indices.shape[-1]
        hits = np.argwhere((indices == fault.position[:depth]).all(-1)).tolist()
        terms = [Element(self.indices_input + 1, (*at, *fault.position[depth:])) for at in hits]
        start = [Element(0, fault.position)] if self.indices_input else []
        return explain_combination(fault, self.combine, start + terms)


@register
class ScatterNd(TensorScatter):
    signature = "indices: Tindices, updates: T, shape: Tindices -> output: T"
    static_inputs = ("shape",)
    indices_input = 0

    def shape_rule(self, op: Operation, *inputs: Any) -> Shape:
        indices, updates, shape = inputs
        return super().shape_rule(op, sizes(shape, "the shape"), indices, updates)

    def operands(self, op: Operation, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        indices, updates, _ = inputs
        zeros = np.broadcast_to(np.zeros((), updates.dtype), self.output_shape(op, *inputs))
        return zeros, indices, updates

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        return [None, _like(op, "GatherNd", grad, op.inputs[0])]


@register
class TensorScatterUpdate(TensorScatter, Movement):
    combine = "update"

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        _, indices, updates = op.inputs
        kept = _like(op, "TensorScatterUpdate", grad, indices, zeros_like(updates))
        return [kept, None, _like(op, "GatherNd", grad, indices)]


@register
class TensorScatterAdd(TensorScatter):
    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        taken = _like(op, "GatherNd", grad, op.inputs[1])
        return [grad, None, -taken if self.combine == "sub" else taken]


@register
class TensorScatterMax(TensorScatter):
    combine = "max"

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        """The elements that tie for the result share its gradient equally."""
        (tensor, indices, updates), (output,) = op.inputs, op.outputs
        kept = cast(apply("Equal", tensor, output), grad.dtype)
        won = cast(apply("Equal", updates, _like(op, "GatherNd", output, indices)), grad.dtype)
        shape = shape_of(tensor, indices.dtype.base_dtype)
        share = grad / (kept + _like(op, "ScatterNd", indices, won, shape))
        return [share * kept, None, _like(op, "GatherNd", share, indices) * won]


register(TensorScatterAdd().variant("TensorScatterSub", combine="sub"))
register(TensorScatterMax().variant("TensorScatterMin", combine="min"))


@register
class SparseToDense(Movement):
    """Indices of rank 0 or 1 are positions in a vector. One value may serve for all."""

    signature = (
        "sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T"
        " -> dense: T"
    )
    defaults = {"validate_indices": True}
    static_inputs = ("output_shape",)

    def shape_rule(self, op: Operation, indices: Any, shape: Any, values: Any, fill: Any) -> Shape:
        require_integers(op, 0)
        shapes.with_rank(fill, 0)
        if indices is None:
            return sizes(shape, "output_shape")
        if len(indices) > 2:
            raise ValueError(f"the indices can be at most a matrix, not {describe(indices)}")
        entries, depth = (*indices, 1, 1)[:2]
        if values:
            shapes.merge(values, (entries,))
        return sizes(shape, "output_shape", depth)

    def compute(self, op: Operation, indices: Any, shape: Any, values: Any, fill: Any) -> Any:
        output = np.full(self.output_shape(op, indices, shape, values, fill), fill)
        check_indices(op, 0, indices, shape if indices.ndim == 2 else len(output), "entries")
        positions = indices.reshape(len(indices) if indices.ndim else 1, output.ndim)
        flat = np.ravel_multi_index(tuple(positions.T), output.shape).reshape(-1)
        if op.attrs["validate_indices"] and np.any(np.diff(flat) <= 0):
            raise ValueError(
                "the indices must be in rising order with none repeated; sort them, or pass "
                "validate_indices=False"
            )
        output.reshape(-1)[flat] = values
        return output

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        indices, shape, values, _ = op.inputs
        positions = apply("Reshape", indices, [-1, apply("Size", shape)])
        taken = apply("GatherNd", grad, positions)
        rest = apply("Sum", apply("Reshape", grad, [-1]), 0) - apply("Sum", taken, 0)
        return [None, None, sum_to_shape_of(values, taken), rest]
