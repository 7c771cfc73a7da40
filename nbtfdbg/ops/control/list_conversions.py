"""Ops that turn a tensor's rows into the elements of a tensor list, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, TensorShape
from nbtfdbg.graph.state import RunContext
from nbtfdbg.ops.builder.build import apply, shape_of, zeros_like
from nbtfdbg.ops.common.checks import check_indices
from nbtfdbg.ops.control import containers
from nbtfdbg.ops.control.containers import (
    ContainerOp,
    Entry,
    as_index,
    as_indices,
    row_shape,
    with_rows,
)
from nbtfdbg.ops.control.list_values import TensorList
from nbtfdbg.ops.control.tensor_lists import (
    ELEMENTS,
    as_list,
    as_shape,
    element_shape,
    length,
    static_element_shape,
    unset_like,
)


def _stacked(context: RunContext, items: TensorList, indices: Any, stated: Any) -> np.ndarray:
    found = [items.get(index) for index in indices]
    shape = items.full_shape(as_shape(stated), found)
    entries = [entry or Entry(shape) for entry in found]
    return containers.give_stacked(context, entries, shape, items.element_dtype)


def _scattered(
    context: RunContext, items: TensorList, rows: np.ndarray, input: int, indices: np.ndarray
) -> TensorList:
    places = as_indices(indices)
    return items.with_entries(zip(places, containers.hold_rows(context, rows, input, len(places))))


def _gather_rows(grads: Tensor, indices: Tensor, like: Tensor) -> Tensor:
    return apply("TensorListGather", grads, indices, shape_of(like)[1:], element_dtype=like.dtype)


@register
class TensorListFromTensor(ContainerOp):
    signature = "tensor: element_dtype, element_shape: shape_type -> output_handle: variant"

    def execute(self, op: Operation, context: RunContext, rows: Any, shape: Any) -> TensorList:
        shapes.merge(as_shape(shape), row_shape(rows.shape))
        items = TensorList(op.attrs["element_dtype"], as_shape(shape))
        return items.with_entries(enumerate(containers.hold_rows(context, rows, 0)))

    def gradient(self, op: Operation, grads: Tensor) -> list[Tensor | None]:
        rows = op.inputs[0]
        return [apply("TensorListStack", grads, shape_of(rows)[1:], element_dtype=rows.dtype), None]


@register
class TensorListStack(ContainerOp):
    signature = "input_handle: variant, element_shape: int32 -> tensor: element_dtype"
    defaults = {"num_elements": -1}

    def shapes(self, op: Operation) -> list[Shape]:
        count = op.attrs["num_elements"]
        return [with_rows(None if count < 0 else count, static_element_shape(*op.inputs))]

    def execute(self, op: Operation, context: RunContext, handle: Any, shape: Any) -> np.ndarray:
        items, expected = as_list(handle, op.outputs[0]), op.attrs["num_elements"]
        if expected not in (-1, items.length):
            raise ValueError(f"the list has {items.length} elements, not {expected}")
        return _stacked(context, items, containers.every_index(items.length), shape)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        return [apply("TensorListFromTensor", grad, element_shape(op.inputs[0])), None]


@register
class TensorListGather(ContainerOp):
    signature = (
        "input_handle: variant, indices: int32, element_shape: int32 -> values: element_dtype"
    )

    def shapes(self, op: Operation) -> list[Shape]:
        handle, indices, stated = op.inputs
        return [with_rows(containers.length_of(indices), static_element_shape(handle, stated))]

    def execute(
        self, op: Operation, context: RunContext, handle: Any, indices: Any, shape: Any
    ) -> np.ndarray:
        items = as_list(handle, op.outputs[0])
        check_indices(op, 1, indices, items.length, ELEMENTS)
        return _stacked(context, items, as_indices(indices), shape)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        handle, indices, _ = op.inputs
        # An element that was taken twice gets the sum of both gradients.
        distinct, segments = apply("Unique", indices)
        sums = apply("UnsortedSegmentSum", grad, segments, apply("Size", distinct))
        empty = unset_like(handle, grad.dtype)
        return [apply("TensorListScatterIntoExistingList", empty, sums, distinct), None, None]


@register
class TensorListScatter(ContainerOp):
    signature = (
        "tensor: element_dtype, indices: int32, element_shape: shape_type -> output_handle: variant"
    )

    def execute(
        self, op: Operation, context: RunContext, rows: Any, indices: Any, shape: Any, *count: Any
    ) -> TensorList:
        size = as_index(count[0], "num_elements") if count else -1
        if size != -1:
            check_indices(op, 1, indices, size, ELEMENTS)
        items = TensorList(op.attrs["element_dtype"], as_shape(shape), 0 if size == -1 else size)
        return _scattered(context, items, rows, 0, indices)

    def gradient(self, op: Operation, grads: Tensor) -> list[Tensor | None]:
        rows, indices, *others = op.inputs
        return [_gather_rows(grads, indices, rows), None, *[None] * len(others)]


register(
    TensorListScatter().variant(
        "TensorListScatterV2",
        signature="tensor: element_dtype, indices: int32, element_shape: shape_type, "
        "num_elements: int32 -> output_handle: variant",
    )
)


@register
class TensorListScatterIntoExistingList(ContainerOp):
    signature = (
        "input_handle: variant, tensor: element_dtype, indices: int32 -> output_handle: variant"
    )

    def execute(
        self, op: Operation, context: RunContext, handle: Any, rows: Any, indices: Any
    ) -> TensorList:
        return _scattered(context, as_list(handle, op.inputs[1]), rows, 1, indices)

    def gradient(self, op: Operation, grads: Tensor) -> list[Tensor | None]:
        handle, rows, indices = op.inputs
        rest = apply(op.type, grads, zeros_like(rows), indices)
        rest = apply("TensorListResize", rest, length(handle))
        return [rest, _gather_rows(grads, indices, rows), None]


@register
class TensorListConcatV2(ContainerOp):
    """`leading_dims` gives the lengths of the elements that are not set."""

    signature = (
        "input_handle: variant, element_shape: shape_type, leading_dims: int64 "
        "-> tensor: element_dtype, lengths: int64"
    )

    def shapes(self, op: Operation) -> list[Shape]:
        return [with_rows(None, row_shape(static_element_shape(*op.inputs[:2]))), (None,)]

    def execute(
        self, op: Operation, context: RunContext, handle: Any, shape: Any, leading: Any
    ) -> Any:
        lengths = as_indices(leading, "leading_dims")
        return _joined(context, as_list(handle, op.outputs[0]), as_shape(shape), lengths)

    def gradient(self, op: Operation, grad: Tensor, _: None) -> list[Tensor | None]:
        grads = apply("TensorListSplit", grad, element_shape(op.inputs[0]), op.outputs[1])
        return [grads, *[None] * (len(op.inputs) - 1)]


@register
class TensorListConcat(TensorListConcatV2):
    signature = "input_handle: variant -> tensor: element_dtype, lengths: int64"
    defaults = {"element_shape": TensorShape(None)}

    def shapes(self, op: Operation) -> list[Shape]:
        shape = shapes.merge(static_element_shape(op.inputs[0]), op.attrs["element_shape"].sizes)
        return [with_rows(None, row_shape(shape)), (None,)]

    def execute(self, op: Operation, context: RunContext, handle: Any) -> Any:  # type: ignore[override]
        items = as_list(handle, op.outputs[0])
        return _joined(context, items, op.attrs["element_shape"].sizes, [])


def _joined(context: RunContext, items: TensorList, stated: Shape, lengths: list[int]) -> Any:
    found = [items.get(index) for index in containers.every_index(items.length)]
    row = shapes.merge(row_shape(items.element_shape), row_shape(stated))
    if first := next(filter(None, found), None):
        row = shapes.merge(row, row_shape(first.shape))
    if row is None or None in row:
        raise ValueError(f"no element that is set completes the row shape {shapes.describe(row)}")

    def zeros(index: int) -> Entry:
        count = lengths[index] if index < len(lengths) else None
        others = found if count is None else []
        return Entry(items.full_shape(shapes.merge(stated, (count, *row)), others))

    entries = [entry or zeros(index) for index, entry in enumerate(found)]
    return containers.give_joined(context, entries, row, items.element_dtype)


@register
class TensorListSplit(ContainerOp):
    signature = (
        "tensor: element_dtype, element_shape: shape_type, lengths: int64 -> output_handle: variant"
    )

    def execute(
        self, op: Operation, context: RunContext, value: Any, shape: Any, lengths: Any
    ) -> TensorList:
        items = TensorList(op.attrs["element_dtype"], as_shape(shape))
        return items.with_entries(enumerate(containers.hold_parts(context, value, 0, lengths)))

    def gradient(self, op: Operation, grads: Tensor) -> list[Tensor | None]:
        value, _, lengths = op.inputs
        return [concatenated(grads, shape_of(value), value.dtype, lengths), None, None]


def concatenated(handle: Tensor, like: Tensor, dtype: Any, lengths: Any = ()) -> Tensor:
    """A list's elements end to end. Their rows are like those of a tensor of shape `like`."""
    shape = apply("ConcatV2", [[-1], like[1:]], 0)
    return apply("TensorListConcatV2", handle, shape, lengths, element_dtype=dtype)[0]
