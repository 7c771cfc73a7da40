"""Tensor arrays: elements that are each written once during a run.

The ops change the array in place, and pass a meaningless `flow` scalar along to stay in order.
Gradients go through a twin of the array, in which reads become writes and writes become reads.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.dtypes import DType, as_dtype
from nbtfdbg.graph.errors import Element, InvalidArgumentError, UnimplementedError
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, TensorShape, describe
from nbtfdbg.graph.state import RunContext
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common.checks import index_error
from nbtfdbg.ops.control import containers
from nbtfdbg.ops.control.containers import (
    ContainerOp,
    Entry,
    as_index,
    as_indices,
    is_known,
    with_rows,
)

_INDEX = 1  # the position of the index, or indices, among an op's inputs


@dataclass(eq=False)
class TensorArray:
    """The run-time value of a handle. A gradient's twin has the array it mirrors as `forward`."""

    dtype: DType
    size: int = 0
    element_shape: Shape = None
    grows: bool = False
    clears: bool = False
    fixes_shape: bool = False
    forward: TensorArray | None = None
    prefix: tuple[int, ...] = ()  # the sizes that a twin's elements have before `forward`'s
    entries: dict[int, Entry] = field(default_factory=dict)
    was_read: set[int] = field(default_factory=set)
    twins: dict[str, TensorArray] = field(default_factory=dict)
    is_closed: bool = False

    @property
    def length(self) -> int:
        return self.size if self.forward is None else self.forward.length

    def shape_at(self, index: int | None) -> Shape:
        if index in self.entries:
            return self.entries[index].shape
        if self.forward is None or is_known(self.element_shape):
            return self.element_shape
        shape = self.forward.shape_at(index)
        return None if shape is None else self.prefix + shape

    def write(self, op: Operation, indices: Iterable[int], entries: Sequence[Entry]) -> None:
        for index, entry in zip(indices, entries):
            merged = containers.merge_shapes(self.element_shape, entry.shape)
            if self.fixes_shape:
                self.element_shape = merged
            if self.forward is not None:
                entry = self.entries[index].plus(entry) if index in self.entries else entry
            elif index in self.entries or index in self.was_read:
                done = "written" if index in self.entries else "read"
                message = f"Element {index} of the TensorArray was already {done}."
                fix = Fix("write_once")
                raise InvalidArgumentError(None, op, message, fix=fix)
            self.entries[index] = entry
            if index >= self.size:
                self.size = index + 1

    def read(self, op: Operation, index: int) -> Entry:
        if self.clears and index in self.was_read:
            message = f"Element {index} of the TensorArray was cleared when it was first read."
            fix = Fix("keep_after_read")
            raise InvalidArgumentError(None, op, message, fix=fix)
        entry = self.entries.get(index) or self._zeros_at(op, index)
        self.was_read.add(index)
        if self.clears:
            self.entries[index] = Entry(entry.shape)  # its gradient still needs the shape
        return entry

    def _zeros_at(self, op: Operation, index: int) -> Entry:
        shape: Any = self.shape_at(index)
        if not is_known(shape):
            message = f"Element {index} of the TensorArray is read, but was never written."
            fix = Fix("never_written")
            raise InvalidArgumentError(None, op, message, fix=fix)
        return Entry(shape)


def _array(handle: Any, element: Tensor | None = None) -> TensorArray:
    array = containers.as_container(handle, TensorArray)
    if array.is_closed:
        raise ValueError("the TensorArray is closed")
    if element is not None and array.dtype is not element.dtype.base_dtype:
        raise containers.dtype_error(array.dtype, element)
    return array


def _check_reads(op: Operation, array: TensorArray, indices: np.ndarray) -> None:
    length = array.length
    for index in indices.ravel().tolist():
        if not 0 <= index < length:
            raise index_error(op, _INDEX, indices, length, "elements in the TensorArray")


def _check_writes(op: Operation, array: TensorArray, indices: np.ndarray) -> None:
    for position, index in enumerate(indices.ravel().tolist()):
        if index < 0 or (index >= array.length and not array.grows):
            message = f"Index {index} cannot be written in a TensorArray of size {array.length}."
            fix = Fix("write_out_of_range")
            element = Element(_INDEX, (position,) * indices.ndim)
            raise InvalidArgumentError(None, op, message, element=element, fix=fix)


def _shape_without_elements(op: Operation, shape: Shape) -> Any:
    if not is_known(shape):
        message = f"No elements are taken, and their shape {describe(shape)} is not fully known."
        raise UnimplementedError(None, op, message, fix=Fix("give_element_shape"))
    return shape


def _declared_shape(handle: Tensor) -> Shape:
    op = handle.op
    while op.type in ("Enter", "Switch", "Identity"):
        op = op.inputs[0].op
    return op.attrs["element_shape"].sizes if op.type == "TensorArrayV3" else None


def _twin(op: Operation, flow: Tensor) -> list[Tensor]:
    """The handle and flow of the array for gradients. Each call of `tf.gradients` has its own."""
    return apply("TensorArrayGradV3", op.inputs[0], flow, source=op.graph.scopes.gradient_scope)


@register
class TensorArrayV3(ContainerOp):
    signature = "size: int32 -> handle: resource, flow: float32"
    defaults = {
        "element_shape": TensorShape(None),
        "dynamic_size": False,
        "clear_after_read": True,
        "identical_element_shapes": False,
        "tensor_array_name": "",
    }

    def execute(self, op: Operation, context: RunContext, size: np.ndarray) -> Any:
        if as_index(size, "the size") < 0:
            raise ValueError(f"the size cannot be negative, but is {size}")
        array = TensorArray(
            as_dtype(op.attrs["dtype"]),
            int(size),
            op.attrs["element_shape"].sizes,
            grows=op.attrs["dynamic_size"],
            clears=op.attrs["clear_after_read"],
            fixes_shape=op.attrs["identical_element_shapes"],
        )
        return array, 0


@register
class TensorArrayGradV3(ContainerOp):
    signature = "handle: resource, flow_in: float32 -> grad_handle: resource, flow_out: float32"

    def execute(
        self, op: Operation, context: RunContext, handle: Any, flow: Any, prefix: Any = None
    ) -> Any:
        array, source = _array(handle), op.attrs["source"]
        if source not in array.twins:
            sizes = () if prefix is None else tuple(as_indices(prefix, "shape_to_prepend"))
            array.twins[source] = TensorArray(array.dtype, forward=array, prefix=sizes)
        return array.twins[source], 0


register(
    TensorArrayGradV3().variant(
        "TensorArrayGradWithShape",
        signature="handle: resource, flow_in: float32, shape_to_prepend: int32 "
        "-> grad_handle: resource, flow_out: float32",
    )
)


@register
class TensorArraySizeV3(ContainerOp):
    signature = "handle: resource, flow_in: float32 -> size: int32"

    def execute(self, op: Operation, context: RunContext, handle: Any, flow: Any) -> int:
        return _array(handle).length


@register
class TensorArrayCloseV3(ContainerOp):
    signature = "handle: resource ->"

    def execute(self, op: Operation, context: RunContext, handle: Any) -> None:
        array = containers.as_container(handle, TensorArray)
        array.is_closed, array.entries = True, {}


@register
class TensorArrayReadV3(ContainerOp):
    signature = "handle: resource, index: int32, flow_in: float32 -> value: dtype"

    def shapes(self, op: Operation) -> list[Shape]:
        shapes.with_rank(op.inputs[_INDEX].dims, 0)
        return [_declared_shape(op.inputs[0])]

    def execute(
        self, op: Operation, context: RunContext, handle: Any, index: np.ndarray, flow: Any
    ) -> Any:
        array = _array(handle, op.outputs[0])
        _check_reads(op, array, index)
        return containers.give(context, array.read(op, as_index(index)), array.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        twin, flow = _twin(op, op.inputs[2])
        return [None, None, apply("TensorArrayWriteV3", twin, op.inputs[1], grad, flow)]


@register
class TensorArrayWriteV3(ContainerOp):
    signature = "handle: resource, index: int32, value: T, flow_in: float32 -> flow_out: float32"

    def execute(
        self, op: Operation, context: RunContext, handle: Any, index: Any, value: Any, flow: Any
    ) -> int:
        array = _array(handle, op.inputs[2])
        _check_writes(op, array, index)
        array.write(op, [as_index(index)], [containers.hold(context, value, 2)])
        return 0

    def gradient(self, op: Operation, flow: Tensor) -> list[Tensor | None]:
        twin, _ = _twin(op, flow)
        grad = apply("TensorArrayReadV3", twin, op.inputs[1], flow, dtype=op.attrs["T"])
        return [None, None, grad, flow]


@register
class TensorArrayGatherV3(ContainerOp):
    signature = "handle: resource, indices: int32, flow_in: float32 -> value: dtype"
    defaults = {"element_shape": TensorShape(None)}

    def shapes(self, op: Operation) -> list[Shape]:
        element = shapes.merge(_declared_shape(op.inputs[0]), op.attrs["element_shape"].sizes)
        return [with_rows(containers.length_of(op.inputs[_INDEX]), element)]

    def execute(
        self, op: Operation, context: RunContext, handle: Any, indices: np.ndarray, flow: Any
    ) -> np.ndarray:
        array = _array(handle, op.outputs[0])
        array.element_shape = shapes.merge(array.element_shape, op.attrs["element_shape"].sizes)
        _check_reads(op, array, indices)
        entries = [array.read(op, index) for index in as_indices(indices)]
        shape = entries[0].shape if entries else _shape_without_elements(op, array.shape_at(None))
        return containers.give_stacked(context, entries, shape, array.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        twin, flow = _twin(op, op.inputs[2])
        return [None, None, apply("TensorArrayScatterV3", twin, op.inputs[1], grad, flow)]


@register
class TensorArrayScatterV3(ContainerOp):
    signature = "handle: resource, indices: int32, value: T, flow_in: float32 -> flow_out: float32"

    def execute(
        self, op: Operation, context: RunContext, handle: Any, indices: Any, value: Any, flow: Any
    ) -> int:
        array, places = _array(handle, op.inputs[2]), as_indices(indices)
        _check_writes(op, array, indices)
        array.write(op, places, containers.hold_rows(context, value, 2, len(places)))
        if array.fixes_shape:  # even no rows have a shape, which their gradient needs
            array.element_shape = shapes.merge(array.element_shape, value.shape[1:])
        return 0

    def gradient(self, op: Operation, flow: Tensor) -> list[Tensor | None]:
        twin, _ = _twin(op, flow)
        _, indices, value, _ = op.inputs
        attrs = {"dtype": value.dtype, "element_shape": value.shape[1:]}
        return [None, None, apply("TensorArrayGatherV3", twin, indices, flow, **attrs), flow]


@register
class TensorArrayConcatV3(ContainerOp):
    signature = "handle: resource, flow_in: float32 -> value: dtype, lengths: int64"
    defaults = {"element_shape_except0": TensorShape(None)}

    def shapes(self, op: Operation) -> list[Shape]:
        return [with_rows(None, op.attrs["element_shape_except0"].sizes), (None,)]

    def execute(self, op: Operation, context: RunContext, handle: Any, flow: Any) -> Any:
        array, row = _array(handle, op.outputs[0]), op.attrs["element_shape_except0"].sizes
        entries = [array.read(op, index) for index in containers.every_index(array.length)]
        if entries:
            row = shapes.merge(row, containers.row_shape(entries[0].shape))
        return containers.give_joined(
            context, entries, _shape_without_elements(op, row), array.dtype
        )

    def gradient(self, op: Operation, grad: Tensor, _: None) -> list[Tensor | None]:
        twin, flow = _twin(op, op.inputs[1])
        return [None, apply("TensorArraySplitV3", twin, grad, op.outputs[1], flow)]


@register
class TensorArraySplitV3(ContainerOp):
    signature = "handle: resource, value: T, lengths: int64, flow_in: float32 -> flow_out: float32"

    def execute(
        self, op: Operation, context: RunContext, handle: Any, value: Any, lengths: Any, flow: Any
    ) -> int:
        array = _array(handle, op.inputs[1])
        parts = containers.hold_parts(context, value, 1, lengths)
        if len(parts) < array.length or (len(parts) > array.length and not array.grows):
            raise ValueError(f"{len(parts)} parts do not fit a TensorArray of size {array.length}")
        array.write(op, range(len(parts)), parts)
        return 0

    def gradient(self, op: Operation, flow: Tensor) -> list[Tensor | None]:
        twin, _ = _twin(op, flow)
        value = op.inputs[1]
        attrs = {"dtype": value.dtype, "element_shape_except0": value.shape[1:]}
        joined, _ = apply("TensorArrayConcatV3", twin, flow, **attrs)
        # The array may have grown since the split.
        return [None, joined[: apply("Shape", value)[0]], None, flow]
