"""Traces a Python function of numbers into a list of steps that can be compiled.

Each step rounds as the same operation would in an op of its own. No two are merged, so a formula
gives the same bits whether it is one kernel or several.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from nbtfdbg.kernels.byte_types import BYTE_FLOATS, BYTE_INTEGERS, code_of, value_of

Formula = Callable[..., Any]

BOOL, FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, (bool, np.float16, np.float32, np.float64))
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
NARROW_FLOATS = frozenset((FLOAT16, BFLOAT16, *BYTE_FLOATS))
# Types that are only stored, and those in which they are computed.
NARROW_TYPES = dict.fromkeys(NARROW_FLOATS, FLOAT32) | dict.fromkeys(BYTE_INTEGERS, np.dtype("i1"))


class Instruction(NamedTuple):
    """`operands` are numbers of earlier steps. `detail` is an input's number, bits or a name."""

    operation: str
    dtype: np.dtype
    operands: tuple[int, ...]
    detail: Any


class Trace(NamedTuple):
    steps: tuple[Instruction, ...]
    results: tuple[int, ...]


def _operator(operation: str, reflected: bool = False, dtype: Any = None) -> Callable[..., Any]:
    def method(*operands: Any) -> Expr:
        return widely(
            primitive, operation, *(operands[::-1] if reflected else operands), dtype=dtype
        )

    return method


class Expr:
    """One element, while a formula is traced. Python numbers beside it take its dtype."""

    __array_priority__ = 100

    def __init__(
        self, operation: str, dtype: DTypeLike, operands: tuple[Expr, ...] = (), detail: Any = None
    ) -> None:
        self.operation = operation
        self.dtype = np.dtype(dtype)
        self.operands = operands
        self.detail = detail

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __gt__ = _operator("<", dtype=BOOL), _operator(">", dtype=BOOL)
    __le__, __ge__ = _operator("<=", dtype=BOOL), _operator(">=", dtype=BOOL)
    __eq__, __ne__ = _operator("==", dtype=BOOL), _operator("!=", dtype=BOOL)
    __neg__, __abs__, __invert__ = _operator("neg"), _operator("abs"), _operator("not")

    def __floordiv__(self, other: Any) -> Expr:
        return widely(_floor_divide, self, other)

    def __mod__(self, other: Any) -> Expr:
        return widely(_floor_remainder, self, other)

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on an element. Use `where`.")

    def view(self, dtype: DTypeLike) -> Expr:
        """The same bits as another type of the same size."""
        return Expr("view", dtype, (self,))

    def astype(self, dtype: DTypeLike) -> Expr:
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if self.dtype in NARROW_TYPES:
            return _widen(self).astype(dtype)
        if dtype in NARROW_TYPES:
            return _narrow(self.astype(NARROW_TYPES[dtype]), dtype)
        if dtype == BOOL:
            return self != 0
        if self.dtype.kind == "f" and dtype.kind in "iu":
            return _to_integer(self, dtype)
        return Expr("convert", dtype, (self,))


def constant(value: Any, dtype: DTypeLike) -> Expr:
    with np.errstate(over="ignore"):
        stored = np.array(value, dtype)
    if stored.dtype.kind in "iu" and stored != value:
        raise TypeError(f"{value} is not an {stored.dtype}.")
    return Expr("constant", dtype, detail=stored.view(f"u{stored.itemsize}").item())


def alike(*values: Any) -> tuple[Expr, ...]:
    """The values as expressions of one dtype."""
    dtypes = {value.dtype for value in values if isinstance(value, Expr)}
    if len(dtypes) != 1:
        raise TypeError(f"Operands must have one dtype, not {dtypes}. Use astype or constant.")
    (dtype,) = dtypes
    return tuple(value if isinstance(value, Expr) else constant(value, dtype) for value in values)


def primitive(operation: str, *values: Any, dtype: Any = None, detail: Any = None) -> Expr:
    """A step that `formula_code` emits directly."""
    operands = alike(*values)
    return Expr(operation, operands[0].dtype if dtype is None else dtype, operands, detail)


def widely(function: Callable[..., Expr], *arguments: Any, **keywords: Any) -> Expr:
    """Calls `function`, in a wider type if the numbers are narrow, and rounds its result back."""
    names = [argument for argument in arguments if isinstance(argument, str)]
    values = alike(*arguments[len(names) :])
    if values[0].dtype not in NARROW_TYPES:
        return function(*names, *values, **keywords)
    result = function(*names, *map(_widen, values), **keywords)
    return result if result.dtype == BOOL else _narrow(result, values[0].dtype)


def where(condition: Expr, if_true: Any, if_false: Any) -> Expr:
    if_true, if_false = alike(if_true, if_false)
    return Expr("select", if_true.dtype, (condition, if_true, if_false))


def trunc_divide(x: Expr, y: Expr) -> Expr:
    """The integer quotient, rounded toward zero. The two cases that would trap do not."""
    if x.dtype.kind == "u":
        return primitive("div", x, where(y == 0, 1, y))
    return where(y == -1, -x, primitive("div", x, where((y == 0) | (y == -1), 1, y)))


def trunc_remainder(x: Expr, y: Expr) -> Expr:
    if x.dtype.kind == "f":
        return primitive("library", x, y, detail="fmod")
    return x - trunc_divide(x, y) * y


def _rounds_the_other_way(remainder: Expr, y: Expr) -> Expr:
    return (remainder != 0) & ((remainder < 0) ^ (y < 0))


def _floor_divide(x: Expr, y: Expr) -> Expr:
    if x.dtype.kind == "f":
        return primitive("llvm", x / y, detail="floor")
    return trunc_divide(x, y) - _rounds_the_other_way(trunc_remainder(x, y), y).astype(x.dtype)


def _floor_remainder(x: Expr, y: Expr) -> Expr:
    remainder = trunc_remainder(x, y)
    return where(_rounds_the_other_way(remainder, y), remainder + y, remainder)


def _to_integer(x: Expr, dtype: np.dtype) -> Expr:
    """What does not fit becomes the smallest integer, as it does in TensorFlow on x86."""
    via: Any = np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)
    smallest = int(np.iinfo(via).min)
    result = where(abs(x) < float(-smallest), Expr("convert", via, (x,)), smallest).astype(dtype)
    if dtype == np.uint64:
        return where((x >= 2.0**63) & (x < 2.0**64), Expr("convert", dtype, (x,)), result)
    return result


# Conversions of narrow types are done on the bits, so they need nothing of the processor.
_DROPPED_BITS = {FLOAT16: 13, BFLOAT16: 16}
_HALF_EXPONENT_SHIFT = (127 - 15) << 23
_HALF_INFINITY, _HALF_NAN, _HALF_SMALLEST_NORMAL = 0x7C00, 0x7E00, 0x0400
_BFLOAT_NAN = 0x7FC0


def _widen(x: Expr) -> Expr:
    if x.dtype in BYTE_FLOATS:
        return _widen_byte(x)
    if x.dtype in BYTE_INTEGERS:
        limits = ml_dtypes.iinfo(x.dtype)
        spare = 8 - limits.bits
        return ((x.view(np.int8 if limits.min else np.uint8) << spare) >> spare).view(np.int8)
    bits = x.view(np.uint16).astype(np.uint32)
    if x.dtype == BFLOAT16:
        return (bits << 16).view(FLOAT32)
    size = bits & 0x7FFF
    normal = (size << _DROPPED_BITS[FLOAT16]) + _HALF_EXPONENT_SHIFT
    normal = where(size >= _HALF_INFINITY, normal + _HALF_EXPONENT_SHIFT, normal)
    denormal = (size.view(np.int32).astype(FLOAT32) * 2.0**-24).view(np.uint32)
    sign = (bits ^ size) << 16
    return (where(size < _HALF_SMALLEST_NORMAL, denormal, normal) | sign).view(FLOAT32)


def _narrow(x: Expr, dtype: np.dtype) -> Expr:
    if dtype in BYTE_FLOATS:
        return _narrow_to_byte(x, dtype)
    if dtype in BYTE_INTEGERS:
        return (x & ((1 << ml_dtypes.iinfo(dtype).bits) - 1)).view(dtype)
    dropped = _DROPPED_BITS[dtype]
    if dtype == BFLOAT16:
        result = where(x != x, _BFLOAT_NAN, _rounded_to_even(x.view(np.uint32), dropped))
        return result.astype(np.uint16).view(dtype)
    size = abs(x)
    # The last place of a float32 near 0.5 is float16's smallest denormal, so adding rounds.
    denormal = (size + 0.5).view(np.uint32) & 0x7FF
    normal = _rounded_to_even(size.view(np.uint32) - _HALF_EXPONENT_SHIFT, dropped)
    result = where(size < 2.0**-14, denormal, where(size < 2.0**16, normal, _HALF_INFINITY))
    sign = (x.view(np.uint32) >> 16) & 0x8000
    return (where(x != x, _HALF_NAN, result) | sign).astype(np.uint16).view(dtype)


def _rounded_to_even(bits: Expr, dropped: int) -> Expr:
    return (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped


def _widen_byte(x: Expr) -> Expr:
    """These types differ in their NaN, Inf and -0, so `ml_dtypes` is asked what those codes are."""
    info = ml_dtypes.finfo(x.dtype)
    bits, sign_bit = x.view(np.uint8).astype(np.uint32), 1 << (info.bits - 1)
    size, largest = bits & (sign_bit - 1), code_of(float(info.max), x.dtype)
    normal = ((size << (23 - info.nmant)) + ((126 + info.minexp) << 23)).view(FLOAT32)
    denormal = size.view(np.int32).astype(FLOAT32) * float(info.smallest_subnormal)
    value = where(size < (1 << info.nmant), denormal, normal)
    for code in range(largest + 1, sign_bit):
        value = where(size == code, value_of(code, x.dtype), value)
    return where(bits == sign_bit, value_of(sign_bit, x.dtype), where(bits > size, -value, value))


def _narrow_to_byte(x: Expr, dtype: np.dtype) -> Expr:
    info, size, is_negative = ml_dtypes.finfo(dtype), abs(x), x.view(np.int32) < 0

    def signed(value: float) -> Expr:
        positive = constant(code_of(value, dtype), np.uint32)
        return where(is_negative, code_of(-value, dtype), positive)

    # The last place of this float32 is the type's smallest denormal, so adding rounds.
    denormal = (size + float(info.smallest_subnormal) * 2**23).view(np.uint32) & 0xFF
    normal = _rounded_to_even(size.view(np.uint32) - ((126 + info.minexp) << 23), 23 - info.nmant)
    code = where(size < float(info.smallest_normal), denormal, normal)
    result = where(is_negative, code | (1 << (info.bits - 1)), code)
    result = where(code > code_of(float(info.max), dtype), signed(math.inf), result)
    result = where(x != x, signed(math.nan), where(code == 0, signed(0.0), result))
    return result.astype(np.uint8).view(dtype)


@functools.lru_cache(maxsize=4096)
def trace(formula: Formula, dtypes: tuple[np.dtype, ...]) -> tuple[Trace, bool]:
    """The steps of `formula`, each once, and whether it gives a tuple."""
    returned = formula(*(Expr("input", dtype, detail=i) for i, dtype in enumerate(dtypes)))
    results = returned if isinstance(returned, tuple) else (returned,)
    steps: dict[Instruction, int] = {}
    numbers: dict[int, int] = {}
    pending = list(results)
    while pending:
        expr = pending[-1]
        waiting = [operand for operand in expr.operands if id(operand) not in numbers]
        pending += waiting
        if not waiting:
            operands = tuple(numbers[id(operand)] for operand in expr.operands)
            step = Instruction(expr.operation, expr.dtype, operands, expr.detail)
            numbers[id(pending.pop())] = steps.setdefault(step, len(steps))
    traced = Trace(tuple(steps), tuple(numbers[id(result)] for result in results))
    return traced, isinstance(returned, tuple)
