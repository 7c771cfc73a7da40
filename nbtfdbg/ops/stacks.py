"""The stacks in which TensorFlow's loop gradients save the values of each forward pass."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbtfdbg.graph.dtypes import DType, as_dtype
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.graph.state import RunContext
from nbtfdbg.ops.containers import (
    ContainerOp,
    Entry,
    as_container,
    as_index,
    check_dtype,
    give,
    hold,
)


@dataclass(eq=False)
class Stack:
    dtype: DType
    capacity: int  # negative for no limit
    entries: list[Entry] = field(default_factory=list)
    is_closed: bool = False


def _open_stack(handle: Any) -> Stack:
    stack = as_container(handle, Stack)
    if stack.is_closed:
        raise ValueError("the stack is closed")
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
        stack = _open_stack(handle)
        check_dtype(stack.dtype, op.inputs[1])
        if len(stack.entries) == stack.capacity:
            raise ValueError(f"the stack is full, with {stack.capacity} elements")
        stack.entries.append(entry := hold(context, value, 1))
        return give(context, entry, stack.dtype)


@register
class StackPopV2(ContainerOp):
    signature = "handle: resource -> elem: elem_type"

    def shapes(self, op: Operation) -> list[Shape]:
        return [None]

    def execute(self, op: Operation, context: RunContext, handle: Any) -> Any:
        stack = _open_stack(handle)
        check_dtype(stack.dtype, op.outputs[0])
        if not stack.entries:
            raise ValueError("the stack is empty")
        return give(context, stack.entries.pop(), stack.dtype)


@register
class StackCloseV2(ContainerOp):
    signature = "handle: resource ->"

    def execute(self, op: Operation, context: RunContext, handle: Any) -> None:
        stack = as_container(handle, Stack)
        stack.is_closed, stack.entries = True, []
