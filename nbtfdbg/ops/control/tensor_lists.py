"""Tensor lists, made and used one element at a time. The gradient of a list is a list."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.graph.state import RunContext
from nbtfdbg.ops.builder.build import apply, constant_shape, shape_of, zeros_like
from nbtfdbg.ops.common.checks import check_indices
from nbtfdbg.ops.control import containers
from nbtfdbg.ops.control.containers import ContainerOp, Entry, as_index, give, hold
from nbtfdbg.ops.control.list_values import TensorList

ANY_SHAPE = -1  # as an `element_shape` input
NO_LIMIT = -1  # as a `max_num_elements` input
ELEMENTS = "elements in the list"


def as_list(value: Any, element: Tensor | None = None) -> TensorList:
    """A kernel's input as a list, which must hold the dtype of `element`."""
    found = containers.as_container(value, TensorList)
    if element is not None and found.element_dtype is not element.dtype.base_dtype:
        raise containers.dtype_error(found.element_dtype, element)
    return found


def as_shape(value: np.ndarray) -> Shape:
    """The shape that an `element_shape` input describes."""
    if value.ndim == 0 and value.item() == ANY_SHAPE:
        return None
    sizes = containers.as_indices(value, "an element shape other than -1")
    return tuple(None if size < 0 else size for size in sizes)


def static_element_shape(handle: Tensor, stated: Tensor | None = None) -> Shape:
    """What the op that made a list, and the input `stated`, say of its elements before a run."""
    op = handle.op
    while op.inputs and op.inputs[0].dtype is dtypes.variant and _keeps_element_shape(op):
        op = op.inputs[0].op
    named = zip(op.input_arguments(), op.inputs)
    declared = next((t for argument, t in named if argument.name == "element_shape"), None)
    if op.inputs and op.inputs[0].dtype is dtypes.variant:  # a list taken out of another
        declared = None
    first, second = (
        constant_shape(t) if t is not None and t.rank else None for t in (declared, stated)
    )
    return shapes.merge(first, second)


def _keeps_element_shape(op: Operation) -> bool:
    is_update = op.type.startswith("TensorList") and op.attrs.get("element_dtype") != dtypes.variant
    return is_update or op.type in ("Identity", "Enter", "Switch", "ZerosLike")


def length(handle: Tensor) -> Tensor:
    return apply("TensorListLength", handle)


def element_shape(handle: Tensor) -> Tensor:
    return apply("TensorListElementShape", handle, shape_type=dtypes.int32)


def unset_like(handle: Tensor, dtype: dtypes.DType) -> Tensor:
    """A list like `handle` whose elements all read as zeros."""
    return apply("TensorListReserve", element_shape(handle), length(handle), element_dtype=dtype)


def _item(context: RunContext, items: TensorList, index: int, shape: np.ndarray) -> Any:
    entry = items.get(index)
    if entry is None:
        entry = Entry(items.full_shape(as_shape(shape), (other for _, other in items.items())))
    return give(context, entry, items.element_dtype)


@register
class EmptyTensorList(ContainerOp):
    signature = "element_shape: shape_type, max_num_elements: int32 -> handle: variant"

    def execute(self, op: Operation, context: RunContext, shape: Any, most: Any) -> TensorList:
        capacity = as_index(most, "max_num_elements")
        return TensorList(op.attrs["element_dtype"], as_shape(shape), capacity=capacity)


@register
class TensorListReserve(ContainerOp):
    signature = "element_shape: shape_type, num_elements: int32 -> handle: variant"

    def execute(self, op: Operation, context: RunContext, shape: Any, count: Any) -> TensorList:
        return TensorList(op.attrs["element_dtype"], as_shape(shape), as_index(count, "the length"))


@register
class TensorListLength(ContainerOp):
    signature = "input_handle: variant -> length: int32"

    def execute(self, op: Operation, context: RunContext, handle: Any) -> int:
        return as_list(handle).length


@register
class TensorListElementShape(ContainerOp):
    signature = "input_handle: variant -> element_shape: shape_type"

    def shapes(self, op: Operation) -> list[Shape]:
        shape = static_element_shape(op.inputs[0])
        return [None if shape is None else (len(shape),)]

    def execute(self, op: Operation, context: RunContext, handle: Any) -> np.ndarray:
        shape = as_list(handle).element_shape
        return np.array(ANY_SHAPE if shape is None else [-1 if s is None else s for s in shape])


@register
class TensorListResize(ContainerOp):
    signature = "input_handle: variant, size: int32 -> output_handle: variant"

    def execute(self, op: Operation, context: RunContext, handle: Any, size: Any) -> TensorList:
        return as_list(handle).resized(as_index(size, "the size"))

    def gradient(self, op: Operation, grads: Tensor) -> list[Tensor | None]:
        return [apply("TensorListResize", grads, length(op.inputs[0])), None]


@register
class TensorListPushBack(ContainerOp):
    signature = "input_handle: variant, tensor: element_dtype -> output_handle: variant"

    def execute(self, op: Operation, context: RunContext, handle: Any, value: Any) -> TensorList:
        return as_list(handle, op.inputs[1]).pushed(hold(context, value, 1))

    def gradient(self, op: Operation, grads: Tensor) -> list[Tensor]:
        value = op.inputs[1]
        return apply("TensorListPopBack", grads, shape_of(value), element_dtype=value.dtype)


@register
class TensorListPopBack(ContainerOp):
    signature = (
        "input_handle: variant, element_shape: int32 "
        "-> output_handle: variant, tensor: element_dtype"
    )

    def shapes(self, op: Operation) -> list[Shape]:
        return [(), static_element_shape(*op.inputs)]

    def execute(self, op: Operation, context: RunContext, handle: Any, shape: Any) -> Any:
        items = as_list(handle, op.outputs[1])
        if not items.length:
            raise ValueError("the list is empty")
        return items.popped(), _item(context, items, items.length - 1, shape)

    def gradient(self, op: Operation, grads: Tensor, grad: Tensor | None) -> list[Tensor | None]:
        grad = zeros_like(op.outputs[1]) if grad is None else grad
        return [apply("TensorListPushBack", grads, grad), None]


@register
class TensorListGetItem(ContainerOp):
    signature = "input_handle: variant, index: int32, element_shape: Tshape -> item: element_dtype"
    defaults = {"Tshape": dtypes.int32}

    def shapes(self, op: Operation) -> list[Shape]:
        return [static_element_shape(op.inputs[0], op.inputs[2])]

    def execute(
        self, op: Operation, context: RunContext, handle: Any, index: Any, shape: Any
    ) -> Any:
        items, place = as_list(handle, op.outputs[0]), as_index(index)
        if not 0 <= place < items.length:
            check_indices(op, 1, index, items.length, ELEMENTS)
        return _item(context, items, place, shape)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        handle, index, _ = op.inputs
        return [apply("TensorListSetItem", unset_like(handle, grad.dtype), index, grad), None, None]


@register
class TensorListSetItem(ContainerOp):
    signature = "input_handle: variant, index: int32, item: element_dtype -> output_handle: variant"
    defaults = {"resize_if_index_out_of_bounds": False}

    def execute(
        self, op: Operation, context: RunContext, handle: Any, index: Any, value: Any
    ) -> TensorList:
        items, place = as_list(handle, op.inputs[2]), as_index(index)
        if place < 0 or (place >= items.length and not op.attrs["resize_if_index_out_of_bounds"]):
            check_indices(op, 1, index, items.length, ELEMENTS)
        return items.with_entries([(place, hold(context, value, 2))])

    def gradient(self, op: Operation, grads: Tensor) -> list[Tensor | None]:
        handle, index, item = op.inputs
        grad = apply("TensorListGetItem", grads, index, shape_of(item), element_dtype=item.dtype)
        rest = apply("TensorListSetItem", grads, index, zeros_like(item))
        if op.attrs["resize_if_index_out_of_bounds"]:
            rest = apply("TensorListResize", rest, length(handle))
        return [rest, None, grad]


class _EachList(ContainerOp):
    """Works on a tensor of lists."""

    def shapes(self, op: Operation) -> list[Shape]:
        return [op.inputs[0].dims]

    def tensor_of(self, lists: list[TensorList], shape: tuple[int, ...]) -> Any:
        return np.array(lists, object).reshape(shape) if shape else lists[0]


@register
class TensorListPushBackBatch(_EachList):
    signature = "input_handles: variant, tensor: element_dtype -> output_handles: variant"

    def execute(self, op: Operation, context: RunContext, handles: Any, rows: Any) -> Any:
        (count,) = shapes.with_rank(np.shape(handles), 1)
        entries = containers.hold_rows(context, rows, 1, count)
        lists = [as_list(h, op.inputs[1]).pushed(entry) for h, entry in zip(handles, entries)]
        return self.tensor_of(lists, handles.shape)


@register
class TensorListConcatLists(_EachList):
    signature = "input_a: variant, input_b: variant -> output: variant"

    def execute(self, op: Operation, context: RunContext, heads: Any, tails: Any) -> Any:
        shapes.merge(np.shape(heads), np.shape(tails))
        pairs = zip(np.ravel(heads), np.ravel(tails))
        return self.tensor_of([_joined(as_list(a), as_list(b)) for a, b in pairs], np.shape(heads))


def _joined(head: TensorList, tail: TensorList) -> TensorList:
    if head.element_dtype is not tail.element_dtype:
        raise ValueError(f"{head!r} and {tail!r} cannot be joined")
    shapes.merge(head.element_shape, tail.element_shape)
    moved = ((head.length + index, entry) for index, entry in tail.items())
    return head.resized(head.length + tail.length).with_entries(moved)
