"""Sorting, ranking and set operations."""

from __future__ import annotations

from typing import Any, NamedTuple

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, convert, name_scope
from nbtfdbg.tf._api.arrays import arrays
from nbtfdbg.tf._api.nn.layout import known_rank, transposed

__all__ = ["argsort", "searchsorted", "setdiff1d", "sort", "unique", "unique_with_counts"]


class TopKV2(NamedTuple):
    values: Tensor
    indices: Tensor


class Unique(NamedTuple):
    y: Tensor
    idx: Tensor


class UniqueWithCounts(NamedTuple):
    y: Tensor
    idx: Tensor
    count: Tensor  # type: ignore[assignment]


class ListDiff(NamedTuple):
    out: Tensor
    idx: Tensor


def top_k(
    input: Any,
    k: Any = 1,
    sorted: bool = True,
    index_type: Any = dtypes.int32,
    name: str | None = None,
) -> TopKV2:
    return TopKV2(*apply("TopKV2", input, k, sorted=sorted, index_type=index_type, name=name))


def in_top_k(predictions: Any, targets: Any, k: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "in_top_k", [predictions, targets, k]):
        return apply("InTopKV2", predictions, targets, k, name=name)


def _reversed_order(x: Tensor) -> Tensor:
    """A map that is its own inverse and turns the order round, with no overflow."""
    return (int(x.dtype.max) + int(x.dtype.min)) - x if x.dtype.is_integer else -x


def _sorted(values: Any, axis: int, direction: str, wants_positions: bool) -> Tensor:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"direction must be ASCENDING or DESCENDING, not {direction!r}.")
    values = convert(values, name="values")
    dims, order = values.dims, None
    if axis != -1:
        order = list(range(known_rank(values, "Sorting along any axis but the last")))
        axis = shapes.normalize_axis(axis, len(order))
        order[axis], order[-1] = order[-1], order[axis]
        values = transposed(values, order)
    is_ascending = direction == "ASCENDING"
    top = top_k(_reversed_order(values) if is_ascending else values, arrays.shape(values)[-1])
    result = top.indices if wants_positions else top.values
    if is_ascending and not wants_positions:
        result = _reversed_order(result)
    result = result if order is None else transposed(result, order)
    result.set_shape(dims)
    return result


def sort(
    values: Any, axis: int = -1, direction: str = "ASCENDING", name: str | None = None
) -> Tensor:
    with name_scope(name, "sort", [values]):
        return _sorted(values, axis, direction, wants_positions=False)


def argsort(
    values: Any,
    axis: int = -1,
    direction: str = "ASCENDING",
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """The positions that sort `values`. Equal values always keep their order."""
    with name_scope(name, "argsort", [values]):
        return _sorted(values, axis, direction, wants_positions=True)


def searchsorted(
    sorted_sequence: Any,
    values: Any,
    side: str = "left",
    out_type: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}.")
    with name_scope(name, "searchsorted", [sorted_sequence, values]):
        sequence = convert(sorted_sequence)
        values = convert(values, sequence.dtype)
        rows = [arrays.reshape(x, [-1, arrays.shape(x)[-1]]) for x in (sequence, values)]
        places = apply("LowerBound" if side == "left" else "UpperBound", *rows, out_type=out_type)
        return arrays.reshape(places, arrays.shape(values))


def unique(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> Unique:
    return Unique(*apply("Unique", x, out_idx=out_idx, name=name))


def unique_with_counts(
    x: Any, out_idx: Any = dtypes.int32, name: str | None = None
) -> UniqueWithCounts:
    return UniqueWithCounts(*apply("UniqueWithCounts", x, out_idx=out_idx, name=name))


def setdiff1d(x: Any, y: Any, index_dtype: Any = dtypes.int32, name: str | None = None) -> ListDiff:
    return ListDiff(*apply("ListDiff", x, y, out_idx=index_dtype, name=name))
