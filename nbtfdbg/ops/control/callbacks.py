"""`PyFunc`: an op whose kernel is the user's own Python function."""

from __future__ import annotations

import secrets
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, errors
from nbtfdbg.graph.faults import Explanation, Fault, format_number, format_position
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.state import RunContext
from nbtfdbg.graph.values import as_strings

_ERROR_CLASSES: dict[type[Exception], type[errors.OpError]] = {
    ValueError: errors.InvalidArgumentError,
    TypeError: errors.InvalidArgumentError,
    StopIteration: errors.OutOfRangeError,
    MemoryError: errors.ResourceExhaustedError,
    NotImplementedError: errors.UnimplementedError,
}


@dataclass(eq=False)
class _Callback:
    function: Callable[..., Any]

    @property
    def label(self) -> str:
        return f"the Python function {getattr(self.function, '__name__', 'given to py_func')}"


_callbacks: weakref.WeakValueDictionary[str, _Callback] = weakref.WeakValueDictionary()


def token_for(function: Callable[..., Any], graph: Graph) -> str:
    """The name by which a node calls `function`, for as long as `graph` lives.

    It is random so that a graph from another process never finds an unrelated function.
    """
    token = f"pyfunc_{secrets.token_hex(8)}"
    _callbacks[token] = callback = _Callback(function)
    graph.add_to_collection(_Callback, callback)
    return token


@register
class PyFunc(OpDef):
    signature = "input: Tin... -> output: Tout..."
    stateful = True

    def execute(self, op: Operation, context: RunContext, *inputs: np.ndarray) -> list[Any]:
        # Buffers are reused, and the function may keep or change what it is given.
        arguments = [value.copy() if value.ndim else value[()] for value in inputs]
        return context.call_outside(op, lambda: _call(op, arguments))

    def explain(self, fault: Fault) -> Explanation:
        callback = _callbacks.get(fault.op.attrs["token"])
        label = callback.label if callback else "its Python function"
        return Explanation(
            f"{label} returned {format_number(fault.value)}"
            + (f" at {format_position(fault.position)}" if fault.position else ""),
            Fix("inside_python_function"),
        )


# A function that is said to have no state may print or count all the same, so it is never folded.
register(PyFunc().variant("PyFuncStateless"))
register(PyFunc().variant("EagerPyFunc", defaults={"is_async": False}))


def _call(op: Operation, arguments: Sequence[Any]) -> list[np.ndarray]:
    callback = _callbacks.get(op.attrs["token"])
    if callback is None:
        message = f"{op.name} calls a Python function, which a saved graph does not contain."
        fix = Fix("missing_python_function")
        raise errors.UnknownError(None, op, message, fix=fix)
    try:
        returned = callback.function(*arguments)
    except Exception as error:
        message = f"In {callback.label}: {type(error).__name__}: {error}"
        raise _error_class(error)(None, op, message) from error
    if not isinstance(returned, list | tuple):
        returned = [] if returned is None else [returned]
    if len(returned) != len(op.outputs):
        message = (
            f"Tout lists {len(op.outputs)} results, but {callback.label} gave {len(returned)}."
        )
        fix = Fix("python_result_count")
        raise errors.InvalidArgumentError(None, op, message, fix=fix)
    return [_as_output(op, index, value, callback) for index, value in enumerate(returned)]


def _error_class(error: Exception) -> type[errors.OpError]:
    if isinstance(error, errors.OpError):
        return type(error)
    found = (ours for theirs, ours in _ERROR_CLASSES.items() if isinstance(error, theirs))
    return next(found, errors.UnknownError)


def _as_output(op: Operation, index: int, value: Any, callback: _Callback) -> np.ndarray:
    """A copy of one result, which must have exactly the declared dtype."""
    dtype = op.outputs[index].dtype
    try:
        array = as_strings(value) if dtype is dtypes.string else np.array(value, order="C")
        if array.dtype == dtype.numpy:
            return array
        found = str(array.dtype)
    except (TypeError, ValueError):
        found = f"{value!r:.60}"
    message = f"Result {index} of {callback.label} is {found}, but Tout says {dtype.name}."
    convert = "strings" if dtype is dtypes.string else f"np.asarray(result, np.{dtype.name})"
    raise errors.InvalidArgumentError(
        None, op, message, fix=Fix("python_result_type", wanted=convert)
    )
