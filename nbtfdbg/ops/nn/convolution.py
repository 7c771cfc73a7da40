"""Convolutions in two and three dimensions, grouped and depthwise, and their gradients.

A convolution relates three tensors: images, filters and an output. Each op here gives one of them
from the other two, and is linear in both. So the ops of one family are each other's gradients.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Dims
from nbtfdbg.kernels import convolution as kernels
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.builder import build
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common.precision import FLOATS, run_widened
from nbtfdbg.ops.common.shape_rules import ShapeRule, product, sizes
from nbtfdbg.ops.nn import sliding
from nbtfdbg.ops.nn.sliding import Sliding

# The three roles, in the order of the inputs. An op that gives the images or the filters takes
# their shape in their place.
IMAGES, FILTERS, OUTPUT = range(3)
_KERNELS = (kernels.image_gradient, kernels.filter_gradient, kernels.convolve)


@dataclass(frozen=True)
class _Family:
    op_types: tuple[str, str, str]  # by the role that each gives
    rank: int
    is_depthwise: bool = False


class _Convolution(ShapeRule):
    static_inputs = ("input_sizes", "filter_sizes")
    allowed_types = (*FLOATS, dtypes.int32)

    def __init__(
        self, family: _Family, role: int, signature: str, defaults: Mapping[str, Any]
    ) -> None:
        self.family, self.role = family, role
        self.type, self.signature, self.defaults = family.op_types[role], signature, defaults

    def shape_rule(self, op: Operation, *inputs: Any) -> Dims:
        layout = Sliding(op.attrs, self.family.rank)
        dims = self._checked_shapes(layout, inputs)[self.role]
        return dims if self.role == FILTERS else layout.own_shape(dims)

    def _checked_shapes(self, layout: Sliding, inputs: Sequence[Any]) -> tuple[Any, Any, Any]:
        """The shape in each role, with channels last."""
        stated: list[Any] = [*inputs, None][:3]
        if self.role != OUTPUT:
            stated[self.role] = sizes(stated[self.role], self.arguments.inputs[self.role].name)
        filters = shapes.with_rank(stated[FILTERS], layout.rank + 2)
        grad = layout.channels_last(stated[OUTPUT])
        if self.type == "Conv2DBackpropInput" and len(stated[IMAGES] or ()) == 2:
            images = (grad[0], *stated[IMAGES], filters[-2])
        else:
            images = layout.channels_last(stated[IMAGES])
        if 0 in filters[:-1] or (filters[-1] == 0 and self.role == OUTPUT):
            raise ValueError(f"a filter of shape {shapes.describe(filters)} is empty")
        channels = self._output_channels(images[-1], *filters[-2:])
        output = layout.output_shape(images, filters, channels)
        sliding.require_gradient_shape(layout.own_shape(grad), layout.own_shape(output))
        return (shapes.merge(images[:1], grad[:1]) or ()) + images[1:], filters, output

    def _output_channels(self, channels: Any, inputs: Any, outputs: Any) -> int | None:
        if None not in (channels, inputs):
            groups, extra = divmod(channels, inputs)
            if extra or not groups or (self.family.is_depthwise and groups != 1):
                raise ValueError(
                    f"the images have {channels} channels, but the filter is made for {inputs}"
                )
            if outputs is not None and outputs % groups:
                raise ValueError(
                    f"the images have {channels} channels and the filter reads {inputs}, which "
                    f"makes {groups} groups, but its {outputs} outputs do not divide among them"
                )
        if self.family.is_depthwise:
            return product([channels if inputs is None else inputs, outputs])
        return outputs

    def bind(self, op: Operation, program: Program, *inputs: np.ndarray) -> np.ndarray:
        return self._bind_role(op, program, self.role, inputs, inputs)

    def _bind_role(
        self,
        op: Operation,
        program: Program,
        role: int,
        inputs: Sequence[np.ndarray],
        factors: Sequence[np.ndarray],
    ) -> np.ndarray:
        """The tensor in `role` from the other two `factors`, in the geometry of `inputs`."""
        layout = Sliding(op.attrs, self.family.rank)
        stated = [x.tolist() if i == self.role else x.shape for i, x in enumerate(inputs)]
        images, filters, output = self._checked_shapes(layout, stated)
        grouped = (*filters[:-2], 1, output[-1]) if self.family.is_depthwise else filters
        arguments: list[Any] = [images, grouped]
        if role != IMAGES:
            arguments[IMAGES] = layout.channels_last_view(factors[IMAGES])
        if role != FILTERS:
            arguments[FILTERS] = factors[FILTERS].reshape(grouped)
        if role != OUTPUT:
            arguments.append(layout.channels_last_view(factors[OUTPUT]))
        window = layout.window(images, filters[:-2])
        result = run_widened(program, _KERNELS[role], *arguments, window)
        return result.reshape(filters) if role == FILTERS else layout.own_view(result)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        factors = [*op.inputs, grad][:3]
        factors[self.role] = grad

        def by(role: int) -> Tensor:
            inputs = factors[:OUTPUT] if role == OUTPUT else list(factors)
            if role != OUTPUT:
                inputs[role] = build.shape_of(factors[role])
            result = apply(self.family.op_types[role], *inputs, **sliding.passed_on(op))
            result.set_shape(factors[role].dims)
            return result

        return [None if role == self.role else by(role) for role in range(len(op.inputs))]

    def explain(self, fault: Fault) -> Explanation | None:
        # With ones for the other factor, the bad element's gradient counts each element's terms.
        factors = [np.ones(np.shape(x), np.float32) for x in (*fault.inputs, fault.result)[:3]]
        factors[self.role] = sliding.marking(fault)
        for role in (IMAGES, FILTERS, OUTPUT):
            if role != self.role and np.isinf(fault.inputs[role]).any():
                program = Program()
                terms = self._bind_role(fault.op, program, role, fault.inputs, factors)
                program.run()
                if explanation := sliding.explain_infinite_term(fault, role, terms):
                    return explanation
        return None


def _register(family: _Family, defaults: Mapping[str, Any], sizes_type: str = "int32") -> None:
    last, _ = sliding.DATA_FORMATS[family.rank]
    defaults = {"data_format": last, "dilations": [1] * len(last), **defaults}
    signatures = (
        f"input_sizes: {sizes_type}, filter: T, out_backprop: T -> output: T",
        "input: T, filter_sizes: int32, out_backprop: T -> output: T",
        "input: T, filter: T -> output: T",
    )
    for role, signature in enumerate(signatures):
        extra = {"Tshape": dtypes.int32} if "Tshape" in signature else {}
        register(_Convolution(family, role, signature, defaults | extra))


_DEPTHWISE = "DepthwiseConv2dNative"
_register(
    _Family(("Conv2DBackpropInput", "Conv2DBackpropFilter", "Conv2D"), 2),
    {"use_cudnn_on_gpu": True, "explicit_paddings": []},
)
_register(
    _Family((_DEPTHWISE + "BackpropInput", _DEPTHWISE + "BackpropFilter", _DEPTHWISE), 2, True),
    {"explicit_paddings": []},
)
_register(_Family(("Conv3DBackpropInputV2", "Conv3DBackpropFilterV2", "Conv3D"), 3), {}, "Tshape")
