"""Reading and updating chosen rows of a variable, without touching the others."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.errors import Element, InvalidArgumentError
from nbtfdbg.graph.faults import Explanation, Fault, format_number, format_position
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape, describe
from nbtfdbg.graph.state import VariableBuffer
from nbtfdbg.kernels import indexing
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.arrays.gathers import (
    GatherV2,
    as_rows,
    bind_row_numbers,
    ignores_bad_positions,
    require_integers,
    row_numbers,
    slices_shape,
)
from nbtfdbg.ops.builder.build import apply, constant, shape_of
from nbtfdbg.ops.builder.slices import IndexedSlices
from nbtfdbg.ops.common.accumulation import explain_combination
from nbtfdbg.ops.common.checks import check_indices, first_position, index_error
from nbtfdbg.ops.state.variables import Update, read_as, register_update, variable_shape

_DIVISOR_FIX = Fix("floor_scatter_divisors")


@register
class ResourceGather(OpDef):
    """`GatherV2` straight from a variable's memory."""

    signature = "resource: resource, indices: Tindices -> output: dtype"
    defaults = {"batch_dims": 0, "validate_indices": True}
    stateful = moves_elements = True

    def shapes(self, op: Operation) -> list[Shape]:
        table, indices = variable_shape(op.inputs[0]), op.inputs[1].dims
        if table is None or indices is None:
            return [None]
        axis = shapes.normalize_axis(self._axis(op, len(indices)), len(table))
        batch = shapes.merge(table[:axis], indices[:axis]) or ()
        return [(*batch, *indices[axis:], *table[axis + 1 :])]

    def _axis(self, op: Operation, rank: int) -> int:
        batch_dims = op.attrs["batch_dims"]
        return batch_dims + rank if batch_dims < 0 else batch_dims

    def _as_gather(self, op: Operation, variable: VariableBuffer, indices: np.ndarray) -> Any:
        table = read_as(variable, op.outputs[0].dtype.numpy)
        return GatherV2(), (table, indices, np.array(self._axis(op, indices.ndim)))

    def bind(self, op: Operation, program: Program, *inputs: Any) -> np.ndarray:
        gather, arguments = self._as_gather(op, *inputs)
        return gather.bind(op, program, *arguments)

    def compute(self, op: Operation, *inputs: Any) -> np.ndarray:
        gather, arguments = self._as_gather(op, *inputs)
        return gather.compute(op, *arguments)

    def gradient(self, op: Operation, grad: Tensor) -> IndexedSlices:
        if op.attrs["batch_dims"]:
            raise LookupError(f"{op.name} has batch_dims; gather from variable.value() instead.")
        handle, indices = op.inputs
        sizes = variable_shape(handle)
        if sizes is None or None in sizes:
            shape = apply("VariableShape", handle)
            rows = apply("ConcatV2", [shape_of(apply("Reshape", indices, [-1])), shape[1:]], 0)
        else:
            shape = constant(np.array(sizes, np.int32))
            rows = [-1, *sizes[1:]]
        return IndexedSlices(apply("Reshape", grad, rows), apply("Reshape", indices, [-1]), shape)


def _check_divisors(op: Operation, updates: np.ndarray) -> None:
    """As in TensorFlow, only a reference variable of floats may be divided by zero."""
    if (op.outputs and op.outputs[0].dtype.is_floating) or not (updates == 0).any():
        return
    position = first_position(updates == 0)
    message = f"{op.inputs[2].name}{format_position(position)} is 0, so it cannot be a divisor."
    raise InvalidArgumentError(None, op, message, element=Element(2, position), fix=_DIVISOR_FIX)


def _divide(table: np.ndarray, rows: np.ndarray, updates: np.ndarray) -> None:
    if table.dtype.kind not in "iu":
        np.divide.at(table, rows, updates)
        return
    for row, divisor in zip(rows, updates):
        table[row] = (table[row] - np.fmod(table[row], divisor)) // divisor


class Scatter(Update):
    """Combines `updates[i]` into row `indices[i]`, in order. A scalar update serves all rows."""

    def __init__(self, combine: str) -> None:
        self.combine = combine
        self.defaults = {"use_locking": combine == "update"}

    def shapes(self, op: Operation) -> list[Shape]:
        require_integers(op, 1)
        dtype, table = op.inputs[2].dtype, variable_shape(op.inputs[0])
        if self.combine != "update" and not (dtype.is_floating or dtype.is_integer):
            raise ValueError(f"only real numbers can be combined, not {dtype.name}")
        self.check_shapes(table, op.inputs[1].dims, op.inputs[2].dims)
        return [table] * len(op.outputs)

    def check_shapes(self, table: Shape, indices: Shape, updates: Shape) -> None:
        if table == ():
            raise ValueError("a scalar variable has no rows")
        needed = None if table is None or indices is None else indices + table[1:]
        if updates and not shapes.are_compatible(needed, updates):
            raise ValueError(
                f"updates must be a scalar or of shape {describe(needed)}, not {describe(updates)}"
            )

    def table(self, variable: VariableBuffer, indices: Any, updates: Any) -> np.ndarray:
        table = read_as(variable, updates.dtype)
        self.check_shapes(table.shape, indices.shape, updates.shape)
        return table

    def can_bind(self, op: Operation) -> bool:
        return self.combine in indexing.COMBINERS and super().can_bind(op)

    def bind(
        self, op: Operation, program: Program, variable: VariableBuffer, indices: Any, updates: Any
    ) -> Any:
        table = self.table(variable, indices, updates)

        def error() -> Exception:
            return index_error(op, 1, indices, len(table), "rows")

        indexing.scatter(program, table, indices, updates, self.combine, error)
        return self.result(op, variable)

    def compute(self, op: Operation, variable: VariableBuffer, indices: Any, updates: Any) -> Any:
        if self.combine != "div" and updates.dtype.kind not in "Oc":
            return super().compute(op, variable, indices, updates)
        table = self.table(variable, indices, updates)
        check_indices(op, 1, indices, len(table), "rows")
        if self.combine == "div":
            _check_divisors(op, updates)
            rows = np.broadcast_to(updates, indices.shape + table.shape[1:])
            _divide(table, indices.ravel(), rows.reshape(indices.size, *table.shape[1:]))
        else:  # strings and complex numbers, which can only be assigned
            table[indices] = updates
        return self.result(op, variable)

    def terms(self, fault: Fault) -> list[Element]:
        """The updates that went into the bad element."""
        _, indices, updates = fault.inputs
        hits = np.argwhere(indices == fault.position[0]).tolist()
        return [Element(2, (*at, *fault.position[1:]) if np.ndim(updates) else ()) for at in hits]

    def explain(self, fault: Fault) -> Explanation | None:
        start, terms = Element(0, fault.position), self.terms(fault)
        if self.combine != "div":
            return explain_combination(fault, self.combine, [start, *terms])
        divisor = next((term for term in terms if fault.at(term) == 0), None)
        if divisor is None:
            return None
        return Explanation(
            f"it divided {fault.quote(start)} = {format_number(fault.at(start))} "
            f"by {fault.quote(divisor)} = 0",
            _DIVISOR_FIX,
            [start, divisor],
        )


for _combine in (*indexing.COMBINERS, "div"):
    _type = f"Scatter{_combine.title()}"
    register_update(Scatter(_combine), _type, f"Resource{_type}", "indices: Tindices, updates: {T}")


class ScatterNd(Scatter):
    """The last axis of `indices` holds a position in the variable's leading axes."""

    def check_shapes(self, table: Shape, indices: Shape, updates: Shape) -> None:
        if not shapes.are_compatible(needed := slices_shape(table, indices), updates):
            raise ValueError(f"updates must have shape {describe(needed)}, not {describe(updates)}")

    def can_bind(self, op: Operation) -> bool:
        return op.attrs["bad_indices_policy"] != "IGNORE" and super().can_bind(op)

    def bind(
        self, op: Operation, program: Program, variable: VariableBuffer, indices: Any, updates: Any
    ) -> Any:
        ignores_bad_positions(op)  # refuses an unknown policy
        table = self.table(variable, indices, updates)
        rows = bind_row_numbers(op, program, 1, indices, table.shape)
        indexing.scatter(program, as_rows(table, indices), rows, updates, self.combine)
        return self.result(op, variable)

    def compute(self, op: Operation, variable: VariableBuffer, indices: Any, updates: Any) -> Any:
        table = self.table(variable, indices, updates)
        rows = row_numbers(op, 1, indices, table.shape)
        table, rows, updates = as_rows(table, indices), rows[rows >= 0], updates[rows >= 0]
        if self.combine == "update":
            table[rows] = updates
        else:
            program = Program()
            indexing.scatter(program, table, rows, updates, self.combine)
            program.run()
        return self.result(op, variable)

    def terms(self, fault: Fault) -> list[Element]:
        indices = fault.inputs[1]
        depth = indices.shape[-1]
        hits = np.argwhere((indices == fault.position[:depth]).all(-1)).tolist()
        return [Element(2, (*at, *fault.position[depth:])) for at in hits]


for _combine in ("update", "add", "sub"):
    for _kind, _variable, _output in [
        ("", "Ref(T)", " output_ref: Ref(T)"),
        ("Resource", "resource", ""),
    ]:
        register(
            ScatterNd(_combine).variant(
                f"{_kind}ScatterNd{_combine.title()}",
                signature=f"ref: {_variable}, indices: Tindices, updates: T ->{_output}",
                defaults={
                    "use_locking": bool(_kind) or _combine == "update",
                    "bad_indices_policy": "",
                },
                updates=("ref",),
            )
        )
