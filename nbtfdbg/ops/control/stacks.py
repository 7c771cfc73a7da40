"""The stacks in which TensorFlow's loop gradients save the values of each forward pass."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbtfdbg.graph.dtypes import DType, as_dtype
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.graph.state import RunContext
from nbtfdbg.ops.control.containers import ContainerOp, as_container, as_index, dtype_error


@dataclass(eq=False)
class Stack:
    dtype: DType
    capacity: int  # negative for no limit
    elements: list[Any] = field(default_factory=list)  # never summed, so they need no `Entry`
    is_closed: bool = False


def _open_stack(handle: Any, element: Tensor) -> Stack:
    stack = as_container(handle, Stack)
    if stack.is_closed:
        raise ValueError("the stack is closed")
    if stack.dtype is not element.dtype.base_dtype:
        raise dtype_error(stack.dtype, element)
    return stack


@register
class StackV2(ContainerOp):
    signature = "max_size: int32 -> handle: resource"
    defaults = {"stack_name": ""}

    def execute(self, op: Operation, context: RunContext, max_size: np.ndarray) -> Stack:
        return Stack(as_dtype(op.attrs["elem_type"]), as_index(max_size, "max_size"))


@register
class StackPushV2(ContainerOp):
    signature = "handle: resource, elem: T -> output: T"
    defaults = {"swap_memory": False}

    def shapes(self, op: Operation) -> list[Shape]:
        return [op.inputs[1].dims]

    def execute(self, op: Operation, context: RunContext, handle: Any, value: Any) -> Any:
        stack = _open_stack(handle, op.inputs[1])
        if len(stack.elements) == stack.capacity:
            raise ValueError(f"the stack is full, with {stack.capacity} elements")
        if isinstance(value, np.ndarray):
            value = context.recall(context.keep(value, 1))
        stack.elements.append(value)
        return value


@register
class StackPopV2(ContainerOp):
    signature = "handle: resource -> elem: elem_type"

    def shapes(self, op: Operation) -> list[Shape]:
        return [None]

    def execute(self, op: Operation, context: RunContext, handle: Any) -> Any:
        stack = _open_stack(handle, op.outputs[0])
        if not stack.elements:
            raise ValueError("the stack is empty")
        value = stack.elements.pop()
        return context.recall(value) if isinstance(value, np.ndarray) else value


@register
class StackCloseV2(ContainerOp):
    signature = "handle: resource ->"

    def execute(self, op: Operation, context: RunContext, handle: Any) -> None:
        stack = as_container(handle, Stack)
        stack.is_closed, stack.elements = True, []
