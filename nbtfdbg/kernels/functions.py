"""Mathematical functions for formulas.

The C library's are scalar and several times slower than NumPy's, so those that training steps
lean on are written out for float32, to within a few units in the last place.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbtfdbg.kernels import formula
from nbtfdbg.kernels.formula import FLOAT32, Expr, constant, primitive, widely

Function = Callable[..., Expr]

where = formula.where


def _in_float32_at_least(function: Function) -> Function:
    return functools.wraps(function)(functools.partial(widely, function))


def _instruction(name: str) -> Function:
    return functools.partial(widely, primitive, "llvm", detail=name)


def _library(name: str, for_float32: Function | None = None) -> Function:
    def function(*operands: Expr) -> Expr:
        if for_float32 and operands[0].dtype == FLOAT32:
            return for_float32(*operands)
        return primitive("library", *operands, detail=name)

    return _in_float32_at_least(function)


floor, ceil, rint, trunc = map(_instruction, ("floor", "ceil", "rint", "trunc"))
sqrt, copysign, multiply_add = map(_instruction, ("sqrt", "copysign", "fmuladd"))
sin, cos, tan, asin, acos, atan = map(_library, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, asinh, acosh, atanh = map(_library, ("sinh", "cosh", "asinh", "acosh", "atanh"))
atan2, erfc, lgamma = map(_library, ("atan2", "erfc", "lgamma"))
trunc_divide = _in_float32_at_least(formula.trunc_divide)
remainder = _in_float32_at_least(formula.trunc_remainder)


def isnan(x: Expr) -> Expr:
    return x != x


def isinf(x: Expr) -> Expr:
    return abs(x) == math.inf


def isfinite(x: Expr) -> Expr:
    return abs(x) < math.inf


def maximum(x: Any, y: Any) -> Expr:
    """The larger, or NaN if either is."""
    x, y = formula.alike(x, y)
    return where((x > y) | isnan(x), x, y)


def minimum(x: Any, y: Any) -> Expr:
    """The smaller, or NaN if either is."""
    x, y = formula.alike(x, y)
    return where((x < y) | isnan(x), x, y)


def power(x: Any, y: Any) -> Expr:
    """x to the y. An integer exponent must not be negative."""
    x, y = formula.alike(x, y)
    if x.dtype.kind not in "iu":
        return _library("pow")(x, y)
    result = constant(1, x.dtype)
    for _ in range(8 * x.dtype.itemsize):
        result, x, y = where((y & 1) == 1, result * x, result), x * x, y >> 1
    return result


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Coefficients come lowest power first."""
    total = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def _clamped(x: Expr, low: float, high: float) -> Expr:
    x = where(x > high, high, x)  # in this form NaN passes, and each is one instruction
    return where(x < low, low, x)


_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_ROUNDER = 1.5 * 2**_MANTISSA_BITS  # adding it leaves the nearest integer in the low bits
_LN2_HIGH = round(math.log(2) * 2**12) / 2**12  # short, so that its multiples are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_EXP_SERIES = [1 / math.factorial(k) for k in range(8)]


def _split_by_ln2(x: Expr) -> tuple[Expr, Expr]:
    """The integer n and the small r with x = n ln 2 + r."""
    rounded = multiply_add(x, 1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    r = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, x))
    return rounded.view(np.int32) - constant(_ROUNDER, FLOAT32).view(np.int32), r


def _two_to_the(n: Expr) -> Expr:
    return ((n + _EXPONENT_BIAS) << _MANTISSA_BITS).view(FLOAT32)


def _exp(x: Expr) -> Expr:
    n, r = _split_by_ln2(_clamped(x, -90.0, 90.0))
    half = n >> 1  # 2^n itself is out of range just before the result is
    return polynomial(r, _EXP_SERIES) * _two_to_the(half) * _two_to_the(n - half)


def _moderate_expm1(x: Expr) -> Expr:
    n, r = _split_by_ln2(x)
    scale = _two_to_the(n)
    return multiply_add(multiply_add(r * r, polynomial(r, _EXP_SERIES[2:]), r), scale, scale - 1)


def _expm1(x: Expr) -> Expr:
    return where(x > 20, _exp(x), _moderate_expm1(_clamped(x, -20.0, 20.0)))


# From here on TensorFlow's tanh is exactly 1, though the true value is four last places less.
# A NaN that comes of saturation should come here too.
_TANH_SATURATES = 7.9988117


def _tanh(x: Expr) -> Expr:
    grown = _moderate_expm1(2 * where(abs(x) >= _TANH_SATURATES, 10, abs(x)))
    return copysign(grown / (grown + 2), x)


def _log(x: Expr) -> Expr:
    # x = 2^n (1 + f) with 1 + f between sqrt(1/2) and sqrt(2); log(1 + f) = 2 atanh(f / (2 + f)).
    bits = x.view(np.int32)
    exponent = (bits - constant(math.sqrt(0.5), FLOAT32).view(np.int32)) >> _MANTISSA_BITS
    f = (bits - (exponent << _MANTISSA_BITS)).view(FLOAT32) - 1
    s = f / (2 + f)
    rest = s * s * polynomial(s * s, [2 / 3, 2 / 5, 2 / 7, 2 / 9])
    n = exponent.astype(FLOAT32)
    result = multiply_add(n, _LN2_HIGH, f - multiply_add(s, f - rest, n * -_LN2_LOW))
    outside = where(x == 0, -math.inf, constant(math.nan, FLOAT32))
    return where(x > 0, where(x == math.inf, x, result), outside)


def _log1p(x: Expr) -> Expr:
    rounded = 1 + x  # the quotient below undoes this rounding
    return where((rounded == 1) | (x == math.inf), x, _log(rounded) * (x / (rounded - 1)))


_ERF_SERIES = [
    2 / math.sqrt(math.pi) * (-1) ** k / math.factorial(k) / (2 * k + 1) for k in range(10)
]
# A least-squares fit of log(erfc(x)) on [1, 4], weighted by erfc(x).
_LOG_ERFC = [
    -0.000754489471,
    -1.12537717,
    -0.641046706,
    -0.100535508,
    0.0205833368,
    -0.00262827116,
    0.000153279996,
]


def _erf(x: Expr) -> Expr:
    far = 1 - _exp(polynomial(_clamped(abs(x), 1.0, 4.0), _LOG_ERFC))
    return where(abs(x) < 1, x * polynomial(x * x, _ERF_SERIES), copysign(far, x))


exp, expm1, tanh = _library("exp", _exp), _library("expm1", _expm1), _library("tanh", _tanh)
log, log1p, erf = _library("log", _log), _library("log1p", _log1p), _library("erf", _erf)


@_in_float32_at_least
def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + exp(-x))
