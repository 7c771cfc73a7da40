"""Variables: their handles, reads and assignments.

A reference variable is a tensor of a `_ref` dtype and a resource variable is a handle. Both are a
`VariableBuffer` at run time, so each op is stated once and registered in both spellings.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.errors import OutOfRangeError
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape, describe
from nbtfdbg.graph.state import RunContext, VariableBuffer
from nbtfdbg.kernels.copying import copy
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.program import Program

DECLARATION_TYPES = ("Variable", "VariableV2", "VarHandleOp")


def declaration_of(tensor: Tensor) -> Operation | None:
    """The op that declares the variable which `tensor` refers to, or which it is a read of."""
    op, seen = tensor.op, set()
    while op.inputs and op not in seen and op.definition is not None and op.definition.is_view:
        seen.add(op)
        tensor = op.inputs[tensor.value_index if op.definition.is_pairwise else 0]
        op = tensor.op
    return op if isinstance(op.definition, Declaration) else None


def variable_shape(tensor: Tensor) -> Shape:
    """The static shape of the variable behind a reference tensor or a handle."""
    if tensor.dtype is not dtypes.resource:
        return tensor.dims
    declaration = declaration_of(tensor)
    return None if declaration is None else declaration.attrs["shape"].sizes


def read_as(variable: VariableBuffer, dtype: np.dtype) -> np.ndarray:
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
        return read_as(variable, op.outputs[0].dtype.numpy)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad


@register
class VariableShape(OpDef):
    signature = "input: resource -> output: out_type"
    defaults = {"out_type": dtypes.int32}
    stateful = reads_only_shapes = True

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


def register_update(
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
    initializes = True

    def shapes(self, op: Operation) -> list[Shape]:
        shape = op.inputs[1].dims
        if op.attrs["validate_shape"] or not op.outputs:
            shape = shapes.merge(variable_shape(op.inputs[0]), shape)
        return [shape] * len(op.outputs)

    def execute(
        self, op: Operation, context: RunContext, variable: VariableBuffer, value: np.ndarray
    ) -> Any:
        self._check(op, variable, value)
        variable.assign(value)
        return self.result(op, variable)

    def can_bind(self, op: Operation) -> bool:
        shape = variable_shape(op.inputs[0])
        is_fixed = shape is not None and None not in shape and shape == op.inputs[1].dims
        return (is_fixed or op.attrs["validate_shape"]) and super().can_bind(op)

    def bind(
        self, op: Operation, program: Program, variable: VariableBuffer, value: np.ndarray
    ) -> Any:
        self._check(op, variable, value)
        if variable.array is None or variable.array.shape != value.shape:  # not as declared
            variable.assign(np.zeros_like(value))
        copy(program, value, out=variable.read())
        return self.result(op, variable)

    def _check(self, op: Operation, variable: VariableBuffer, value: np.ndarray) -> None:
        if variable.array is not None:
            current = read_as(variable, value.dtype)
            if op.attrs["validate_shape"]:
                _check_same_shape(variable, current, value)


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
        current = read_as(variable, value.dtype)
        _check_same_shape(variable, current, value)
        elementwise(program, self.formula, current, value, out=current)
        return self.result(op, variable)


register_update(Assign(), "Assign", "AssignVariableOp", "value: {T}", validate_shape=False)
register_update(Increment(_add), "AssignAdd", "AssignAddVariableOp", "value: {T}")
register_update(Increment(_subtract), "AssignSub", "AssignSubVariableOp", "value: {T}")


class CountUpTo(Update):
    """Adds one to a counter and gives its earlier value, unless that has reached `limit`."""

    allowed_types = (dtypes.int32, dtypes.int64)

    def shapes(self, op: Operation) -> list[Shape]:
        return [shapes.with_rank(variable_shape(op.inputs[0]), 0)]

    def compute(self, op: Operation, variable: VariableBuffer) -> np.ndarray:
        counter, limit = read_as(variable, op.outputs[0].dtype.numpy), op.attrs["limit"]
        shapes.with_rank(counter.shape, 0)
        if counter >= limit:
            raise OutOfRangeError(None, op, f"{variable.op.name} has reached its limit of {limit}.")
        before = counter.copy()
        counter += 1
        return before


for _type, _input in {
    "CountUpTo": "ref: Ref(T)",
    "ResourceCountUpTo": "resource: resource",
}.items():
    _updates = (_input.partition(":")[0],)
    register(CountUpTo().variant(_type, signature=f"{_input} -> output: T", updates=_updates))
