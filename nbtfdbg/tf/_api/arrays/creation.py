"""Making tensors: filled, counted, one-hot and grids."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operand, Tensor
from nbtfdbg.graph.values import as_constant
from nbtfdbg.ops.builder.build import apply, cast, constant, constant_value, convert, name_scope
from nbtfdbg.tf._api.arrays.arrays import (
    broadcast_dynamic_shape,
    broadcast_to,
    expand_dims,
    rank,
    reshape,
    shape,
    size,
    where_v2,
)

__all__ = [
    "fill",
    "lin_space",
    "linspace",
    "meshgrid",
    "one_hot",
    "ones",
    "ones_like",
    "range",
    "zeros",
    "zeros_like",
]

_LARGEST_FILLED_CONSTANT = 1000  # elements; more are made by `Fill`, to keep the graph small
_RANGE_TYPES = [
    dtypes.int32,
    dtypes.int64,
    dtypes.float16,
    dtypes.bfloat16,
    dtypes.float32,
    dtypes.float64,
]


def fill(dims: Any, value: Any, name: str | None = None) -> Tensor:
    return apply("Fill", dims, value, name=name)


def _filled(shape: Any, number: int, dtype: Any, scope: str) -> Tensor:
    dtype = dtypes.as_dtype(dtype).base_dtype
    if dtype is dtypes.string and number:
        raise TypeError("There is no string that stands for 1; use tf.fill.")
    value = np.array(b"" if dtype is dtypes.string else number, dtype.numpy)
    known = constant_value(shape)
    if known is None:
        shape = convert(shape)
        shape = shape if shape.rank == 1 else reshape(shape, [-1])
        return fill(shape, constant(value), scope)
    sizes = shapes.TensorShape(known.ravel().tolist()).as_list()
    if math.prod(sizes) < _LARGEST_FILLED_CONSTANT:
        return constant(np.full(sizes, value), dtype, scope)
    return fill(constant(sizes, name="shape_as_tensor"), constant(value), scope)


def zeros(shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    with name_scope(name, "zeros", [shape]) as scope:
        return _filled(shape, 0, dtype, scope)


def ones(shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    with name_scope(name, "ones", [shape]) as scope:
        return _filled(shape, 1, dtype, scope)


def zeros_like(
    tensor: Any, dtype: Any = None, name: str | None = None, optimize: bool = True
) -> Tensor:
    with name_scope(name, "zeros_like", [tensor]) as scope:
        tensor = convert(tensor, name="tensor")
        dtype = dtypes.as_dtype(dtype or tensor.dtype).base_dtype
        if optimize and tensor.shape.is_fully_defined():
            return _filled(tensor.shape, 0, dtype, scope)
        if dtype is tensor.dtype.base_dtype:
            return apply("ZerosLike", tensor, name=scope)
        return _filled(apply("Shape", tensor), 0, dtype, scope)


def ones_like(
    tensor: Any, dtype: Any = None, name: str | None = None, optimize: bool = True
) -> Tensor:
    with name_scope(name, "ones_like", [tensor]) as scope:
        tensor = convert(tensor, name="tensor")
        sizes = shape(tensor) if optimize else apply("Shape", tensor)
        return fill(sizes, _filled([], 1, dtype or tensor.dtype, "Const"), scope)


def range(
    start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: str | None = "range"
) -> Tensor:
    """Without a `dtype`, the result has the widest type among the three numbers."""
    if limit is None:
        start, limit = 0, start
    with name_scope(name, "Range", [start, limit, delta]) as scope:
        bounds = {"start": start, "limit": limit, "delta": delta}
        types = [dtypes.as_dtype(dtype or _type_of(bound)).base_dtype for bound in bounds.values()]
        if unfit := [each.name for each in types if each not in _RANGE_TYPES]:
            raise TypeError(f"tf.range cannot count in {unfit[0]}. Use tf.cast.")
        widest = max(types, key=_RANGE_TYPES.index)
        inputs = [
            cast(convert(bound), widest)
            if isinstance(bound, Operand)
            else constant(bound, widest, key)
            for key, bound in bounds.items()
        ]
        return apply("Range", *inputs, name=scope)


def _type_of(value: Any) -> Any:
    return value.dtype if hasattr(value, "dtype") else as_constant(value).dtype


def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: int = 0) -> Tensor:
    """`num` evenly spaced values along a new axis. The first and the last are exact."""
    with name_scope(name, "linspace", [start, stop, num]) as scope:
        start = convert(start, name="start")
        stop, num = convert(stop, start.dtype, "stop"), cast(convert(num, name="num"), dtypes.int32)
        if start.dtype.is_integer:
            start, stop = cast(start, dtypes.float64), cast(stop, dtypes.float64)
        both = broadcast_dynamic_shape(shape(start), shape(stop))
        start, stop = (expand_dims(broadcast_to(end, both), axis) for end in (start, stop))
        is_new_axis = apply("Equal", range(rank(start)), axis % rank(start))
        positions = reshape(range(num), where_v2(is_new_axis, num, 1))
        steps = apply("Maximum", num - 1, 1)
        values = start + (stop - start) / cast(steps, start.dtype) * cast(positions, start.dtype)
        values = where_v2(apply("Equal", positions, 0), start, values)
        result = where_v2(apply("Equal", positions, steps), stop, values, scope)
        if start.dims is not None and (count := constant_value(num)) is not None:
            sizes = list(start.dims)
            sizes[axis] = int(count)
            result.set_shape(sizes)
        return result


lin_space = linspace


def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "one_hot", [indices, depth, on_value, off_value]) as scope:
        given = {"on_value": on_value, "off_value": off_value}
        values = {key: convert(v, dtype, key) for key, v in given.items() if v is not None}
        dtype = dtype or next((value.dtype for value in values.values()), dtypes.float32)
        on, off = (
            values[key] if key in values else _filled([], number, dtype, key)
            for key, number in (("on_value", 1), ("off_value", 0))
        )
        return apply("OneHot", indices, depth, on, off, axis=axis, name=scope)


def meshgrid(*args: Any, indexing: str = "xy", name: str | None = "meshgrid") -> list[Tensor]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}.")
    with name_scope(name, "meshgrid", args):
        axes = list(builtins.range(len(args)))
        if indexing == "xy":
            axes[:2] = axes[:2][::-1]
        grid = [size(args[axis]) for axis in axes]
        return [
            broadcast_to(reshape(x, [-1 if at == axis else 1 for at in sorted(axes)]), grid)
            for x, axis in zip(args, axes)
        ]
