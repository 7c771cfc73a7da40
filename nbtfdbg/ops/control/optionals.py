"""Optionals: variants that hold some tensors or nothing. They also let a list hold a handle."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph.dtypes import DType, as_dtype
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, TensorShape
from nbtfdbg.graph.state import RunContext
from nbtfdbg.ops.control.containers import ContainerOp, Entry, as_container, dtype_error, give, hold


class _Component(NamedTuple):
    dtype: DType
    entry: Entry


class Optional:
    def __init__(self, components: list[_Component] | None) -> None:
        self.components = components

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray]) -> Optional:
        return cls([_Component(as_dtype(x.dtype), Entry(x.shape, (x,))) for x in arrays])


@register
class OptionalNone(ContainerOp):
    signature = "-> optional: variant"

    def execute(self, op: Operation, context: RunContext) -> Optional:
        return Optional(None)


@register
class OptionalFromValue(ContainerOp):
    signature = "components: Toutput_types... -> optional: variant"

    def execute(self, op: Operation, context: RunContext, *values: Any) -> Optional:
        entries = [hold(context, value, input) for input, value in enumerate(values)]
        return Optional(list(map(_Component, op.attrs["Toutput_types"], entries)))


@register
class OptionalHasValue(ContainerOp):
    signature = "optional: variant -> has_value: bool"

    def execute(self, op: Operation, context: RunContext, optional: Any) -> bool:
        return as_container(optional, Optional).components is not None


@register
class OptionalGetValue(ContainerOp):
    signature = "optional: variant -> components: output_types..."

    def shapes(self, op: Operation) -> list[Shape]:
        return [TensorShape(shape).sizes for shape in op.attrs["output_shapes"]]

    def execute(self, op: Operation, context: RunContext, optional: Any) -> list[Any]:
        components = as_container(optional, Optional).components or []
        if len(components) != len(op.outputs):
            raise ValueError(f"the optional holds {len(components)} values, not {len(op.outputs)}")
        for component, output in zip(components, op.outputs):
            if component.dtype is not output.dtype.base_dtype:
                raise dtype_error(component.dtype, output)
        return [give(context, entry, dtype) for dtype, entry in components]
