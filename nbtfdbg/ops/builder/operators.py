"""Python's operators on tensors, and the functions that they share with `nbtfdbg.tf`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from nbtfdbg.graph import dtypes, slots
from nbtfdbg.graph.operation import Operand, Tensor
from nbtfdbg.ops.builder.build import apply, cast, convert, name_scope


@contextlib.contextmanager
def operands(x: Any, y: Any, name: str) -> Iterator[tuple[Tensor, Tensor, str]]:
    """Both values as tensors, and the scope that names their op. A constant follows its partner."""
    with name_scope(name, None, [x, y]) as scope:
        if isinstance(y, Operand) and not isinstance(x, Operand):
            y = convert(y)
        else:
            x = convert(x, name="x")
        dtype = (x if isinstance(x, Tensor) else y).dtype
        x, y = (
            convert(value, None if isinstance(value, Operand) else dtype, label)
            for value, label in ((x, "x"), (y, "y"))
        )
        if x.dtype.base_dtype is not y.dtype.base_dtype:
            raise TypeError(
                f"{x.name} is {x.dtype.base_dtype.name} and {y.name} is {y.dtype.base_dtype.name}, "
                f"but {name.rstrip('/')} needs one type. Use tf.cast."
            )
        yield x, y, scope


def add(x: Any, y: Any, name: str) -> Tensor:
    with operands(x, y, name) as (x, y, scope):
        return apply("Add" if x.dtype.base_dtype is dtypes.string else "AddV2", x, y, name=scope)


def truediv(x: Any, y: Any, name: str) -> Tensor:
    """Integers are divided as floats that are wide enough to hold them."""
    with operands(x, y, name) as (x, y, scope):
        if x.dtype.is_integer:
            dtype = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
            x, y = cast(x, dtype), cast(y, dtype)
        return apply("RealDiv", x, y, name=scope)


def logical_xor(x: Any, y: Any, name: str) -> Tensor:
    with operands(x, y, name) as (x, y, scope):
        either, both = apply("LogicalOr", x, y), apply("LogicalAnd", x, y)
        return apply("LogicalAnd", either, apply("LogicalNot", both), name=scope)


def _binary(op_type: str, x: Any, y: Any, name: str) -> Tensor:
    with operands(x, y, name) as (x, y, scope):
        return apply(op_type, x, y, name=scope)


def _bitwise(x: Any, y: Any, name: str) -> Tensor:
    with operands(x, y, name) as (x, y, scope):
        if x.dtype.is_bool and name == "xor":
            return logical_xor(x, y, scope)
        family = "Logical" if x.dtype.is_bool else "Bitwise"
        return apply(family + name.title(), x, y, name=scope)


def absolute(x: Any, name: str | None = None) -> Tensor:
    """The magnitude of `x`, which is real even if `x` is complex."""
    with name_scope(name, "Abs", [x]) as scope:
        x = convert(x, name="x")
        if x.dtype.is_complex:
            return apply("ComplexAbs", x, Tout=x.dtype.real_dtype, name=scope)
        return apply("Abs", x, name=scope)


def _invert(x: Any) -> Tensor:
    return apply("LogicalNot" if x.dtype.is_bool else "Invert", x)


def _matmul(x: Any, y: Any) -> Tensor:
    with operands(x, y, "matmul") as (x, y, scope):
        return apply("MatMul" if x.rank == y.rank == 2 else "BatchMatMulV2", x, y, name=scope)


slots.operators.update(
    {name: functools.partial(_bitwise, name=name) for name in ("and", "or", "xor")},
    add=functools.partial(add, name="add"),
    sub=functools.partial(_binary, "Sub", name="sub"),
    mul=functools.partial(_binary, "Mul", name="mul"),
    truediv=functools.partial(truediv, name="truediv"),
    floordiv=functools.partial(_binary, "FloorDiv", name="floordiv"),
    mod=functools.partial(_binary, "FloorMod", name="mod"),
    pow=functools.partial(_binary, "Pow", name="pow"),
    matmul=_matmul,
    lt=functools.partial(apply, "Less"),
    le=functools.partial(apply, "LessEqual"),
    gt=functools.partial(apply, "Greater"),
    ge=functools.partial(apply, "GreaterEqual"),
    neg=functools.partial(apply, "Neg"),
    abs=absolute,
    invert=_invert,
)
