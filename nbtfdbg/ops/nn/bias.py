"""Adding one number to each channel, and the channel layouts that normalisation shares."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.errors import Element
from nbtfdbg.graph.faults import Explanation, Fault, format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.reductions import reduce
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common.elementwise import NUMBERS
from nbtfdbg.ops.common.precision import run_widened
from nbtfdbg.ops.common.shape_rules import ShapeRule, replaced, require_rank_at_least

_CHANNEL_AXES = {"NHWC": -1, "NDHWC": -1, "NCHW": 1, "NCDHW": 1}


def channel_axis(op: Operation, rank: int) -> int:
    layout = op.attrs.get("data_format", "NHWC")
    if layout not in _CHANNEL_AXES:
        raise ValueError(f"data_format must be one of {', '.join(_CHANNEL_AXES)}, not {layout!r}")
    return _CHANNEL_AXES[layout] % rank


def other_axes(op: Operation, rank: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(rank) if axis != channel_axis(op, rank))


def channel_count(op: Operation, shape: Shape, *vectors: Shape) -> int | None:
    """The number of channels in `shape`. Each of `vectors` must have one entry for each."""
    require_rank_at_least(shape, 2)
    count = None if shape is None else shape[channel_axis(op, len(shape))]
    for vector in vectors:
        if not shapes.are_compatible(vector, (count,)):
            raise ValueError(
                f"shape {shapes.describe(vector)} is not one number for each channel of "
                f"{shapes.describe(shape)}"
            )
        count = vector[0] if count is None and vector else count
    return count


def along_channels(op: Operation, vector: np.ndarray, rank: int) -> np.ndarray:
    """A view of one number for each channel that broadcasts to the whole tensor."""
    return vector.reshape(vector.size, *[1] * (rank - 1 - channel_axis(op, rank)))


def _add(x: Any, bias: Any) -> Any:
    return x + bias


@register
class BiasAddV1(ShapeRule):
    signature = "value: T, bias: T -> output: T"
    is_monotone = True
    allowed_types = NUMBERS

    def shape_rule(self, op: Operation, value: Shape, bias: Shape) -> Shape:
        count = channel_count(op, value, bias)
        return None if value is None else replaced(value, channel_axis(op, len(value)), count)

    def bind(self, op: Operation, program: Program, value: np.ndarray, bias: np.ndarray) -> Any:
        self.output_shape(op, value, bias)
        return elementwise(program, _add, value, along_channels(op, bias, value.ndim))

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [grad, apply("BiasAddGrad", grad, data_format=op.attrs.get("data_format"))]

    def explain(self, fault: Fault) -> Explanation | None:
        channel = fault.position[channel_axis(fault.op, len(fault.position))]
        terms = Element(0, fault.position), Element(1, (channel,))
        if not np.isnan(fault.value):
            return None
        value, bias = (f"{fault.quote(term)} = {format_number(fault.at(term))}" for term in terms)
        return Explanation(
            f"it adds {value} to {bias}, and infinities of opposite signs have no sum",
            Fix("mask_after_bias"),
            terms,
        )


@register
class BiasAdd(BiasAddV1):
    defaults = {"data_format": "NHWC"}


@register
class BiasAddGrad(ShapeRule):
    signature = "out_backprop: T -> output: T"
    defaults = BiasAdd.defaults
    allowed_types = NUMBERS

    def shape_rule(self, op: Operation, grad: Shape) -> Shape:
        return (channel_count(op, grad),)

    def bind(self, op: Operation, program: Program, grad: np.ndarray) -> np.ndarray:
        self.output_shape(op, grad)
        return run_widened(program, reduce, "sum", grad, other_axes(op, grad.ndim))

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        zeros = apply("ZerosLike", op.inputs[0])
        return apply("BiasAdd", zeros, grad, data_format=op.attrs["data_format"])
