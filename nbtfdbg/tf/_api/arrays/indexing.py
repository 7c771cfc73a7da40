"""Picking and placing elements by index: slices, gathers, scatters, masks and partitions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, cast, constant_value, convert, name_scope
from nbtfdbg.ops.builder.subscripts import boolean_mask
from nbtfdbg.ops.common.shape_rules import replaced
from nbtfdbg.tf._api.arrays import arrays, creation
from nbtfdbg.tf._api.nn.layout import known_rank

__all__ = [
    "batch_gather",
    "boolean_mask",
    "dynamic_partition",
    "dynamic_stitch",
    "gather",
    "gather_nd",
    "repeat",
    "scatter_nd",
    "sequence_mask",
    "slice",
    "sparse_to_dense",
    "strided_slice",
    "tensor_scatter_add",
    "tensor_scatter_nd_add",
    "tensor_scatter_nd_max",
    "tensor_scatter_nd_min",
    "tensor_scatter_nd_sub",
    "tensor_scatter_nd_update",
    "tensor_scatter_sub",
    "tensor_scatter_update",
]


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
            creation.ones_like(begin) if strides is None else strides,
            begin_mask=begin_mask,
            end_mask=end_mask,
            ellipsis_mask=ellipsis_mask,
            new_axis_mask=new_axis_mask,
            shrink_axis_mask=shrink_axis_mask,
            name=scope,
        )


def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    name: str | None = None,
    axis: Any = None,
    batch_dims: int = 0,
) -> Tensor:
    """The slices of `params` at `indices` along an axis. The indices are always validated."""
    if batch_dims < 0:
        batch_dims += known_rank(indices := convert(indices), "tf.gather")
    axis = batch_dims if axis is None else axis
    if hasattr(params, "sparse_read") and not batch_dims and constant_value(axis) == 0:
        return params.sparse_read(indices, name=name)
    return apply("GatherV2", params, indices, axis, batch_dims=batch_dims, name=name)


def batch_gather(params: Any, indices: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "BatchGather", [params, indices]):
        return gather(params, indices, batch_dims=-1)


def gather_nd(
    params: Any,
    indices: Any,
    name: str | None = None,
    batch_dims: int = 0,
    bad_indices_policy: str = "",
) -> Tensor:
    if batch_dims:
        with name_scope(name, "BatchGatherND", [params, indices]):
            indices = _with_batch_positions(convert(params), convert(indices), batch_dims)
            return gather_nd(params, indices, bad_indices_policy=bad_indices_policy)
    return apply("GatherNd", params, indices, bad_indices_policy=bad_indices_policy, name=name)


def _with_batch_positions(params: Tensor, indices: Tensor, batch_dims: int) -> Tensor:
    """`indices` with the position of its own batch put before each position."""
    rank = known_rank(indices, "tf.gather_nd with batch_dims")
    if not 0 <= batch_dims < rank:
        raise ValueError(f"batch_dims must be in [0, {rank}), but is {batch_dims}.")
    shapes.merge(params.shape[:batch_dims].sizes, indices.shape[:batch_dims].sizes)
    sizes = arrays.shape(indices)
    column_shape = arrays.concat([sizes[:-1], [1]], 0)
    columns = []
    for axis in range(batch_dims):
        numbers = creation.range(sizes[axis], dtype=indices.dtype)
        numbers = arrays.reshape(numbers, [-1] + [1] * (rank - axis - 1))
        columns.append(arrays.broadcast_to(numbers, column_shape))
    return arrays.concat([*columns, indices], -1)


def scatter_nd(
    indices: Any, updates: Any, shape: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    return apply(
        "ScatterNd", indices, updates, shape, bad_indices_policy=bad_indices_policy, name=name
    )


def sparse_to_dense(
    sparse_indices: Any,
    output_shape: Any,
    sparse_values: Any,
    default_value: Any = 0,
    validate_indices: bool = True,
    name: str | None = None,
) -> Tensor:
    inputs = sparse_indices, output_shape, sparse_values, default_value
    return apply("SparseToDense", *inputs, validate_indices=validate_indices, name=name)


def _tensor_scatter(op_type: str) -> Callable[..., Tensor]:
    def tensor_scatter(tensor: Any, indices: Any, updates: Any, name: str | None = None) -> Tensor:
        """A copy of `tensor` in which the slices at `indices` are combined with `updates`."""
        return apply(op_type, tensor, indices, updates, name=name)

    return tensor_scatter


tensor_scatter_nd_update = tensor_scatter_update = _tensor_scatter("TensorScatterUpdate")
tensor_scatter_nd_add = tensor_scatter_add = _tensor_scatter("TensorScatterAdd")
tensor_scatter_nd_sub = tensor_scatter_sub = _tensor_scatter("TensorScatterSub")
tensor_scatter_nd_min = _tensor_scatter("TensorScatterMin")
tensor_scatter_nd_max = _tensor_scatter("TensorScatterMax")


def dynamic_partition(
    data: Any, partitions: Any, num_partitions: int, name: str | None = None
) -> list[Tensor]:
    if num_partitions < 1:
        raise ValueError(f"num_partitions must be at least 1, not {num_partitions}.")
    return apply("DynamicPartition", data, partitions, num_partitions=num_partitions, name=name)


def dynamic_stitch(indices: Any, data: Any, name: str | None = None) -> Tensor:
    if len(indices) != len(data):
        raise ValueError(f"{len(indices)} index tensors do not match {len(data)} data tensors.")
    return apply("DynamicStitch", indices, data, name=name)


def sequence_mask(
    lengths: Any, maxlen: Any = None, dtype: Any = dtypes.bool, name: str | None = None
) -> Tensor:
    """A new last axis that is true for the first `lengths[...]` positions."""
    with name_scope(name, "SequenceMask", [lengths, maxlen]):
        lengths = convert(lengths)
        if maxlen is None:
            maxlen = apply("Maximum", 0, apply("Max", arrays.reshape(lengths, [-1]), 0))
        maxlen = convert(maxlen)
        if maxlen.rank not in (None, 0):
            raise ValueError(f"maxlen must be one number, but has shape {maxlen.shape}.")
        positions = apply("Range", 0, maxlen, 1)
        mask = positions < cast(arrays.expand_dims(lengths, -1), maxlen.dtype)
        return cast(mask, dtypes.as_dtype(dtype))


def repeat(input: Any, repeats: Any, axis: int | None = None, name: str | None = None) -> Tensor:
    """Each slice along an axis, `repeats` times over: one count for all, or one for each."""
    with name_scope(name, "Repeat", [input, repeats]):
        input, repeats = convert(input), cast(convert(repeats), dtypes.int32)
        if axis is None or input.rank == 0:
            input, axis = arrays.reshape(input, [-1]), 0
        known = constant_value(repeats)
        if known is not None and np.any(known < 0):
            raise ValueError(f"repeats cannot be negative, but is {known}.")
        # A count that only turns out negative in a run leaves its slice out, as in TensorFlow.
        counts = arrays.broadcast_to(apply("Maximum", repeats, 0), [arrays.shape(input)[axis]])
        ends = apply("Cumsum", counts, 0)
        positions = creation.range(apply("Sum", counts, 0))
        sources = apply("UpperBound", ends[None], positions[None])[0]
        result = apply("GatherV2", input, sources, axis)
        if known is not None and input.dims is not None:
            size = input.dims[axis] if known.size == 1 else 1
            length = None if size is None else size * int(known.sum())
            result.set_shape(replaced(input.dims, axis % len(input.dims), length))
        return result
