"""What tensor arrays, stacks and tensor lists share: how they hold values and give them back."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.dtypes import DType
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef
from nbtfdbg.graph.shapes import Shape, describe
from nbtfdbg.graph.state import RunContext
from nbtfdbg.kernels.memory import require_room

Kind = TypeVar("Kind")

_BYTES_PER_ENTRY = 256  # beside its values

# A loop checks the same pair of shapes in every pass.
merge_shapes = functools.lru_cache(1024)(shapes.merge)


class ContainerOp(OpDef):
    """Never folded ahead of time, so that a diagnosis sees every value go in and come out."""

    stateful = True
    # Inputs that the op never looks into. Elements among them go through the `RunContext`.
    unread_inputs = ("components", "elem", "flow_in", "item", "tensor", "value")

    def shapes(self, op: Operation) -> list[Shape]:
        return [()] * len(op.outputs)


@dataclass(eq=False, slots=True)
class Entry:
    """One element of a container: the sum of `terms`, so zeros if there are none. Never changed.

    Gradients that meet in one place are added only when read, so that each can still be traced.
    """

    shape: tuple[int, ...]
    terms: tuple[Any, ...] = ()

    def plus(self, other: Entry) -> Entry:
        merge_shapes(self.shape, other.shape)
        return Entry(self.shape, self.terms + other.terms)


def as_container(value: Any, kind: type[Kind]) -> Kind:
    if type(value) is kind:
        return value
    if isinstance(value, np.ndarray) and not value.ndim:  # taken out of a tensor of lists
        value = value[()]
    if not isinstance(value, kind):
        raise ValueError(f"its handle is not that of a {kind.__name__}")
    return value


def dtype_error(held: DType, tensor: Tensor) -> ValueError:
    return ValueError(f"the elements are {held.name}, but {tensor.name} is {tensor.dtype.name}")


def as_index(value: np.ndarray, meaning: str = "the index") -> int:
    if value.ndim:
        raise ValueError(f"{meaning} must be a scalar")
    return int(value)


def as_indices(value: np.ndarray, meaning: str = "the indices") -> list[int]:
    if value.ndim != 1:
        raise ValueError(f"{meaning} must be a vector")
    return value.tolist()


def is_known(shape: Shape) -> bool:
    return shape is not None and None not in shape


def with_rows(count: int | None, element: Shape) -> Shape:
    return None if element is None else (count, *element)


def row_shape(shape: Shape) -> Shape:
    if shape == ():
        raise ValueError("a scalar has no rows")
    return None if shape is None else shape[1:]


def length_of(vector: Tensor) -> int | None:
    return shapes.with_rank(vector.dims, 1)[0]


def hold(context: RunContext, value: Any, input: int, offset: int = 0) -> Entry:
    """An entry for the op's input number `input`, or for the part of it from `offset` on."""
    if not isinstance(value, np.ndarray):  # a list or a handle, whose memory is not reused
        return Entry((), (value,))
    return Entry(value.shape, (context.keep(value, input, offset),))


def every_index(length: int) -> range:
    """For making an entry at each place. Unset places cost nothing, so there may be any number."""
    require_room(length * _BYTES_PER_ENTRY)
    return range(length)


def hold_rows(
    context: RunContext, value: np.ndarray, input: int, count: int | None = None
) -> list[Entry]:
    row_shape(value.shape)
    if count not in (None, len(value)):
        raise ValueError(f"there are {count} indices for {len(value)} rows")
    size = math.prod(value.shape[1:])
    return [hold(context, value[row, ...], input, row * size) for row in every_index(len(value))]


def hold_parts(
    context: RunContext, value: np.ndarray, input: int, lengths: np.ndarray
) -> list[Entry]:
    """Entries for consecutive runs of rows."""
    row_shape(value.shape)
    counts = as_indices(lengths, "the lengths")
    if min(counts, default=0) < 0 or sum(counts) != len(value):
        raise ValueError(f"{len(value)} rows cannot be split into parts of lengths {lengths}")
    size, starts = math.prod(value.shape[1:]), (np.cumsum(lengths) - lengths).tolist()
    return [
        hold(context, value[start : start + count], input, start * size)
        for start, count in zip(starts, counts)
    ]


def give(context: RunContext, entry: Entry, dtype: DType, offset: int = 0) -> Any:
    """The entry's value, which goes into the op's output from flat index `offset` on."""
    if len(entry.terms) == 1:
        (term,) = entry.terms
        return context.recall(term, offset) if isinstance(term, np.ndarray) else term
    if not entry.terms:
        is_text = dtype is dtypes.string
        return np.full(entry.shape, b"", object) if is_text else np.zeros(entry.shape, dtype.numpy)
    if not isinstance(entry.terms[0], np.ndarray):
        return functools.reduce(operator.add, entry.terms)
    return functools.reduce(context.add, [context.recall(term, offset) for term in entry.terms])


def give_stacked(
    context: RunContext, entries: Sequence[Entry], element: Any, dtype: DType
) -> np.ndarray:
    """The entries as the rows of one array. Each must have the shape `element`."""
    output, size = context.empty((len(entries), *element), dtype.numpy), math.prod(element)
    for row, entry in enumerate(entries):
        if entry.shape != element:
            raise ValueError(
                f"elements of shapes {describe(element)} and {describe(entry.shape)} "
                "cannot be stacked"
            )
        context.fill(output[row, ...], give(context, entry, dtype, row * size))
    return output


def give_joined(
    context: RunContext, entries: Sequence[Entry], row: Any, dtype: DType
) -> tuple[np.ndarray, np.ndarray]:
    """The entries end to end, and the length of each. Their rows must have the shape `row`."""
    for entry in entries:
        if row_shape(entry.shape) != row:
            raise ValueError(
                f"an element of shape {describe(entry.shape)} cannot be joined to rows of shape "
                f"{describe(row)}"
            )
    lengths, start = [entry.shape[0] for entry in entries], 0
    output = context.empty((sum(lengths), *row), dtype.numpy)
    for entry, length in zip(entries, lengths):
        part = give(context, entry, dtype, start * math.prod(row))
        context.fill(output[start : start + length], part)
        start += length
    return output, np.array(lengths, np.int64)
