"""Slices of a tensor, and the ops that put their gradients back."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, describe
from nbtfdbg.ops.builder.build import apply, shape_of
from nbtfdbg.ops.common.shape_rules import rank_of, sizes, vector
from nbtfdbg.ops.common.views import Assembly, Pieces, View, zero_like
from nbtfdbg.ops.state.variables import Update, read_as

MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_masks_of = operator.itemgetter(*MASKS)

# Before a run, these stand in a subscript for a slice and an index that are not known yet.
_SOME_SLICE, _SOME_INDEX = object(), object()


@register
class Slice(View):
    signature = "input: T, begin: Index, size: Index -> output: T"
    static_inputs = ("begin", "size")

    def shape_rule(self, op: Operation, x: Shape, begin: Any, size: Any) -> Shape:
        rank = rank_of(size if x is None else x)
        if rank is None:
            return None
        begin, size = sizes(begin, "begin", rank), vector(size, "size", rank)
        result = []
        for whole, first, length in zip(shapes.with_rank(x, rank), begin, size):
            rest = None if None in (whole, first) else whole - first
            taken = rest if length == -1 else length
            if taken is not None and (taken < 0 or (rest is not None and taken > rest)):
                raise ValueError(
                    f"a slice of size {describe(size)} from {describe(begin)} "
                    f"does not lie within {describe(x)}"
                )
            result.append(taken)
        return tuple(result)

    def view(self, op: Operation, x: np.ndarray, begin: np.ndarray, size: Any) -> np.ndarray:
        return window(x, begin.tolist(), self.output_shape(op, x, begin, size))

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        x, begin, _ = op.inputs
        dtype = begin.dtype.base_dtype
        after = shape_of(x, dtype) - shape_of(op.outputs[0], dtype) - begin
        padded = apply("Pad", grad, apply("Pack", [begin, after], axis=1))
        padded.set_shape(x.dims)
        return [padded]


def window(array: Any, begin: Any, shape: Any) -> np.ndarray:
    return array[(*(slice(first, first + size) for first, size in zip(begin, shape)), ...)]


def _subscript(op: Operation, begin: Any, end: Any, strides: Any) -> tuple[Any, ...]:
    """The NumPy subscript that a strided slice stands for. It always has an ellipsis."""
    length = len(vector(begin, "begin"))
    bounds = zip(begin, vector(end, "end", length), vector(strides, "strides", length))
    items: list[Any] = []
    masks = _masks_of(op.attrs)
    for position, (first, last, step) in enumerate(bounds):
        from_start, to_end, ellipsis, new_axis, shrink = [mask >> position & 1 for mask in masks]
        if ellipsis or new_axis:
            items.append(... if ellipsis else None)
        elif step is not None and (step == 0 or (shrink and step < 0)):
            raise ValueError(f"entry {position} of the slice cannot have a stride of {step}")
        elif shrink:
            items.append(_SOME_INDEX if first is None else first)
        elif step is None or (first is None and not from_start) or (last is None and not to_end):
            items.append(_SOME_SLICE)
        else:
            items.append(slice(None if from_start else first, None if to_end else last, step))
    if items.count(...) > 1:
        raise ValueError("a slice can have only one ellipsis")
    return tuple(items) if ... in items else (*items, ...)


def _sliced_shape(op: Operation, x: Shape, begin: Any, end: Any, strides: Any) -> Shape:
    if x is None or begin is None:
        return None
    items = _subscript(op, begin, end, strides)
    spare = len(x) - (len(items) - 1 - items.count(None))
    if spare < 0:
        raise ValueError(f"shape {describe(x)} has too few axes for {len(x) - spare} indices")
    ellipsis = items.index(...)
    axes = iter(x)
    result: list[int | None] = []
    for item in (*items[:ellipsis], *[slice(None)] * spare, *items[ellipsis + 1 :]):
        size = 1 if item is None else next(axes)
        if item is None or item is _SOME_SLICE:
            result.append(1 if item is None else None)
        elif isinstance(item, slice):
            result.append(None if size is None else len(range(size)[item]))
        elif item is not _SOME_INDEX and size is not None and not -size <= item < size:
            raise ValueError(f"index {item} is outside an axis of size {size} in {describe(x)}")
    return tuple(result)


def _masks(op: Operation) -> dict[str, Any]:
    return {mask: op.attrs[mask] for mask in MASKS}


@register
class StridedSlice(View):
    signature = "input: T, begin: Index, end: Index, strides: Index -> output: T"
    defaults = dict.fromkeys(MASKS, 0)
    static_inputs = ("begin", "end", "strides")

    def shape_rule(self, op: Operation, x: Shape, *bounds: Any) -> Shape:
        return _sliced_shape(op, x, *bounds)

    def view(self, op: Operation, x: np.ndarray, *bounds: np.ndarray) -> np.ndarray:
        return x[_subscript(op, *(bound.tolist() for bound in bounds))]

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        x, *bounds = op.inputs
        shape = shape_of(x, bounds[0].dtype.base_dtype)
        return [apply("StridedSliceGrad", shape, *bounds, grad, **_masks(op))]


@register
class StridedSliceGrad(Assembly):
    signature = "shape: Index, begin: Index, end: Index, strides: Index, dy: T -> output: T"
    defaults = dict.fromkeys(MASKS, 0)
    static_inputs = ("shape", "begin", "end", "strides")

    def shape_rule(self, op: Operation, shape: Any, *others: Any) -> Shape:
        *bounds, dy = others
        shape = sizes(shape, "the shape")
        shapes.merge(_sliced_shape(op, shape, *bounds), dy)
        return shape

    def pieces(self, op: Operation, output: np.ndarray, shape: Any, *others: Any) -> Pieces:
        *bounds, dy = others
        if dy.size < output.size:
            yield output, zero_like(op, output)
        yield output[_subscript(op, *(bound.tolist() for bound in bounds))], dy

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        return [None] * 4 + [apply("StridedSlice", grad, *op.inputs[1:4], **_masks(op))]


@register
class StridedSliceAssign(Update):
    """Writes a value, which may broadcast, into a slice of a variable."""

    signature = (
        "ref: Ref(T), begin: Index, end: Index, strides: Index, value: T -> output_ref: Ref(T)"
    )
    defaults = dict.fromkeys(MASKS, 0)
    updates = ("ref",)

    def shapes(self, op: Operation) -> list[Shape]:
        return [op.inputs[0].dims] * len(op.outputs)

    def compute(self, op: Operation, variable: Any, *others: np.ndarray) -> Any:
        *bounds, value = others
        part = read_as(variable, value.dtype)[_subscript(op, *(b.tolist() for b in bounds))]
        if shapes.broadcast(part.shape, value.shape) != part.shape:
            raise ValueError(
                f"a value of shape {describe(value.shape)} does not fit a slice of shape "
                f"{describe(part.shape)}"
            )
        part[...] = value
        return self.result(op, variable)


register(
    StridedSliceAssign().variant(
        "ResourceStridedSliceAssign",
        signature="ref: resource, begin: Index, end: Index, strides: Index, value: T ->",
    )
)
