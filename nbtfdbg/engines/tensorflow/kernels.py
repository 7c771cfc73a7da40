"""The kernels of a replay: TensorFlow's own for arithmetic, and ours for what the executor owns."""

from __future__ import annotations

import enum
import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.tables import TABLE_READS, TableCopy
from nbtfdbg.formats.attributes import decode_attr
from nbtfdbg.graph import dtypes, errors, registry
from nbtfdbg.graph.errors import AbortedError, InvalidArgumentError, OpError, ResourceExhaustedError
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.graph.state import RunContext, VariableBuffer
from nbtfdbg.ops.control.assertions import CHECK_TYPES
from nbtfdbg.ops.control.containers import ContainerOp
from nbtfdbg.ops.state.random import Random
from nbtfdbg.ops.state.variables import Declaration

# Marks an op that must be recomputed by XLA, which draws other random numbers from a seed.
UNDER_XLA = "_under_xla"
CUDNN_RNN = "CudnnRNN"

_READS_VARIABLE = ("ReadVariableOp", "VariableShape", "VarIsInitializedOp", "IsVariableInitialized")
# TensorFlow calls it stateful only so that two of them never share memory.
_ALLOCATION = "Empty"
# Each of these has a twin for resource variables, whose name starts with "Resource".
_WRITES_REFERENCE = ("Apply", "SparseApply", "ScatterNdMax", "ScatterNdMin")
_WRITES_VARIABLE = (
    *("ResourceApply", "ResourceSparseApply", "ResourceScatter", "ResourceStrided"),
    *_WRITES_REFERENCE,
    # A generator's whole state is a variable.
    *("RngReadAndSkip", "RngSkip", "StatefulRandomBinomial", "StatefulStandardNormal"),
    *("StatefulTruncatedNormal", "StatefulUniform"),
)
_COLLECTIVES = ("CollectiveReduce", "NcclAllReduce")


class Reach(enum.Enum):
    """What an op depends on or changes, beyond its inputs and outputs."""

    NOTHING = enum.auto()
    VARIABLES = enum.auto()  # or containers, which the executor also owns
    RANDOM_STATE = enum.auto()
    OTHER_WORKERS = enum.auto()
    THE_WORLD = enum.auto()  # iterators, tables, files, the screen, the user's code


def reach_of(op: Operation) -> Reach:
    # All the state that cuDNN's recurrent ops have is that of their dropout.
    if op.type.startswith(CUDNN_RNN) and not op.attrs.get("dropout"):
        return Reach.NOTHING
    return reach_of_type(op.type)


@functools.cache
def reach_of_type(op_type: str) -> Reach:
    ours, theirs = registry.lookup(op_type), internals.op_def_registry.get(op_type)
    if "Table" in op_type:  # ours keep their contents in a state that TensorFlow's are not in
        return Reach.THE_WORLD
    if theirs is not None and not theirs.is_stateful and "PyFunc" not in op_type:
        touches_variables = any(argument.is_ref for argument in theirs.input_arg)
        if not (touches_variables or isinstance(ours, ContainerOp)):
            return Reach.NOTHING
    if op_type in (*CHECK_TYPES, "Placeholder", _ALLOCATION):
        return Reach.NOTHING
    if isinstance(ours, Random):
        return Reach.RANDOM_STATE
    if op_type.startswith(_COLLECTIVES):
        return Reach.OTHER_WORKERS
    is_owned = isinstance(ours, Declaration | ContainerOp) or (ours and ours.updates)
    if is_owned or op_type.startswith(
        (*_READS_VARIABLE, *_WRITES_VARIABLE, "ResourceGather", "Ref")
    ):
        return Reach.VARIABLES
    return Reach.THE_WORLD


def describe(op_type: str) -> OpDef | None:
    """Our definition of an op type, or else its signature and defaults as TensorFlow has them."""
    return registry.lookup(op_type) or _foreign(op_type)


@functools.cache
def _foreign(op_type: str) -> OpDef | None:
    theirs = internals.op_def_registry.get(op_type)
    if theirs is None:
        return None
    sides = (", ".join(map(_spelled, side)) for side in (theirs.input_arg, theirs.output_arg))
    resource = dtypes.resource.as_datatype_enum
    handles = [a.name for a in theirs.input_arg if a.is_ref or a.type == resource]
    return OpDef().variant(
        op_type,
        signature=" -> ".join(sides),
        defaults={
            attr.name: decode_attr(attr.default_value)
            for attr in theirs.attr
            if attr.HasField("default_value")
        },
        stateful=theirs.is_stateful,
        updates=handles if op_type.startswith(_WRITES_VARIABLE) else (),
    )


def _spelled(argument: Any) -> str:
    kind = argument.type_attr or dtypes.from_wire(argument.type).name
    kind = f"{argument.type_list_attr}..." if argument.type_list_attr else kind
    kind = f"{argument.number_attr}*{kind}" if argument.number_attr else kind
    return f"{argument.name}: {f'Ref({kind})' if argument.is_ref else kind}"


def source_of(handle: Tensor) -> Tensor:
    """Where a handle comes from, before it is passed into calls, branches and loops."""
    seen = set()
    while (op := handle.op).inputs and op.definition and op.definition.is_view and op not in seen:
        seen.add(op)
        handle = op.inputs[handle.value_index if op.definition.is_pairwise else 0]
    return handle


def provider(op: Operation) -> OpDef | None:
    if op.type in TABLE_READS and source_of(op.inputs[0]).op.type == "Placeholder":
        return _table_read(op.type)
    takes_container = any(t.dtype is dtypes.variant for t in op.inputs)
    return _replay_definition(op.type, reach_of(op), takes_container)


@functools.cache
def _replay_definition(op_type: str, reach: Reach, takes_container: bool) -> OpDef | None:
    """Keeps the definition's flags and explanations, and replaces its kernel."""
    described, ours = describe(op_type), registry.lookup(op_type)
    if described is None:
        return None
    # Nothing is folded by shape, which would hold on to every tensor whose shape is asked for.
    changes: dict[str, Any] = {"can_bind": lambda op: False, "reads_only_shapes": False}
    if reach is Reach.OTHER_WORKERS:
        changes.update(execute=_own_share, is_elementwise=True)
    elif reach in (Reach.RANDOM_STATE, Reach.THE_WORLD):
        changes.update(execute=functools.partial(_as_recorded, ours), stateful=True)
    elif ours is None or not (reach is Reach.VARIABLES or takes_container or _is_exact(ours)):
        changes.update(execute=functools.partial(_on_tensorflow, ours))
    return described.variant(op_type, **changes)


@functools.cache
def _table_read(op_type: str) -> OpDef | None:
    """Of a function's table, which is one of its inputs."""

    def read(op: Operation, context: RunContext, table: Any, *inputs: Any) -> Any:
        kernel = _on_tensorflow if isinstance(table, TableCopy) else _as_recorded
        return kernel(None, op, context, table, *inputs)

    recorded = _replay_definition(op_type, Reach.THE_WORLD, False)
    return recorded and recorded.variant(op_type, execute=read, stateful=False)


def _is_exact(definition: OpDef) -> bool:
    """Whether an op computes nothing, so that the engine makes no difference."""
    is_plumbing = (
        definition.type in ("Const", "NoOp", *CHECK_TYPES, "Placeholder")
        or definition.reads_only_shapes
    )
    return is_plumbing or definition.moves_elements


def _own_share(op: Operation, context: RunContext, value: Any, *_: Any) -> Any:
    """A replay is alone, and must not wait for other workers."""
    return value


def _as_recorded(ours: OpDef | None, op: Operation, context: RunContext, *inputs: Any) -> Any:
    def substitute() -> list[Any]:
        if isinstance(ours, Random):
            drawn = ours.execute(op, context, *inputs)
            return list(drawn) if len(op.outputs) > 1 else [drawn]
        if all(tensor.dtype is dtypes.resource or not tensor.consumers() for tensor in op.outputs):
            return [np.zeros((), tensor.dtype.numpy) for tensor in op.outputs]
        raise AbortedError(None, op, f"what {op.name} ({op.type}) gave was not kept")

    return context.call_outside(op, substitute)


def _on_tensorflow(ours: OpDef | None, op: Operation, context: RunContext, *inputs: Any) -> Any:
    if any(isinstance(x, np.ndarray) and x.dtype.names for x in inputs):
        # A session's tensor handle, which stands for its value. Eager TensorFlow would abort on it.
        raise AbortedError(None, op, f"{op.name} was fed a handle, whose value was not kept")
    try:
        copies = {x: _copy_of(x) for x in inputs if _is_variable(x)}
        tensors = [copies[x] if _is_variable(x) else as_tensor(x) for x in inputs]
        if op.attrs.get(UNDER_XLA):
            outputs = _compiled(op, tensors)
        elif op.type.startswith(_WRITES_REFERENCE):  # eager TensorFlow has no such variables
            outputs = internals.execute_op(f"Resource{op.type}", 0, tensors, _attrs_of(op))
        else:
            outputs = internals.execute_op(op.type, len(op.outputs), tensors, _attrs_of(op))
    except tf.errors.ResourceExhaustedError:
        raise ResourceExhaustedError(None, op, f"{op.name} found no room on the device") from None
    except tf.errors.OpError as error:
        if ours is not None:
            ours.execute(op, context, *inputs)  # ours can point at the element
        raise InvalidArgumentError(None, op, error.message) from None
    for buffer, handle in copies.items():
        buffer.assign(value_of(handle, _dtype_of(buffer)))
    if op.type.startswith(_WRITES_REFERENCE):
        return [inputs[0]]
    return [_remembered(as_array(output), output) for output in outputs or ()]


def as_our_error(error: BaseException) -> OpError:
    kind = getattr(errors, type(error).__name__, errors.UnknownError)
    return kind(None, None, getattr(error, "message", str(error)))


def _copy_of(variable: VariableBuffer) -> Any:
    return internals.new_variable(_dtype_of(variable), internals.new_tensor(variable.read()))


def _dtype_of(variable: VariableBuffer) -> int:
    return dtypes.as_dtype(variable.read().dtype).as_datatype_enum


# The tensors that arrays are views of, so that the next op can take them without a copy.
_tensors: dict[int, Any] = {}


def _remembered(array: Any, tensor: Any) -> Any:
    if isinstance(array, np.ndarray):
        _tensors[id(array)] = tensor
        weakref.finalize(array, _tensors.pop, id(array))
    return array


def _attrs_of(op: Operation) -> dict[str, Any]:
    declared = internals.op_def_registry.get(op.type).attr
    return {a.name: _as_attr(op.attrs[a.name]) for a in declared if a.name in op.attrs}


def _compiled(op: Operation, tensors: list[Any]) -> Any:
    def build(*tensors: Any) -> Any:
        attrs = _attrs_of(op) | {a.name: x for a, x in zip(declared.input_arg, tensors)}
        inferred = {argument.type_attr for argument in declared.input_arg}
        keywords = {name: value for name, value in attrs.items() if name not in inferred}
        return tf.nest.flatten(getattr(tf.raw_ops, op.type)(**keywords))

    declared, signature = internals.op_def_registry.get(op.type), [x.shape for x in tensors]
    known = _xla_functions.get(op)
    if known is None or known[0] != signature:
        function = internals.RuntimeFunction(internals.traced(build, *tensors, jit_compile=True))
        known = _xla_functions[op] = signature, function
    return known[1](*tensors)


_xla_functions: weakref.WeakKeyDictionary[Operation, Any] = weakref.WeakKeyDictionary()


def _is_variable(value: Any) -> bool:
    return isinstance(value, VariableBuffer)


_ATTR_FORMS: dict[type, Callable[[Any], Any]] = {
    dtypes.DType: lambda dtype: dtype.as_datatype_enum,
    TensorShape: lambda shape: None if shape.sizes is None else list(shape.sizes),
    list: lambda items: list(map(_as_attr, items)),
}


def _as_attr(value: Any) -> Any:
    return _ATTR_FORMS.get(type(value), lambda same: same)(value)


def as_tensor(value: Any) -> Any:
    if isinstance(value, TableCopy):
        return value.handle
    if not isinstance(value, np.ndarray):
        return value
    if id(value) in _tensors:
        return _tensors[id(value)]
    return internals.new_tensor(value)


def as_array(tensor: Any) -> Any:
    """A view of an eager tensor. A handle or a variant, which has no array, stays as it is."""
    if (dtype := tensor.dtype) is tf.resource or dtype is tf.variant:
        return tensor
    return np.asarray(tensor.numpy(), object) if dtype is tf.string else internals.view_of(tensor)


def value_of(variable: Any, dtype: int, convert: Callable[[Any], Any] = as_array) -> Any:
    """None if it has no value. Otherwise a view, which lasts: TensorFlow copies a variable's
    memory before it writes under a reader.

    `StatefulRandomBinomial`, which runs only on the host, does not. So what may be a generator's
    state is copied.
    """
    value = convert(tensor := internals.read_variable(variable, dtype))
    if not getattr(value, "size", 1) and not internals.is_initialized_variable(variable):
        return None
    may_be_state = dtype == dtypes.int64.as_datatype_enum and value.size <= 3
    return value.copy() if may_be_state and internals.is_on_host(tensor) else value
