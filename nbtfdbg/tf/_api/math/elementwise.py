"""Arithmetic, comparisons, casts, and the functions that apply to each element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder import build, operators
from nbtfdbg.ops.builder.build import apply, convert, name_scope
from nbtfdbg.ops.builder.operators import operands
from nbtfdbg.ops.builder.slices import IndexedSlices
from nbtfdbg.ops.builder.sparse_tensors import SparseTensor

__all__ = [
    "abs", "accumulate_n", "acos", "acosh", "add", "add_n", "asin", "asinh", "atan", "atan2",
    "atanh", "cast", "ceil", "cos", "cosh", "digamma", "div", "div_no_nan", "divide", "equal",
    "erf", "erfc", "exp", "expm1", "floor", "floor_div", "floordiv", "floormod", "greater",
    "greater_equal", "is_finite", "is_inf", "is_nan", "lbeta", "less", "less_equal", "lgamma",
    "log", "log1p", "log_sigmoid", "logical_and", "logical_not", "logical_or", "logical_xor",
    "maximum", "minimum", "mod", "multiply", "negative", "not_equal", "pow", "realdiv",
    "reciprocal", "rint", "round", "rsqrt", "saturate_cast", "scalar_mul", "sigmoid", "sign", "sin",
    "sinh", "sqrt", "square", "squared_difference", "subtract", "tan", "tanh", "to_bfloat16",
    "to_double", "to_float", "to_int32", "to_int64", "truediv", "truncatediv", "truncatemod",
]  # fmt: skip


def name_generated_functions(namespace: dict[str, Any]) -> None:
    """Names each function that a factory made after its variable, for `help` and for errors."""
    for name, value in namespace.items():
        if "<locals>" in getattr(value, "__qualname__", ""):
            value.__name__ = value.__qualname__ = name


def _unary(op_type: str, summary: str) -> Callable[..., Tensor]:
    """The function that adds one op with one input."""

    def function(x: Any, name: str | None = None) -> Tensor:
        return apply(op_type, x, name=name)

    function.__doc__ = summary
    return function


def _binary(op_type: str, summary: str, default_name: str | None = None) -> Callable[..., Tensor]:
    """The function that adds one op with two inputs, which broadcast."""

    def function(x: Any, y: Any, name: str | None = None) -> Tensor:
        return apply(op_type, x, y, name=name or default_name)

    function.__doc__ = summary
    return function


abs = operators.absolute
negative = _unary("Neg", "`-x`.")
sign = _unary("Sign", "-1, 0 or 1, by the sign of `x`.")
reciprocal = _unary("Reciprocal", "`1 / x`.")
floor = _unary("Floor", "The nearest whole number that is not above `x`.")
ceil = _unary("Ceil", "The nearest whole number that is not below `x`.")
rint = _unary("Rint", "The nearest whole number; halves go to the even one.")
square = _unary("Square", "`x * x`.")
sqrt = _unary("Sqrt", "The square root. Its gradient is infinite at 0.")
rsqrt = _unary("Rsqrt", "`1 / sqrt(x)`.")
exp = _unary("Exp", "`e ** x`.")
expm1 = _unary("Expm1", "`exp(x) - 1`, accurate near 0.")
log = _unary("Log", "The natural logarithm.")
log1p = _unary("Log1p", "`log(1 + x)`, accurate near 0.")
sin = _unary("Sin", "The sine of an angle in radians.")
cos = _unary("Cos", "The cosine of an angle in radians.")
tan = _unary("Tan", "The tangent of an angle in radians.")
asin = _unary("Asin", "The inverse sine, for `x` in [-1, 1].")
acos = _unary("Acos", "The inverse cosine, for `x` in [-1, 1].")
atan = _unary("Atan", "The inverse tangent.")
sinh = _unary("Sinh", "The hyperbolic sine.")
cosh = _unary("Cosh", "The hyperbolic cosine.")
tanh = _unary("Tanh", "The hyperbolic tangent.")
asinh = _unary("Asinh", "The inverse hyperbolic sine.")
acosh = _unary("Acosh", "The inverse hyperbolic cosine, for `x` of at least 1.")
atanh = _unary("Atanh", "The inverse hyperbolic tangent, for `x` between -1 and 1.")
sigmoid = _unary("Sigmoid", "`1 / (1 + exp(-x))`.")
erf = _unary("Erf", "The error function.")
erfc = _unary("Erfc", "`1 - erf(x)`, accurate for large `x`.")
lgamma = _unary("Lgamma", "The logarithm of the gamma function's magnitude.")
digamma = _unary("Digamma", "The derivative of `lgamma`.")
is_nan = _unary("IsNan", "Which elements are NaN.")
is_inf = _unary("IsInf", "Which elements are infinite.")
is_finite = _unary("IsFinite", "Which elements are neither NaN nor infinite.")
logical_not = _unary("LogicalNot", "`not x`.")

subtract = _binary("Sub", "`x - y`.")
multiply = _binary("Mul", "`x * y`.")
realdiv = _binary("RealDiv", "`x / y` for floats.")
div_no_nan = _binary("DivNoNan", "`x / y`, or 0 where `y` is 0.", "div_no_nan")
floordiv = _binary("FloorDiv", "`x / y` rounded down.", "floordiv")
floor_div = _binary("FloorDiv", "`x / y` rounded down.")
truncatediv = _binary("TruncateDiv", "`x / y` rounded towards 0.")
floormod = mod = _binary("FloorMod", "The remainder, with the sign of `y`.")
truncatemod = _binary("TruncateMod", "The remainder, with the sign of `x`.")
pow = _binary("Pow", "`x ** y`.")
squared_difference = _binary("SquaredDifference", "`(x - y) ** 2`.")
maximum = _binary("Maximum", "The larger of `x` and `y`, or NaN if either is.")
minimum = _binary("Minimum", "The smaller of `x` and `y`, or NaN if either is.")
equal = _binary("Equal", "`x == y`.")
not_equal = _binary("NotEqual", "`x != y`.")
less = _binary("Less", "`x < y`.")
less_equal = _binary("LessEqual", "`x <= y`.")
greater = _binary("Greater", "`x > y`.")
greater_equal = _binary("GreaterEqual", "`x >= y`.")
logical_and = _binary("LogicalAnd", "`x and y`.")
logical_or = _binary("LogicalOr", "`x or y`.")

# These are only in `tf.math`.
multiply_no_nan = _binary("MulNoNan", "`x * y`, or 0 where `y` is 0.", "multiply_no_nan")
xdivy = _binary("Xdivy", "`x / y`, or 0 where `x` is 0.")
xlogy = _binary("Xlogy", "`x * log(y)`, or 0 where `x` is 0.")
xlog1py = _binary("Xlog1py", "`x * log1p(y)`, or 0 where `x` is 0.")


def add(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x + y`."""
    return operators.add(x, y, name or "Add")


def add_n(inputs: Sequence[Any], name: str | None = None) -> Tensor:
    """The sum of tensors that have one shape."""
    if not isinstance(inputs, list | tuple) or not inputs:
        raise ValueError(f"add_n needs a list of at least one tensor, but was given {inputs!r}.")
    if len(inputs) > 1:
        return apply("AddN", inputs, name=name)
    return apply("Identity", inputs[0], name=name) if name else convert(inputs[0])


def accumulate_n(
    inputs: Sequence[Any], shape: Any = None, tensor_dtype: Any = None, name: str | None = None
) -> Tensor:
    """`add_n`, with a check of the shape and type."""
    total = convert(add_n(inputs, name), tensor_dtype)
    total.set_shape(shape)
    return total


def truediv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y`, which is a float even for integers."""
    return operators.truediv(x, y, name or "truediv")


def divide(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y`, which is a float even for integers."""
    return truediv(x, y, name)


def div(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y` for floats, and `x // y` for integers."""
    with operands(x, y, name or "div") as (x, y, scope):
        return apply("FloorDiv" if x.dtype.is_integer else "RealDiv", x, y, name=scope)


def reciprocal_no_nan(x: Any, name: str | None = None) -> Tensor:
    """`1 / x`, or 0 where `x` is 0."""
    with operands(1, convert(x), name or "reciprocal_no_nan") as (one, x, scope):
        return apply("DivNoNan", one, x, name=scope)


def scalar_mul(scalar: Any, x: Any, name: str | None = None) -> Any:
    """`scalar * x`, which keeps a sparse gradient sparse."""
    factor = convert(scalar, getattr(x, "dtype", None), "scalar")
    if factor.dims:
        raise ValueError(f"scalar_mul needs a scalar, but {factor.name} has shape {factor.shape}.")
    return on_values(x, lambda values: apply("Mul", factor, values, name=name))


def on_values(x: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """`function(x)`. Of a sparse tensor or gradient, only the values that it holds are changed."""
    if isinstance(x, SparseTensor):
        return x.with_values(function(x.values))
    if isinstance(x, IndexedSlices):
        return IndexedSlices(function(x.values), x.indices, x.dense_shape)
    return function(x)


def round(x: Any, name: str | None = None) -> Tensor:
    """The nearest whole number; halves go to the even one."""
    x = convert(x, name="x")
    return x if x.dtype.is_integer else apply("Round", x, name=name)


def atan2(y: Any, x: Any, name: str | None = None) -> Tensor:
    """The angle of the point (x, y), in [-pi, pi]."""
    return apply("Atan2", y, x, name=name)


def logical_xor(x: Any, y: Any, name: str | None = "LogicalXor") -> Tensor:
    """`x or y`, but not both."""
    return operators.logical_xor(x, y, name or "LogicalXor")


def log_sigmoid(x: Any, name: str | None = None) -> Tensor:
    """`log(sigmoid(x))`, finite even where the sigmoid rounds to 0."""
    with name_scope(name, "LogSigmoid", [x]) as scope:
        return apply("Neg", apply("Softplus", -convert(x, name="x")), name=scope)


def lbeta(x: Any, name: str | None = None) -> Tensor:
    """The logarithm of the beta function of the last axis."""
    with name_scope(name, "lbeta", [x]):
        x = convert(x, name="x")
        return apply("Sum", lgamma(x), [-1]) - lgamma(apply("Sum", x, [-1]))


def cast(x: Any, dtype: Any, name: str | None = None) -> Any:
    """`x` in another element type. Floats become integers by dropping the fraction."""
    target = dtypes.as_dtype(dtype).base_dtype
    with name_scope(name, "Cast", [x]) as scope:
        return on_values(x, lambda values: build.cast(convert(values, name="x"), target, scope))


def saturate_cast(value: Any, dtype: Any, name: str | None = None) -> Tensor:
    """`cast`, after clipping to the range of `dtype`."""
    target = dtypes.as_dtype(dtype).base_dtype
    with name_scope(name, "saturate_cast", [value]) as scope:
        value = convert(value, name="value")
        source = value.dtype.base_dtype
        if int(source.min) < int(target.min):
            value = maximum(value, _rounded_towards_zero(int(target.min), source))
        if int(source.max) > int(target.max):
            value = minimum(value, _rounded_towards_zero(int(target.max), source))
        return build.cast(value, target, scope)


def _rounded_towards_zero(limit: int, dtype: dtypes.DType) -> np.ndarray:
    nearest = np.array(float(limit) if dtype.is_floating else limit, dtype.numpy)
    overshoots = int(nearest) > limit > 0 or int(nearest) < limit < 0
    return np.asarray(np.nextafter(nearest, np.zeros_like(nearest))) if overshoots else nearest


def _caster(dtype: dtypes.DType, default_name: str) -> Callable[..., Tensor]:
    def function(x: Any, name: str | None = default_name) -> Tensor:
        return cast(x, dtype, name)

    function.__doc__ = f"`x` as {dtype.name}."
    return function


to_float = _caster(dtypes.float32, "ToFloat")
to_double = _caster(dtypes.float64, "ToDouble")
to_bfloat16 = _caster(dtypes.bfloat16, "ToBFloat16")
to_int32 = _caster(dtypes.int32, "ToInt32")
to_int64 = _caster(dtypes.int64, "ToInt64")

name_generated_functions(globals())
