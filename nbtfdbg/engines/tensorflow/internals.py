"""The private parts of TensorFlow that this engine uses, as they are from version 2.15 to 2.22.

Our own ops go straight to the C library. So no tape, op callback, device scope or graph mode of
the program's applies to them, and none has to be switched off and on again.
"""

from __future__ import annotations

import concurrent.futures
import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python import pywrap_tfe
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.client.session import BaseSession, _FetchMapper
from tensorflow.python.data.ops import debug_mode, iterator_ops, map_op
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.data.ops.multi_device_iterator_ops import OwnedMultiDeviceIterator
from tensorflow.python.eager import context, core, execute, record
from tensorflow.python.eager.context import Context
from tensorflow.python.eager.polymorphic_function.atomic_function import AtomicFunction
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function
from tensorflow.python.framework import op_callbacks, op_def_library, op_def_registry, ops
from tensorflow.python.framework.func_graph import FuncGraph
from tensorflow.python.framework.none_tensor import NoneTensorSpec
from tensorflow.python.framework.stack import default_session
from tensorflow.python.ops.resource_variable_ops import ResourceVariable, get_eager_safe_handle_data
from tensorflow.python.ops.script_ops import FuncRegistry, _py_funcs
from tensorflow.python.training.monitored_session import _HookedSession as HookedSession
from tensorflow.python.training.monitored_session import _MonitoredSession
from tensorflow.python.training.monitored_session import _WrappedSession as WrappedSession
from tensorflow.python.training.saver import Saver
from tensorflow.python.util import tf_stack

__all__ = [
    "AtomicFunction",
    "BaseSession",
    "ConcreteFunction",
    "Context",
    "FuncGraph",
    "FuncRegistry",
    "Function",
    "FunctionDef",
    "HookedSession",
    "NodeDef",
    "NoneTensorSpec",
    "OwnedIterator",
    "OwnedMultiDeviceIterator",
    "ResourceVariable",
    "Saver",
    "WrappedSession",
    "debug_mode",
    "default_session",
    "op_callbacks",
    "op_def_registry",
    "pywrap_tfe",
]

Shape = list[int | None] | None
# A function that TensorFlow makes to initialise the variables which a `tf.function` created.
INITIALIZER_NAME = "initialize_variables"
# Under this key a monitored session keeps the program's fetches apart from those of its hooks.
CALLER_KEY = "caller"
# The frame from which a gradient tape calls the gradient function of each op.
TAPE_FRAME = "_gradient_function"
TAPE_ATTRS = "attr_tuple"  # its argument with the attributes of that op

EagerTensor, EagerTensorBase = ops.EagerTensor, ops._EagerTensorBase
StatusError = core._NotOkStatusException
as_op_error = core._status_to_exception
is_tape_active = record.could_possibly_record
uid_of: Callable[[tf.Tensor], int] = operator.attrgetter("_id")  # which no other tensor ever gets
dtype_number_of: Callable[[tf.Tensor], int] = EagerTensor._datatype_enum


def execute_op(
    op_type: str, outputs: int, inputs: Sequence[tf.Tensor], attrs: dict[str, Any], device: str = ""
) -> Any:
    """Runs an op or a function, now. In async mode it has an executor of its own, since the
    program's would be stopped by our errors, and stop us with the program's."""
    eager = context.context()
    eager.ensure_initialized()
    flat_attrs = tuple(itertools.chain.from_iterable(attrs.items()))
    arguments = eager._handle, device, op_type, [*inputs], flat_attrs, outputs
    theirs = pywrap_tfe.TFE_ContextGetExecutorForThread(eager._handle)
    try:
        if not pywrap_tfe.TFE_ExecutorIsAsync(theirs):
            return pywrap_tfe.TFE_Py_Execute(*arguments)
        async_error()  # their pending writes come first
        try:
            pywrap_tfe.TFE_ContextSetExecutorForThread(eager._handle, _our_executor())
            return pywrap_tfe.TFE_Py_Execute(*arguments)
        finally:
            pywrap_tfe.TFE_ContextSetExecutorForThread(eager._handle, theirs)
    except core._NotOkStatusException as error:
        raise core._status_to_exception(error) from None
    finally:
        pywrap_tfe.TFE_DeleteExecutor(theirs)


@functools.cache
def _our_executor() -> Any:
    return pywrap_tfe.TFE_NewExecutor(False, True, 0)


def is_async() -> bool:
    theirs = pywrap_tfe.TFE_ContextGetExecutorForThread(context.context()._handle)
    try:
        return bool(pywrap_tfe.TFE_ExecutorIsAsync(theirs))
    finally:
        pywrap_tfe.TFE_DeleteExecutor(theirs)


def async_error() -> Exception | None:
    """In async mode, waits for this thread's ops, and gives the error that the program is yet to
    get. That stays where it is. (An `Executor` object would print it when it is collected.)"""
    theirs = pywrap_tfe.TFE_ContextGetExecutorForThread(context.context()._handle)
    try:
        if pywrap_tfe.TFE_ExecutorIsAsync(theirs):
            pywrap_tfe.TFE_ExecutorWaitForAllPendingNodes(theirs)
    except tf.errors.OpError as error:
        return error
    finally:
        pywrap_tfe.TFE_DeleteExecutor(theirs)
    return None


def new_tensor(array: np.ndarray) -> tf.Tensor:
    context.ensure_initialized()
    dtype = tf.string.as_datatype_enum if array.dtype == object else None
    try:
        return ops.EagerTensor(array, "", dtype)
    except SystemError as error:
        # The constructor reads a property of the context, and takes Ctrl-C there for its absence.
        if "`_handle`" in str(error.__cause__):
            raise KeyboardInterrupt from None
        raise


def view_of(tensor: tf.Tensor) -> np.ndarray:
    """An eager tensor's numbers, with no copy where they are in the host's memory."""
    return np.asarray(tensor._numpy_internal())  # `_numpy` is patched, to see the program's reads


def is_on_host(tensor: tf.Tensor) -> bool:
    return "CPU" in tensor.backing_device


def copy_of(tensor: tf.Tensor) -> tf.Tensor:
    return execute_op("Identity", 1, [tensor], {"T": tensor.dtype.as_datatype_enum})[0]


def eager_scope() -> str:
    """The name scopes that are open, with a slash after each."""
    return context.context().scope_name


def attr_value(value: object, declared: Any) -> Any:
    return op_def_library.value_to_attr_value(value, declared.type, declared.name)


def is_variable_of(thing: object, handle: tf.Tensor) -> bool:
    """Asks `thing` nothing, since it may be any object of the user's."""
    return issubclass(type(thing), tf.Variable) and vars(thing).get("_handle") is handle


def size_of(tensor: tf.Tensor) -> int:
    return tensor._num_elements() * _item_size(tensor._datatype_enum())


@functools.cache
def _item_size(dtype: int) -> int:
    return tf.as_dtype(dtype).size


def new_variable(
    dtype: int, value: tf.Tensor | None, shape: Shape = None, device: str = ""
) -> tf.Tensor:
    """The handle of a variable that lasts as long as the handle does. `value` may be None."""
    attrs = {"dtype": dtype, "shape": shape, "shared_name": context.anonymous_name()}
    (handle,) = execute_op("VarHandleOp", 1, [], attrs, device)
    if value is not None:
        execute_op("AssignVariableOp", 0, [handle, value], {"dtype": dtype})
    return handle


def read_variable(handle: tf.Tensor, dtype: int) -> tf.Tensor:
    return execute_op("ReadVariableOp", 1, [handle], {"dtype": dtype})[0]


def variable_type(handle: tf.Tensor) -> tuple[int, Shape] | None:
    """The dtype, by its wire number, and the shape that a variable was declared with."""
    data = get_eager_safe_handle_data(handle)
    if data is None or not data.shape_and_type:
        return None
    shape = tf.TensorShape(data.shape_and_type[0].shape)
    return data.shape_and_type[0].dtype, None if shape.rank is None else shape.as_list()


def is_initialized_variable(handle: tf.Tensor) -> bool:
    return bool(view_of(execute_op("VarIsInitializedOp", 1, [handle], {})[0]))


def handle_of(iterator: tf.data.Iterator) -> tf.Tensor:
    return iterator._iterator_resource


def is_plain_iterator(thing: object = None) -> bool:
    """Whether it has one handle, unlike an iterator that is spread over devices."""
    return isinstance(thing, iterator_ops.OwnedIterator)


def map_until_out_of_range(
    dataset: tf.data.Dataset, function: Callable[..., Any]
) -> tf.data.Dataset:
    """Unlike `Dataset.map`, it ends where the function does. That can have no branches, since it
    runs on the thread that draws, which is quicker."""
    return map_op._MapDataset(
        dataset, function, use_inter_op_parallelism=False, preserve_cardinality=False
    )


def token_for(function: Callable[..., Any]) -> str:
    """By which a `PyFunc` op calls it, for as long as it lives."""
    return _py_funcs.insert(function)


def op_callback_list() -> list[Any]:
    """This thread's own."""
    return context.context().op_callbacks


def remove_op_callback(callback: Any, callbacks: list[Any]) -> None:
    """From the list of the thread that added it, which need not be this one."""
    if callback in callbacks:
        callbacks.remove(callback)
    if callbacks is op_callback_list() and not callbacks:
        execute.execute = execute.quick_execute


def traced(
    function: Callable[..., Any], *arguments: Any, jit_compile: bool = False
) -> AtomicFunction:
    """The `AtomicFunction` of a function of ours. It is traced on a new thread, where the
    program's op callbacks and scopes are not."""

    def trace() -> Any:
        with context.eager_mode():
            wrapped = tf.function(function, jit_compile=jit_compile, autograph=False)
            return atomic_of(wrapped.get_concrete_function(*arguments))

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(trace).result()


def variables_used_in(graph: FuncGraph) -> list[tf.Variable]:
    return list(graph._watched_variables)


def atomic_of(concrete: ConcreteFunction) -> AtomicFunction:
    return concrete._inference_function


def descendants(functions: Sequence[AtomicFunction]) -> list[AtomicFunction]:
    """Some `AtomicFunction`s, and all that they call."""
    found: dict[bytes, AtomicFunction] = {}
    pending = list(functions)
    for function in pending:
        if isinstance(function, AtomicFunction) and function.name not in found:
            found[function.name] = function
            pending += function.children
    return list(found.values())


class RuntimeFunction:
    """Keeps a function callable, without its graph, which holds the model's variables.

    With a `copy` that has other inputs or outputs, that is called in its place.
    """

    def __init__(self, atomic: AtomicFunction, copy: FunctionDef | None = None) -> None:
        eager = context.context()
        self._copy = None if copy is None else register_function(copy)
        self._name = (self._copy or atomic).name.decode()
        self._outputs = len((copy or atomic.cached_definition).signature.output_arg)
        self._attrs, self._device = eager.function_call_options.as_attrs(), eager.device_name
        # The runtime has a function for as long as some `AtomicFunction` has its name.
        self._claims = [AtomicFunction(each.name, eager, None) for each in descendants([atomic])]

    def __call__(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        """`inputs` end with its captures, so those can be replaced."""
        return execute_op(self._name, self._outputs, inputs, self._attrs, self._device) or []


def register_function(function_def: FunctionDef) -> AtomicFunction:
    """The runtime has it for as long as the result is kept."""
    eager = context.context()
    if not eager.has_function(function_def.signature.name):
        eager.add_function_def(function_def)
    return AtomicFunction(function_def.signature.name, eager, None)


def is_compiled(function_def: FunctionDef) -> bool:
    return "_XlaMustCompile" in function_def.attr and function_def.attr["_XlaMustCompile"].b


SessionCallable = BaseSession._Callable


def session_of(callable: BaseSession._Callable) -> BaseSession:
    return callable._session


def is_closed(session: BaseSession) -> bool:
    return bool(session._closed)


def always_runs(op: tf.Operation) -> bool:
    """Whether an op of a session's graph is outside every `cond` and loop."""
    return op._get_control_flow_context() is None


def raw_session(session: Any) -> Any:
    is_open_wrapper = isinstance(session, _MonitoredSession) and session._tf_sess() is not None
    return session._tf_sess() if is_open_wrapper else session


def is_in_graph_block() -> bool:
    return bool(ops._default_graph_stack.stack)


def fetched_names(graph: tf.Graph, fetches: Any) -> list[str]:
    """Of the tensors and ops in a nest of anything that a session can fetch."""
    with graph.as_default():
        return [each.name for each in _FetchMapper.for_fetch(fetches).unique_fetches()]


def as_c_output(tensor: tf.Tensor) -> Any:
    return tensor._as_tf_output()


def c_operation_name(operation: Any) -> str:
    return pywrap_tf_session.TF_OperationName(operation)


def c_output_name(output: Any) -> str:
    return f"{c_operation_name(output.oper)}:{output.index}"


class Tracebacks:
    """Those of the ops in a graph and all that it calls. An op's own ends with its graph."""

    def __init__(
        self, graph: tf.Graph | None = None, functions: Sequence[AtomicFunction] = ()
    ) -> None:
        functions = descendants([*functions, *(graph._functions.values() if graph else ())])
        graphs = {f.name.decode(): f.graph for f in functions} | ({"": graph} if graph else {})
        builder = tf_stack.GraphDebugInfoBuilder()
        for name, each in graphs.items():
            for op in each.get_operations():
                if (traceback := op.traceback) is not None:  # an op from a file has none
                    builder.AccumulateStackTrace(name, op.name, traceback)
        self._info = builder.Build()

    def key_of(self, function: str, node: str) -> int | None:
        """The same for equal tracebacks. `function` is "" for the graph itself."""
        return self._info.name_to_trace_id.get(f"{node}@{function}")

    def frames(self, key: int) -> list[tuple[str, int, str]]:
        """Each one's file, line and function, outermost first."""
        info = self._info
        frames = (info.frames_by_id[number] for number in info.traces_by_id[key].frame_id)
        return [(info.files[frame.file_index], frame.line, frame.func) for frame in frames]


@functools.cache
def forward_types() -> dict[str, set[str]]:
    """For the name of each gradient function, the op types that it differentiates."""
    types = defaultdict(set)
    for op_type in ops._gradient_registry.list():
        types[getattr(ops._gradient_registry.lookup(op_type), "__name__", "")].add(op_type)
    return dict(types)
