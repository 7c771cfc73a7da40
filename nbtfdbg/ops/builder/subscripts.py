"""What `tensor[...]` builds: a strided slice, or for a boolean mask a gather."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes, slots
from nbtfdbg.graph.operation import Operand, Tensor
from nbtfdbg.ops.arrays.slicing import MASKS
from nbtfdbg.ops.builder.build import apply, cast, convert, name_scope, shape_of


def boolean_mask(
    tensor: Any, mask: Any, name: str | None = "boolean_mask", axis: int | None = None
) -> Tensor:
    """The parts of `tensor` where `mask`, which covers its axes from `axis` on, is true."""
    with name_scope(name, "boolean_mask", [tensor, mask]):
        tensor, mask = convert(tensor, name="tensor"), convert(mask, name="mask")
        if not mask.dims:
            raise ValueError(f"The mask {mask.name} needs a known rank of at least 1.")
        first = axis or 0
        if tensor.dims is not None:
            first = shapes.normalize_axis(first, len(tensor.dims))
            covered = tensor.dims[first : first + len(mask.dims)]
            if not shapes.are_compatible(covered, mask.dims):
                raise ValueError(
                    f"A mask of shape {shapes.describe(mask.dims)} does not fit "
                    f"{tensor.name} {shapes.describe(tensor.dims)} at axis {first}."
                )
        last = first + len(mask.dims)
        if last > first + 1:
            shape = shape_of(tensor)
            merged = apply("Prod", shape[first:last], 0, keep_dims=True)
            flat_shape = apply("ConcatV2", [shape[:first], merged, shape[last:]], 0)
            tensor, mask = apply("Reshape", tensor, flat_shape), apply("Reshape", mask, [-1])
        chosen = apply("Squeeze", apply("Where", mask), squeeze_dims=[1])
        return apply("GatherV2", tensor, chosen, first)


def _is_mask(key: Any) -> bool:
    if isinstance(key, Operand):
        return key.dtype.base_dtype is dtypes.bool  # type: ignore[attr-defined]
    return isinstance(key, bool) or (isinstance(key, np.ndarray) and key.dtype == bool)


def _index(value: Any) -> int | Tensor:
    """One bound of a slice, or one index."""
    if isinstance(value, Operand):
        tensor = value.as_tensor()
        if tensor.dtype.is_integer and tensor.dims in (None, ()):
            return tensor
    elif hasattr(value, "__index__") and not np.ndim(value):
        return operator.index(value)
    raise TypeError(
        f"{value!r:.80} cannot index a tensor. Use integers, integer scalar tensors, slices, "
        "None and ..., or tf.gather for a list of indices."
    )


def _stacked(rows: list[tuple[Any, ...]]) -> list[Tensor]:
    """The begin, end and stride vectors, in int32 unless some entry needs int64."""
    is_wide = any(
        item.dtype.base_dtype is dtypes.int64 if isinstance(item, Tensor) else abs(item) >= 2**31
        for row in rows
        for item in row
    )
    dtype = dtypes.int64 if is_wide else dtypes.int32
    columns = ([row[column] for row in rows] for column in range(3))
    return [
        convert([cast(x, dtype) if isinstance(x, Tensor) else x for x in column], dtype, "stack")
        for column in columns
    ]


def subscript(value: Any, key: Any) -> Tensor:
    if _is_mask(key):
        return boolean_mask(value, key)
    tensor = convert(value)
    masks = dict.fromkeys(MASKS, 0)
    rows: list[tuple[Any, ...]] = []
    with tensor.graph.as_default():
        for position, item in enumerate(key if isinstance(key, tuple | list) else [key]):
            bit = 1 << position
            if isinstance(item, slice):
                bounds = zip((item.start, item.stop, item.step), (0, 0, 1))
                rows.append(tuple(unused if x is None else _index(x) for x, unused in bounds))
                masks["begin_mask"] |= bit * (item.start is None)
                masks["end_mask"] |= bit * (item.stop is None)
            elif item is None or item is ...:
                rows.append((0, 0, 1))
                masks["new_axis_mask" if item is None else "ellipsis_mask"] |= bit
            else:
                index: Any = _index(item)
                rows.append((index, index + 1, 1))
                masks["shrink_axis_mask"] |= bit
        with name_scope(None, "strided_slice") as scope:
            return apply("StridedSlice", tensor, *_stacked(rows), name=scope, **masks)


slots.operators["getitem"] = subscript
