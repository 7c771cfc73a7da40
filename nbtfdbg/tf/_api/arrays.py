"""Making tensors, reading their shapes, and cutting, joining and rearranging them."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operand, Tensor
from nbtfdbg.graph.shapes import Dimension
from nbtfdbg.graph.values import as_constant
from nbtfdbg.ops.build import apply, cast, constant, constant_value, convert, name_scope
from nbtfdbg.ops.sparse_tensors import SparseTensor
from nbtfdbg.tf._api.renamed import renamed

__all__ = [
    "bitcast",
    "broadcast_dynamic_shape",
    "broadcast_static_shape",
    "broadcast_to",
    "concat",
    "ensure_shape",
    "expand_dims",
    "fill",
    "invert_permutation",
    "lin_space",
    "linspace",
    "meshgrid",
    "one_hot",
    "ones",
    "ones_like",
    "pad",
    "parallel_stack",
    "range",
    "rank",
    "reshape",
    "reverse",
    "reverse_sequence",
    "reverse_v2",
    "roll",
    "shape",
    "shape_n",
    "size",
    "slice",
    "split",
    "squeeze",
    "stack",
    "strided_slice",
    "tile",
    "transpose",
    "unstack",
    "where",
    "where_v2",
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


def shape(input: Any, name: str | None = None, out_type: Any = None) -> Tensor:
    if isinstance(input, SparseTensor):
        return cast(input.dense_shape, dtypes.as_dtype(out_type or dtypes.int32), name)
    with name_scope(name, "Shape", [input]) as scope:
        input, dtype = convert(input), out_type or dtypes.int32
        if input.shape.is_fully_defined():
            return constant(input.shape.as_list(), dtype, scope)
        return apply("Shape", input, out_type=dtype, name=scope)


def shape_n(input: Any, out_type: Any = dtypes.int32, name: str | None = None) -> list[Tensor]:
    return apply("ShapeN", input, out_type=out_type, name=name)


def size(input: Any, name: str | None = None, out_type: Any = None) -> Tensor:
    with name_scope(name, "Size", [input]) as scope:
        input, dtype = convert(input), out_type or dtypes.int32
        if input.shape.is_fully_defined():
            return constant(input.shape.num_elements(), dtype, scope)
        return apply("Size", input, out_type=dtype, name=scope)


def rank(input: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "Rank", [input]) as scope:
        input = convert(input)
        if input.rank is None:
            return apply("Rank", input, name=scope)
        return constant(input.rank, dtypes.int32, scope)


def broadcast_static_shape(shape_x: Any, shape_y: Any) -> shapes.TensorShape:
    sizes = (shapes.TensorShape(each).sizes for each in (shape_x, shape_y))
    return shapes.TensorShape(shapes.broadcast(*sizes))


def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> Tensor:
    return apply("BroadcastArgs", shape_x, shape_y)


def ensure_shape(x: Any, shape: Any, name: str | None = None) -> Tensor:
    return apply("EnsureShape", x, shape=shapes.TensorShape(shape), name=name)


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


def reshape(tensor: Any, shape: Any, name: str | None = None) -> Tensor:
    return apply("Reshape", tensor, shape, name=name)


def expand_dims(input: Any, axis: Any = None, name: str | None = None, dim: Any = None) -> Tensor:
    axis = renamed("axis", axis, "dim", dim)
    if axis is None:
        raise ValueError("tf.expand_dims needs an axis.")
    return apply("ExpandDims", input, axis, name=name)


def squeeze(
    input: Any, axis: Any = None, name: str | None = None, squeeze_dims: Any = None
) -> Tensor:
    axis = renamed("axis", axis, "squeeze_dims", squeeze_dims)
    axes = None if axis is None else np.ravel(axis).tolist()
    return apply("Squeeze", input, squeeze_dims=axes, name=name)


def transpose(
    a: Any, perm: Any = None, name: str | None = "transpose", conjugate: bool = False
) -> Tensor:
    with name_scope(name, "transpose", [a]) as scope:
        a = convert(a, name="a")
        op_type = "ConjugateTranspose" if conjugate and a.dtype.is_complex else "Transpose"
        if perm is None:
            perm = range(rank(a) - 1, -1, -1) if a.rank is None else [*builtins.range(a.rank)][::-1]
        return apply(op_type, a, perm, name=scope)


def invert_permutation(x: Any, name: str | None = None) -> Tensor:
    return apply("InvertPermutation", x, name=name)


def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Tensor:
    return apply("BroadcastTo", input, shape, name=name)


def tile(input: Any, multiples: Any, name: str | None = None) -> Tensor:
    return apply("Tile", input, multiples, name=name)


def reverse(tensor: Any, axis: Any, name: str | None = None) -> Tensor:
    return apply("ReverseV2", tensor, axis, name=name)


reverse_v2 = reverse


def reverse_sequence(
    input: Any,
    seq_lengths: Any,
    seq_axis: int | None = None,
    batch_axis: int | None = None,
    name: str | None = None,
    seq_dim: int | None = None,
    batch_dim: int | None = None,
) -> Tensor:
    seq_dim = renamed("seq_axis", seq_axis, "seq_dim", seq_dim)
    batch_dim = renamed("batch_axis", batch_axis, "batch_dim", batch_dim)
    if seq_dim is None:
        raise ValueError("tf.reverse_sequence needs a seq_axis.")
    return apply(
        "ReverseSequence", input, seq_lengths, seq_dim=seq_dim, batch_dim=batch_dim, name=name
    )


def roll(input: Any, shift: Any, axis: Any, name: str | None = None) -> Tensor:
    return apply("Roll", input, shift, axis, name=name)


def bitcast(input: Any, type: Any, name: str | None = None) -> Tensor:
    return apply("Bitcast", input, type=type, name=name)


def concat(values: Any, axis: Any, name: str | None = "concat") -> Tensor:
    if isinstance(values, int) and isinstance(axis, list | tuple):
        raise TypeError("tf.concat takes the tensors first, and then the axis.")
    values = values if isinstance(values, list | tuple) else [values]
    if len(values) == 1:
        return apply("Identity", values[0], name=name)
    return apply("ConcatV2", values, axis, name=name)


def stack(values: Any, axis: int = 0, name: str | None = "stack") -> Tensor:
    if axis == 0:
        return convert(values, name=name)
    return apply("Pack", values, axis=axis, name=name)


def parallel_stack(values: Any, name: str = "parallel_stack") -> Tensor:
    return stack(values, name=name)


def unstack(
    value: Any, num: int | None = None, axis: int = 0, name: str | None = "unstack"
) -> list[Tensor]:
    with name_scope(name, "unstack", [value]) as scope:
        value = convert(value)
        if num is None and value.dims is not None:
            num = value.dims[shapes.normalize_axis(axis, len(value.dims))]
        if num is None:
            raise ValueError(
                f"The size of axis {axis} of {value.name} {shapes.describe(value.dims)} is not "
                "known yet. Pass it to tf.unstack as num."
            )
        return apply("Unpack", value, num=int(num), axis=axis, name=scope)


def split(
    value: Any,
    num_or_size_splits: Any,
    axis: Any = 0,
    num: int | None = None,
    name: str | None = "split",
) -> list[Tensor]:
    if isinstance(num_or_size_splits, int | np.integer | Dimension):
        if int(num_or_size_splits) < 1:
            raise ValueError(f"A tensor cannot be split into {num_or_size_splits} parts.")
        return apply("Split", axis, value, num_split=int(num_or_size_splits), name=name)
    with name_scope(name, "split", [value, num_or_size_splits]) as scope:
        lengths = convert(num_or_size_splits, name="size_splits")
        if lengths.rank == 0:
            raise ValueError("The number of parts must be a Python integer, not a tensor.")
        num = lengths.dims[0] if num is None and lengths.dims else num
        if num is None:
            raise ValueError(f"The length of {lengths.name} is not known yet. Pass it as num.")
        return apply("SplitV", value, lengths, axis, num_split=num, name=scope)


def slice(input_: Any, begin: Any, size: Any, name: str | None = None) -> Tensor:
    return apply("Slice", input_, begin, size, name=name)


def strided_slice(
    input_: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    var: Any = None,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "StridedSlice", [input_, begin, end]) as scope:
        return apply(
            "StridedSlice",
            input_,
            begin,
            end,
            ones_like(begin) if strides is None else strides,
            begin_mask=begin_mask,
            end_mask=end_mask,
            ellipsis_mask=ellipsis_mask,
            new_axis_mask=new_axis_mask,
            shrink_axis_mask=shrink_axis_mask,
            name=scope,
        )


def pad(
    tensor: Any,
    paddings: Any,
    mode: str = "CONSTANT",
    name: str | None = None,
    constant_values: Any = 0,
) -> Tensor:
    if mode.upper() != "CONSTANT":
        return apply("MirrorPad", tensor, paddings, mode=mode.upper(), name=name)
    if isinstance(constant_values, int | float) and constant_values == 0:
        return apply("Pad", tensor, paddings, name=name)
    return apply("PadV2", tensor, paddings, constant_values, name=name)


def _where(op_type: str, condition: Any, branches: Sequence[Any], name: str | None) -> Tensor:
    given = sum(branch is not None for branch in branches)
    if given == 1:
        raise ValueError("tf.where takes both x and y, or neither.")
    if given:
        return apply(op_type, condition, *branches, name=name)
    return apply("Where", condition, name=name)


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """`x` where `condition` holds and `y` elsewhere; without them, the positions where it holds."""
    return _where("Select", condition, (x, y), name)


def where_v2(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """Like `where`, but the three inputs broadcast together."""
    return _where("SelectV2", condition, (x, y), name)
