"""Variables: their handles, reads, assignments and scattered updates.

A reference variable is a tensor of a `_ref` dtype and a resource variable is a handle. Both are a
`VariableBuffer` at run time, so each op is stated once and registered in both spellings.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, registry, shapes
from nbtfdbg.graph.errors import Element
from nbtfdbg.graph.faults import Explanation, Fault, format_number
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape, describe
from nbtfdbg.graph.state import RunContext, VariableBuffer
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.build import apply, constant, shape_of
from nbtfdbg.ops.checks import index_error
from nbtfdbg.ops.slices import IndexedSlices


def declaration_of(tensor: Tensor) -> Operation | None:
    """The op that declares the variable which `tensor` refers to, or which it is a read of."""
    op, seen = tensor.op, set()
    while op.inputs and op not in seen and op.definition is not None and op.definition.is_view:
        seen.add(op)
        op = op.inputs[0].op
    return op if isinstance(op.definition, Declaration) else None


def variable_shape(tensor: Tensor) -> Shape:
    """The static shape of the variable behind a reference tensor or a handle."""
    if tensor.dtype is not dtypes.resource:
        return tensor.dims
    declaration = declaration_of(tensor)
    return None if declaration is None else declaration.attrs["shape"].sizes


def _read(variable: VariableBuffer, dtype: np.dtype) -> np.ndarray:
    """A handle has no dtype of its own, so an op's idea of it is checked here."""
    array = variable.read()
    if array.dtype != dtype:
        raise ValueError(f"variable {variable.op.name} holds {array.dtype}, not {dtype}")
    return array


class Declaration(OpDef):
    """Gives the variable itself, which never changes however its value does."""

    def execute(self, op: Operation, context: RunContext) -> VariableBuffer:
        return context.state.variable(op)


@register
class VariableV2(Declaration):
    signature = "-> ref: Ref(dtype)"
    defaults = {"container": "", "shared_name": ""}

    def shapes(self, op: Operation) -> list[Shape]:
        return [op.attrs["shape"].sizes]


@register
class Variable(VariableV2):
    def shapes(self, op: Operation) -> list[Shape]:
        # This older op wrote an unknown shape and a scalar's in the same way.
        return [op.attrs["shape"].sizes or None]


@register
class VarHandleOp(Declaration):
    signature = "-> resource: resource"
    defaults = {**VariableV2.defaults, "debug_name": "", "allowed_devices": []}

    def shapes(self, op: Operation) -> list[Shape]:
        return [()]


@register
class ReadVariableOp(OpDef):
    signature = "resource: resource -> value: dtype"
    stateful = is_view = is_elementwise = moves_elements = True

    def shapes(self, op: Operation) -> list[Shape]:
        return [variable_shape(op.inputs[0])]

    def bind(self, op: Operation, program: Program, variable: VariableBuffer) -> np.ndarray:
        return self.compute(op, variable)

    def compute(self, op: Operation, variable: VariableBuffer) -> np.ndarray:
        return _read(variable, op.outputs[0].dtype.numpy)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad


@register
class VariableShape(OpDef):
    signature = "input: resource -> output: out_type"
    defaults = {"out_type": dtypes.int32}
    stateful = True

    def shapes(self, op: Operation) -> list[Shape]:
        shape = variable_shape(op.inputs[0])
        return [(None if shape is None else len(shape),)]

    def known_values(self, op: Operation) -> list[np.ndarray | None]:
        shape = variable_shape(op.inputs[0])
        return [None if shape is None else np.array(shape, object)]

    def compute(self, op: Operation, variable: VariableBuffer) -> np.ndarray:
        return np.array(variable.read().shape, op.outputs[0].dtype.numpy)


@register
class IsVariableInitialized(OpDef):
    signature = "ref: Ref(dtype) -> is_initialized: bool"
    stateful = True

    def shapes(self, op: Operation) -> list[Shape]:
        return [()]

    def compute(self, op: Operation, variable: VariableBuffer) -> np.ndarray:
        return np.array(variable.array is not None)


register(
    IsVariableInitialized().variant(
        "VarIsInitializedOp", signature="resource: resource -> is_initialized: bool"
    )
)


class Update(OpDef):
    """Writes the variable that is its first input. The reference form gives that variable back."""

    stateful = True

    def result(self, op: Operation, variable: VariableBuffer) -> Any:
        return variable if op.outputs else ()


def _register_update(
    update: Update, ref_type: str, resource_type: str, inputs: str, **resource_defaults: Any
) -> None:
    """Registers both spellings. `inputs` are those after the variable, whose dtype is `{T}`."""
    signature = f"ref: Ref(T), {inputs.format(T='T')} -> output_ref: Ref(T)"
    register(update.variant(ref_type, signature=signature, updates=("ref",)))
    signature = f"resource: resource, {inputs.format(T='dtype')} ->"
    register(
        update.variant(
            resource_type, signature=signature, updates=("resource",), defaults=resource_defaults
        )
    )


class Assign(Update):
    defaults = {"validate_shape": True, "use_locking": True}

    def shapes(self, op: Operation) -> list[Shape]:
        shape = op.inputs[1].dims
        if op.attrs["validate_shape"] or not op.outputs:
            shape = shapes.merge(variable_shape(op.inputs[0]), shape)
        return [shape] * len(op.outputs)

    def execute(
        self, op: Operation, context: RunContext, variable: VariableBuffer, value: np.ndarray
    ) -> Any:
        if variable.array is not None:
            current = _read(variable, value.dtype)
            if op.attrs["validate_shape"]:
                _check_same_shape(variable, current, value)
        variable.assign(value)
        return self.result(op, variable)


def _check_same_shape(variable: VariableBuffer, current: np.ndarray, value: np.ndarray) -> None:
    if current.shape != value.shape:
        raise ValueError(
            f"variable {variable.op.name} has shape {describe(current.shape)}, "
            f"but the value for it has shape {describe(value.shape)}"
        )


def _add(current: Any, value: Any) -> Any:
    return current + value


def _subtract(current: Any, value: Any) -> Any:
    return current - value


class Increment(Update):
    defaults = {"use_locking": False}
    is_elementwise = True

    def __init__(self, formula: Callable[[Any, Any], Any]) -> None:
        self.formula = formula

    def shapes(self, op: Operation) -> list[Shape]:
        dtype = op.inputs[1].dtype
        if not (dtype.is_floating or dtype.is_integer):
            raise ValueError(f"only real numbers can be added to a variable, not {dtype.name}")
        return [shapes.merge(variable_shape(op.inputs[0]), op.inputs[1].dims)] * len(op.outputs)

    def bind(
        self, op: Operation, program: Program, variable: VariableBuffer, value: np.ndarray
    ) -> Any:
        current = _read(variable, value.dtype)
        _check_same_shape(variable, current, value)
        elementwise(program, self.formula, current, value, out=current)
        return self.result(op, variable)


_register_update(Assign(), "Assign", "AssignVariableOp", "value: {T}", validate_shape=False)
_register_update(Increment(_add), "AssignAdd", "AssignAddVariableOp", "value: {T}")
_register_update(Increment(_subtract), "AssignSub", "AssignSubVariableOp", "value: {T}")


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
        return [(*shapes.merge(table[:axis], indices[:axis]), *indices[axis:], *table[axis + 1 :])]

    def _axis(self, op: Operation, rank: int) -> int:
        batch_dims = op.attrs["batch_dims"]
        return batch_dims + rank if batch_dims < 0 else batch_dims

    def _as_gather(self, op: Operation, variable: VariableBuffer, indices: np.ndarray) -> Any:
        table = _read(variable, op.outputs[0].dtype.numpy)
        return registry.lookup("GatherV2"), (table, indices, np.array(self._axis(op, indices.ndim)))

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


def _overwrite(target: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> None:
    target[indices] = updates


def _divide(target: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> None:
    if target.dtype.kind not in "iu":
        np.divide.at(target, indices, updates)
        return
    if not updates.all():
        raise ValueError("an integer variable cannot be divided by zero")
    for index, divisor in zip(indices, updates):
        target[index] = (target[index] - np.fmod(target[index], divisor)) // divisor


class Scatter(Update):
    """Combines `updates[i]` into row `indices[i]`, in order. A scalar update serves all rows."""

    def __init__(self, kind: str, combine: Callable[..., None]) -> None:
        self.kind = kind
        self.combine = combine
        self.defaults = {"use_locking": kind == "update"}

    def shapes(self, op: Operation) -> list[Shape]:
        table, indices, updates = variable_shape(op.inputs[0]), *(t.dims for t in op.inputs[1:])
        if table is not None and indices is not None and updates:
            shapes.merge(indices + table[1:], updates)
        return [table] * len(op.outputs)

    def _rows(
        self, variable: VariableBuffer, indices: np.ndarray, updates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The variable's memory, the indices as a vector, and one update for each index."""
        table = _read(variable, updates.dtype)
        if table.ndim == 0:
            raise ValueError(f"variable {variable.op.name} is a scalar, so it has no rows")
        if updates.ndim and updates.shape != indices.shape + table.shape[1:]:
            raise ValueError(
                f"updates must be a scalar or have shape "
                f"{describe(indices.shape + table.shape[1:])}, not {describe(updates.shape)}"
            )
        shape = (indices.size, *table.shape[1:])
        rows = updates.reshape(shape) if updates.ndim else np.broadcast_to(updates, shape)
        return table, indices.reshape(-1), rows

    def compute(
        self, op: Operation, variable: VariableBuffer, indices: np.ndarray, updates: np.ndarray
    ) -> Any:
        table, flat, rows = self._rows(variable, indices, updates)
        check_rows(op, 1, indices, len(table))
        with np.errstate(all="ignore"):
            self.combine(table, flat, rows)
        return self.result(op, variable)

    def explain(self, fault: Fault) -> Explanation | None:
        _, indices, updates = fault.inputs
        if self.kind != "div":
            return None
        for where in np.argwhere(indices == fault.position[0]).tolist():
            divisor = Element(2, (*where, *fault.position[1:]) if np.ndim(updates) else ())
            if fault.at(divisor) == 0:
                dividend = fault.element_of(0)
                return Explanation(
                    f"it divided {fault.quote(dividend)} = {format_number(fault.at(dividend))} "
                    f"by {fault.quote(divisor)} = 0",
                    "Keep the divisors away from zero, for example with tf.maximum(updates, 1e-8).",
                    [dividend, divisor],
                )
        return None


def check_rows(op: Operation, input: int, indices: np.ndarray, count: int) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < count:
        raise index_error(op, input, indices, count, "rows")


for _name, _combine in {
    "Update": _overwrite,
    "Add": np.add.at,
    "Sub": np.subtract.at,
    "Mul": np.multiply.at,
    "Div": _divide,
    "Min": np.minimum.at,
    "Max": np.maximum.at,
}.items():
    _register_update(
        Scatter(_name.lower(), _combine),
        f"Scatter{_name}",
        f"ResourceScatter{_name}",
        "indices: Tindices, updates: {T}",
    )
