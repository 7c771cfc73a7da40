"""Reading the shapes of tensors, and joining, splitting and rearranging them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.shapes import Dimension
from nbtfdbg.ops.builder.build import apply, cast, constant, convert, name_scope
from nbtfdbg.ops.builder.sparse_tensors import SparseTensor
from nbtfdbg.tf._api.renamed import renamed

__all__ = [
    "bitcast",
    "broadcast_dynamic_shape",
    "broadcast_static_shape",
    "broadcast_to",
    "concat",
    "ensure_shape",
    "expand_dims",
    "invert_permutation",
    "pad",
    "parallel_stack",
    "rank",
    "reshape",
    "reverse",
    "reverse_sequence",
    "reverse_v2",
    "roll",
    "shape",
    "shape_n",
    "size",
    "split",
    "squeeze",
    "stack",
    "tile",
    "transpose",
    "unstack",
    "where",
    "where_v2",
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
        if perm is None and a.rank is None:
            perm = apply("Range", rank(a) - 1, -1, -1, name="range")
        elif perm is None:
            perm = [*range(a.rank)][::-1]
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
