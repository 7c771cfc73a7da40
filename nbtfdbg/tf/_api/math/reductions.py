"""Reductions over axes, norms, and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, cast, convert, name_scope, shape_of, zeros_like
from nbtfdbg.tf._api.math.elementwise import name_generated_functions
from nbtfdbg.tf._api.renamed import renamed

__all__ = [
    "arg_max", "arg_min", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum", "norm",
    "reduce_all", "reduce_any", "reduce_logsumexp", "reduce_max", "reduce_mean", "reduce_min",
    "reduce_prod", "reduce_sum",
]  # fmt: skip


def _reduce(op_type: str, x: Any, axis: Any, keepdims: Any, name: str | None = None) -> Tensor:
    """No `axis` means all of them."""
    with name_scope(name, op_type, [x, axis]) as scope:
        x = convert(x, name="input")
        axes = axis
        if axis is None and x.rank is None:
            axes = apply("Range", 0, apply("Rank", x), 1)
        elif axis is None:
            axes = np.arange(x.rank or 0, dtype=np.int32)
        result = apply(op_type, x, axes, keep_dims=bool(keepdims), name=scope)
    if axis is None and not keepdims:
        result.set_shape(())
    return result


def _reduction(op_type: str, summary: str) -> Callable[..., Tensor]:
    def function(
        input_tensor: Any,
        axis: Any = None,
        keepdims: bool | None = None,
        name: str | None = None,
        reduction_indices: Any = None,
        keep_dims: bool | None = None,
    ) -> Tensor:
        axis = renamed("axis", axis, "reduction_indices", reduction_indices)
        keepdims = renamed("keepdims", keepdims, "keep_dims", keep_dims)
        return _reduce(op_type, input_tensor, axis, keepdims, name)

    function.__doc__ = f"{summary}, along `axis` or else of all elements."
    return function


reduce_sum = _reduction("Sum", "The sum")
reduce_mean = _reduction("Mean", "The mean")
reduce_prod = _reduction("Prod", "The product")
reduce_max = _reduction("Max", "The largest value")
reduce_min = _reduction("Min", "The smallest value")
reduce_all = _reduction("All", "The logical and")
reduce_any = _reduction("Any", "The logical or")
reduce_euclidean_norm = _reduction("EuclideanNorm", "The root of the sum of squares")


def reduce_logsumexp(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    axis = renamed("axis", axis, "reduction_indices", reduction_indices)
    keepdims = renamed("keepdims", keepdims, "keep_dims", keep_dims)
    with name_scope(name, "ReduceLogSumExp", [input_tensor]):
        x = convert(input_tensor)
        peak = reduce_max(x, axis, True)
        shift = apply(
            "StopGradient", apply("Select", apply("IsFinite", peak), peak, zeros_like(peak))
        )
        result = apply("Log", reduce_sum(apply("Exp", x - shift), axis, keepdims))
        return result + (shift if keepdims else apply("Reshape", shift, shape_of(result)))


def reduce_variance(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The mean squared distance from the mean."""
    with name_scope(name, "reduce_variance", [input_tensor]):
        x = convert(input_tensor)
        if not x.dtype.is_floating:
            raise TypeError(
                f"A variance needs floats, but {x.name} is {x.dtype.name}. Use tf.cast."
            )
        return reduce_mean(apply("Square", x - reduce_mean(x, axis, True)), axis, keepdims)


def reduce_std(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The root of `reduce_variance`. Its gradient is NaN where all the values are equal."""
    with name_scope(name, "reduce_std", [input_tensor]):
        return apply("Sqrt", reduce_variance(input_tensor, axis, keepdims))


def count_nonzero(
    input_tensor: Any = None,
    axis: Any = None,
    keepdims: bool | None = None,
    dtype: Any = dtypes.int64,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
    input: Any = None,
) -> Tensor:
    """How many elements are not 0, False or the empty string."""
    x = renamed("input_tensor", input_tensor, "input", input)
    with name_scope(name, "count_nonzero", [x]):
        x = convert(x, name="input")
        zero = b"" if x.dtype.base_dtype is dtypes.string else np.zeros((), x.dtype.numpy)
        ones = cast(apply("NotEqual", x, zero), dtypes.int64)
        total = reduce_sum(ones, axis, keepdims, None, reduction_indices, keep_dims)
        return cast(total, dtypes.as_dtype(dtype))


def norm(
    tensor: Any,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """A vector norm, or a matrix norm if `axis` is a pair. The 2-norm's gradient at 0 is 0."""
    keepdims = renamed("keepdims", keepdims, "keep_dims", keep_dims)
    is_matrix = isinstance(axis, tuple | list) and len(axis) == 2
    _check_norm(ord, axis, is_matrix)
    axes = None if axis is None else np.ravel(axis).tolist()
    with name_scope(name, "norm", [tensor]):
        x = convert(tensor)
        if ord in ("euclidean", "fro", 2):
            result = _euclidean_norm(x, axes)
        elif is_matrix:
            summed, compared = axis if ord == 1 else axis[::-1]
            result = reduce_max(reduce_sum(abs(x), summed, True), compared, True)
        elif ord in (1, math.inf):
            result = (reduce_sum if ord == 1 else reduce_max)(abs(x), axes, True)
        else:
            result = reduce_sum(abs(x) ** ord, axes, True) ** (1 / ord)
        return result if keepdims else apply("Squeeze", result, squeeze_dims=axes)


def _euclidean_norm(x: Tensor, axes: Any) -> Tensor:
    if x.dtype.is_complex:
        return cast(_euclidean_norm(abs(x), axes), x.dtype.base_dtype)
    if not x.dtype.is_floating:
        raise TypeError(f"The 2-norm takes floats or complex numbers, not {x.dtype.name}.")
    squares = reduce_sum(x * x, axes, True)
    # The root never sees a 0, where its slope is infinite.
    least = float(ml_dtypes.finfo(x.dtype.numpy).smallest_normal)
    root = apply("Sqrt", apply("Maximum", squares, least))
    return apply("Select", apply("Equal", squares, 0), zeros_like(squares), root)


def _check_norm(ord: Any, axis: Any, is_matrix: bool) -> None:
    if not is_matrix:
        if axis is not None and np.size(axis) != 1:
            raise ValueError(f"The axis of a norm is one number or a pair, not {axis!r}.")
        if ord != "euclidean" and (isinstance(ord, str) or not ord > 0):
            raise ValueError(f"A vector norm's ord is 'euclidean' or above 0, not {ord!r}.")
    elif axis[0] == axis[1]:
        raise ValueError(f"A matrix norm needs two different axes, not {axis!r}.")
    elif ord == 2:
        raise NotImplementedError("nbtfdbg's runtime has no spectral norm (ord=2 of a matrix).")
    elif ord not in ("euclidean", "fro", 1, math.inf):
        raise ValueError(f"A matrix norm's ord is 'euclidean', 'fro', 1 or inf, not {ord!r}.")


def _position(op_type: str, extreme: str) -> Callable[..., Tensor]:
    def function(
        input: Any,
        axis: Any = None,
        name: str | None = None,
        dimension: Any = None,
        output_type: Any = dtypes.int64,
    ) -> Tensor:
        axis = renamed("axis", axis, "dimension", dimension)
        return apply(
            op_type, input, 0 if axis is None else axis, output_type=output_type, name=name
        )

    function.__doc__ = f"The index of the first {extreme} value along `axis`, which defaults to 0."
    return function


argmax = _position("ArgMax", "largest")
argmin = _position("ArgMin", "smallest")


def arg_max(
    input: Any, dimension: Any, output_type: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """The older form of `argmax`."""
    return argmax(input, dimension, name, output_type=output_type)


def arg_min(
    input: Any, dimension: Any, output_type: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """The older form of `argmin`."""
    return argmin(input, dimension, name, output_type=output_type)


def cumsum(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """The running sum. An `exclusive` one leaves out each position's own element."""
    return apply("Cumsum", x, axis, exclusive=exclusive, reverse=reverse, name=name)


def cumprod(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """The running product. An `exclusive` one leaves out each position's own element."""
    return apply("Cumprod", x, axis, exclusive=exclusive, reverse=reverse, name=name)


name_generated_functions(globals())
