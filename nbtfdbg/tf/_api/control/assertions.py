"""`tf.Assert` and the `assert_*` family. What is known to fail raises while the graph is built."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import ml_dtypes
import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.errors import InvalidArgumentError
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.ops.builder.build import apply, constant_value, convert, name_scope
from nbtfdbg.ops.builder.operators import operands
from nbtfdbg.tf._api.framework import no_op

__all__ = [
    "Assert",
    "assert_equal",
    "assert_greater",
    "assert_greater_equal",
    "assert_integer",
    "assert_less",
    "assert_less_equal",
    "assert_near",
    "assert_negative",
    "assert_non_negative",
    "assert_non_positive",
    "assert_none_equal",
    "assert_positive",
    "assert_rank",
    "assert_rank_at_least",
    "assert_rank_in",
    "assert_same_float_dtype",
    "assert_scalar",
    "assert_type",
]

_COMPARISONS = {
    "==": ("Equal", operator.eq),
    "!=": ("NotEqual", operator.ne),
    "<": ("Less", operator.lt),
    "<=": ("LessEqual", operator.le),
    ">": ("Greater", operator.gt),
    ">=": ("GreaterEqual", operator.ge),
}


def Assert(
    condition: Any, data: Iterable[Any], summarize: int | None = None, name: str | None = None
) -> Operation:
    """An op that stops the run, showing `data`, unless `condition` is true."""
    data = list(data)
    with name_scope(name, "Assert", [condition, data]):
        return apply("Assert", condition, data, summarize=summarize)


def _assert_all(
    holds: Tensor, claim: str, shown: list[Tensor], data: Any, summarize: Any, message: Any
) -> Operation:
    if data is None:
        data = [] if message is None else [message]
        data.append(f"{claim} does not hold everywhere, with")
        data += [part for tensor in shown for part in (f"{tensor.name} =", tensor)]
    axes = apply("Range", 0, apply("Rank", holds), 1)
    return Assert(apply("All", holds, axes), data, summarize)


def _with_message(message: Any, text: str) -> str:
    return f"{message} {text}" if isinstance(message, str) else text


def _comparison(default_name: str, symbol: str) -> Callable[..., Operation]:
    op_type, compare = _COMPARISONS[symbol]

    def check(
        x: Any,
        y: Any,
        data: Any = None,
        summarize: int | None = None,
        message: Any = None,
        name: str | None = None,
    ) -> Operation:
        with operands(x, y, name or default_name) as (x, y, _):
            holds, claim = apply(op_type, x, y), f"{x.name} {symbol} {y.name}"
            left, right = constant_value(x), constant_value(y)
            if left is not None and right is not None and not np.all(compare(left, right)):
                text = f"{claim} can never hold: they are {left} and {right}."
                raise InvalidArgumentError(None, None, _with_message(message, text))
            return _assert_all(holds, claim, [x, y], data, summarize, message)

    check.__name__ = check.__qualname__ = default_name
    return check


def _sign_check(default_name: str, symbol: str) -> Callable[..., Operation]:
    compare = _comparison(default_name, symbol)

    def check(
        x: Any,
        data: Any = None,
        summarize: int | None = None,
        message: Any = None,
        name: str | None = None,
    ) -> Operation:
        return compare(x, 0, data, summarize, message, name)

    check.__name__ = check.__qualname__ = default_name
    return check


assert_equal = _comparison("assert_equal", "==")
assert_none_equal = _comparison("assert_none_equal", "!=")
assert_less = _comparison("assert_less", "<")
assert_less_equal = _comparison("assert_less_equal", "<=")
assert_greater = _comparison("assert_greater", ">")
assert_greater_equal = _comparison("assert_greater_equal", ">=")
assert_positive = _sign_check("assert_positive", ">")
assert_non_negative = _sign_check("assert_non_negative", ">=")
assert_negative = _sign_check("assert_negative", "<")
assert_non_positive = _sign_check("assert_non_positive", "<=")


def assert_near(
    x: Any,
    y: Any,
    rtol: Any = None,
    atol: Any = None,
    data: Any = None,
    summarize: int | None = None,
    message: Any = None,
    name: str | None = None,
) -> Operation:
    """Both tolerances default to ten times the dtype's precision."""
    with operands(x, y, name or "assert_near") as (x, y, _):
        default = 10 * float(ml_dtypes.finfo(x.dtype.numpy).eps)
        rtol, atol = (default if given is None else given for given in (rtol, atol))
        distance, allowed = abs(x - y), atol + rtol * abs(y)
        claim = f"{x.name} being near {y.name}"
        shown = [x, y, distance, allowed]
        return _assert_all(distance < allowed, claim, shown, data, summarize, message)


def _assert_rank(
    x: Any, ranks: Any, symbol: str, data: Any, summarize: Any, message: Any, name: str
) -> Operation:
    """The rank of `x` must compare as `symbol` says with at least one of `ranks`."""
    op_type, compare = _COMPARISONS[symbol]
    with name_scope(name, None, [x, ranks]):
        x, ranks = convert(x, name="x"), convert(ranks, dtypes.int32, "ranks")
        known = constant_value(ranks)
        if x.rank is not None and known is not None:
            if np.any(compare(x.rank, known)):
                return no_op("static_checks_determined_all_ok")
            wanted = " or ".join(map(str, known.tolist()))
            text = f"{x.name} must have rank {symbol} {wanted}, but its shape is {x.shape}."
            raise ValueError(_with_message(message, text))
        if data is None:
            claim = f"{x.name} must have rank {symbol}"
            data = [*([] if message is None else [message]), claim, ranks]
            data += ["but its shape is", apply("Shape", x)]
        return Assert(apply("Any", apply(op_type, apply("Rank", x), ranks), [0]), data, summarize)


def assert_rank(
    x: Any,
    rank: Any,
    data: Any = None,
    summarize: int | None = None,
    message: Any = None,
    name: str | None = None,
) -> Operation:
    return _assert_rank(x, [rank], "==", data, summarize, message, name or "assert_rank")


def assert_rank_at_least(
    x: Any,
    rank: Any,
    data: Any = None,
    summarize: int | None = None,
    message: Any = None,
    name: str | None = None,
) -> Operation:
    return _assert_rank(x, [rank], ">=", data, summarize, message, name or "assert_rank_at_least")


def assert_rank_in(
    x: Any,
    ranks: Iterable[Any],
    data: Any = None,
    summarize: int | None = None,
    message: Any = None,
    name: str | None = None,
) -> Operation:
    return _assert_rank(x, list(ranks), "==", data, summarize, message, name or "assert_rank_in")


def assert_scalar(tensor: Any, name: str | None = None, message: Any = None) -> Tensor:
    tensor = convert(tensor, name=name)
    if tensor.rank != 0:
        text = f"{tensor.name} must be a scalar, but its shape is {tensor.shape}."
        raise ValueError(_with_message(message, text))
    return tensor


def assert_type(
    tensor: Any, tf_type: Any, message: Any = None, name: str | None = None
) -> Operation:
    tensor, wanted = convert(tensor), dtypes.as_dtype(tf_type)
    if tensor.dtype.base_dtype is not wanted:
        text = f"{tensor.name} must be {wanted.name}, but is {tensor.dtype.name}."
        raise TypeError(_with_message(message, text))
    return no_op(name or "assert_type")


def assert_integer(x: Any, message: Any = None, name: str | None = None) -> Operation:
    x = convert(x)
    if not x.dtype.is_integer:
        text = f"{x.name} must hold integers, but is {x.dtype.name}."
        raise TypeError(_with_message(message, text))
    return no_op(name or "assert_integer")


def assert_same_float_dtype(tensors: Iterable[Any] | None = None, dtype: Any = None) -> Any:
    found = {tensor.dtype.base_dtype for tensor in tensors or () if tensor is not None}
    found |= set() if dtype is None else {dtypes.as_dtype(dtype)}
    if len(found) > 1 or not all(each.is_floating for each in found):
        raise ValueError(f"Expected one floating type, but got {sorted(t.name for t in found)}.")
    return found.pop() if found else dtypes.float32
