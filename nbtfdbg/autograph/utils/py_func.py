"""Calling a Python function on a mixture of tensors and plain values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.dtypes import DType
from nbtfdbg.graph.operation import Operand
from nbtfdbg.graph.values import as_constant
from nbtfdbg.ops.builder.build import apply_op, graph_of
from nbtfdbg.ops.control.callbacks import token_for


class MatchDType(NamedTuple):
    """Stands for the dtype of a positional argument."""

    arg_number: int


class _EagerArray(np.ndarray):
    """An array that code written for eager tensors can use."""

    def numpy(self) -> Any:
        return self.view(np.ndarray)[()]

    def __getitem__(self, key: Any) -> Any:
        return _eager(super().__getitem__(key), self.dtype)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))

    def __str__(self) -> str:
        return str(self.view(np.ndarray))


def _eager(value: Any, dtype: np.dtype) -> _EagerArray:
    return np.asarray(value, dtype).view(_EagerArray)


def wrap_py_func(
    f: Callable[..., Any],
    return_dtypes: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    use_dummy_return: bool = False,
) -> Any:
    """An op that calls `f(*args, **kwargs)`, with each tensor among them replaced by its value.

    Gives a tensor for one dtype, a list for a list of them, and the op for none. With
    `use_dummy_return` the result of `f` is dropped, and the tensor is an int32 1.
    """
    if use_dummy_return and return_dtypes:
        raise ValueError("With use_dummy_return there are no results, so give no return_dtypes.")
    if return_dtypes is None and not use_dummy_return:
        raise TypeError("Give return_dtypes, or use_dummy_return=True if f has no result.")
    is_list = isinstance(return_dtypes, list | tuple) and not isinstance(return_dtypes, MatchDType)
    if use_dummy_return:
        is_list, return_dtypes = False, dtypes.int32
    types = [_dtype(each, args) for each in (return_dtypes if is_list else [return_dtypes])]
    arguments: dict[Any, Any] = {**dict(enumerate(args)), **(kwargs or {})}
    tensors = {key: value for key, value in arguments.items() if isinstance(value, Operand)}
    numpy_types = {key: tensor.dtype.numpy for key, tensor in tensors.items()}  # type: ignore[attr-defined]
    count = len(args)

    @functools.wraps(f)
    def call(*values: Any) -> list[Any]:
        given = arguments | {k: _eager(v, numpy_types[k]) for k, v in zip(tensors, values)}
        returned = f(*[given.pop(position) for position in range(count)], **given)
        return _results(1 if use_dummy_return else returned, types)

    inputs = list(tensors.values())
    op = apply_op("EagerPyFunc", inputs, token=token_for(call, graph_of(inputs)), Tout=types)
    return (list(op.outputs) or op) if is_list else op.outputs[0]


def _dtype(declared: Any, args: Sequence[Any]) -> DType:
    if not isinstance(declared, MatchDType):
        return dtypes.as_dtype(declared)
    if not -len(args) <= declared.arg_number < len(args):
        raise IndexError(f"{declared} is out of range: there are {len(args)} arguments.")
    matched: Any = args[declared.arg_number]
    if not isinstance(matched, Operand):
        raise ValueError(f"{declared} points at {matched!r:.60}, which is not a tensor.")
    return matched.dtype.base_dtype  # type: ignore[attr-defined]


def _results(returned: Any, types: Sequence[DType]) -> list[Any]:
    """Plain values take the declared dtypes. What stands for a tensor has its own."""
    if not isinstance(returned, list | tuple):
        returned = [] if returned is None or not types else [returned]
    elif len(types) == 1 and len(returned) != 1:
        returned = [returned]
    if len(returned) != len(types):
        return list(returned)  # which the op refuses
    return [
        value.view(np.ndarray) if isinstance(value, _EagerArray) else as_constant(value, dtype)
        for value, dtype in zip(returned, types)
    ]
