"""The private parts of TensorFlow that the bridge uses, as they are in version 2.22."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.client.session import BaseSession, _FetchMapper
from tensorflow.python.eager import context, execute, record
from tensorflow.python.eager.context import Context
from tensorflow.python.eager.polymorphic_function.atomic_function import AtomicFunction
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function
from tensorflow.python.framework import op_callbacks, op_def_registry, ops
from tensorflow.python.framework.stack import default_session
from tensorflow.python.ops.resource_variable_ops import ResourceVariable, get_eager_safe_handle_data
from tensorflow.python.training.monitored_session import _HookedSession as HookedSession
from tensorflow.python.training.monitored_session import _MonitoredSession
from tensorflow.python.training.monitored_session import _WrappedSession as WrappedSession
from tensorflow.python.training.saver import Saver

from nbtfdbg.bridge.activation import this_thread

__all__ = [
    "BaseSession",
    "ConcreteFunction",
    "Context",
    "Function",
    "HookedSession",
    "ResourceVariable",
    "Saver",
    "WrappedSession",
    "default_session",
    "op_callbacks",
    "op_def_registry",
]

# A function that TensorFlow makes to initialise the variables which a `tf.function` created.
INITIALIZER_NAME = "initialize_variables"
# Under this key a monitored session keeps the program's fetches apart from those of its hooks.
CALLER_KEY = "caller"
# The frame from which a gradient tape calls the gradient function of each op.
TAPE_FRAME = "_gradient_function"


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    was_ours, this_thread.is_ours = this_thread.is_ours, True
    try:
        yield
    finally:
        this_thread.is_ours = was_ours


@contextlib.contextmanager
def our_own_work() -> Iterator[None]:
    """Runs ops eagerly, seen by no recording and no gradient tape, in any mode of the program."""
    with unrecorded(), context.eager_mode(), record.stop_recording():
        yield


def op_callback_remover(callback: Any) -> Callable[[], None]:
    """Callbacks belong to a thread, and the recording may end on another."""
    callbacks = context.context().op_callbacks
    thread = threading.current_thread()

    def remove() -> None:
        if threading.current_thread() is thread:
            op_callbacks.remove_op_callback(callback)
        else:
            callbacks.remove(callback)

    return remove


def variable_dtype(handle: Any) -> int | None:
    """The wire number of a variable's dtype. None for another resource, such as an iterator."""
    data = get_eager_safe_handle_data(handle)
    if data is None or not data.shape_and_type:
        return None
    dtype = data.shape_and_type[0].dtype
    with our_own_work():
        is_variable = execute_op("VarIsInitializedOp", 1, [handle], {})[0]
        return dtype if is_variable else None


def is_compiled(function_def: Any) -> bool:
    return "_XlaMustCompile" in function_def.attr and function_def.attr["_XlaMustCompile"].b


def always_runs(op: Any) -> bool:
    """Whether an op of a session's graph is outside every `cond` and loop."""
    return op._get_control_flow_context() is None


def raw_session(session: Any) -> Any:
    is_open_wrapper = isinstance(session, _MonitoredSession) and session._tf_sess() is not None
    return session._tf_sess() if is_open_wrapper else session


def is_in_graph_block() -> bool:
    return bool(ops._default_graph_stack.stack)


def fetched_names(graph: Any, fetches: Any) -> list[str]:
    """Of the tensors and ops in a nest of anything that a session can fetch."""
    with graph.as_default():
        return [each.name for each in _FetchMapper.for_fetch(fetches).unique_fetches()]


def as_c_output(tensor: Any) -> Any:
    return tensor._as_tf_output()


def c_operation_name(operation: Any) -> str:
    return pywrap_tf_session.TF_OperationName(operation)


def c_output_name(output: Any) -> str:
    return f"{c_operation_name(output.oper)}:{output.index}"


def execute_op(op_type: str, outputs: int, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
    flat_attrs = tuple(item for pair in attrs.items() for item in pair)
    return execute.quick_execute(op_type, outputs, [*inputs], flat_attrs, context.context())


def view_of(tensor: Any) -> np.ndarray:
    """An eager tensor's numbers, with no copy where they are in the host's memory."""
    return np.asarray(tensor._numpy())


def call_flat(function: Any, arguments: Sequence[Any]) -> None:
    """Runs a concrete function. `arguments` include its captures, so they can be replaced."""
    function._inference_function.call_flat(*arguments)


def register_function(function_def: Any) -> None:
    if not context.context().has_function(function_def.signature.name):
        context.context().add_function_def(function_def)


def function_graphs(graph: Any) -> dict[str, Any]:
    """The graph of each function that `graph` can reach, by name."""
    pending = list(graph._functions.values())
    graphs = {}
    for function in pending:
        if isinstance(function, AtomicFunction) and (name := function.name.decode()) not in graphs:
            graphs[name] = function.graph
            pending += function.children
    return graphs


@functools.cache
def forward_types() -> dict[str, set[str]]:
    """For the name of each gradient function, the op types that it differentiates."""
    types = defaultdict(set)
    for op_type in ops._gradient_registry.list():
        types[getattr(ops._gradient_registry.lookup(op_type), "__name__", "")].add(op_type)
    return dict(types)
