"""Layers as TensorFlow's optimiser merges them, which is how some saved graphs have them."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import registry, shapes
from nbtfdbg.graph.errors import UnimplementedError
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.kernels import functions
from nbtfdbg.kernels.copying import contiguous
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.program import Program


def _normalized(x: Any, scale: Any, offset: Any, mean: Any, variance: Any, epsilon: Any) -> Any:
    return (x - mean) * (scale / functions.sqrt(variance + epsilon)) + offset


def _gelu(x: Any) -> Any:
    return 0.5 * x * (1 + functions.erf(x * 0.5**0.5))


def _approximate_gelu(x: Any) -> Any:
    return 0.5 * x * (1 + functions.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))


# For each step: its formula or the op that has it, how many of `args` it takes, its attributes.
_STEPS: dict[str, tuple[Any, int, tuple[str, ...]]] = {
    "BiasAdd": ("AddV2", 1, ()),
    "Add": ("AddV2", 1, ()),
    "FusedBatchNorm": (_normalized, 4, ("epsilon",)),
    "LeakyRelu": ("LeakyRelu", 0, ("leakyrelu_alpha",)),
    "GeluExact": (_gelu, 0, ()),
    "GeluApproximate": (_approximate_gelu, 0, ()),
    **{name: (name, 0, ()) for name in ("Relu", "Relu6", "Elu", "Tanh", "Sigmoid")},
}


class _Fused(registry.OpDef):
    """The op `first`, and then the elementwise steps in `fused_ops`."""

    first: str

    def shapes(self, op: Operation) -> list[Shape]:
        first: Any = registry.lookup(self.first)
        if self.first == "MatMul":
            return first.shapes(op)
        return [first.shape_rule(op, op.inputs[0].dims, op.inputs[1].dims)]

    def bind(self, op: Operation, program: Program, a: Any, b: Any, *others: Any) -> np.ndarray:
        steps, first = op.attrs["fused_ops"], registry.lookup(self.first)
        if set(steps) - set(_STEPS) or sum(_STEPS[name][1] for name in steps) != len(others):
            message = f"{steps} cannot be fused on {len(others)} arguments; {list(_STEPS)} can."
            raise UnimplementedError(None, op, message)
        assert first is not None
        result, waiting = first.bind(op, program, a, b), list(others)
        is_channels_first = op.attrs.get("data_format") == "NCHW"
        for name in steps:
            formula, count, attributes = _STEPS[name]
            operands, waiting = waiting[:count], waiting[count:]
            if name != "Add":
                for vector in operands:
                    shapes.merge(vector.shape, (result.shape[1 if is_channels_first else -1],))
                operands = [x[:, None, None] if is_channels_first else x for x in operands]
            operands += [np.array(op.attrs[attribute], a.dtype) for attribute in attributes]
            step: Any = registry.lookup(formula) if isinstance(formula, str) else None
            elementwise(program, step.formula if step else formula, result, *operands, out=result)
        return contiguous(program, result)


def _define(first: str, signature: str, **defaults: Any) -> None:
    defaults |= {
        "fused_ops": [],
        "epsilon": float(np.float32(1e-4)),
        "leakyrelu_alpha": float(np.float32(0.2)),
    }
    fields = {"first": first, "signature": signature, "defaults": defaults}
    registry.register(_Fused().variant(f"_Fused{first}", **fields))


_LAYOUT: dict[str, Any] = {"data_format": "NHWC", "dilations": [1, 1, 1, 1]}
_define(
    "MatMul", "a: T, b: T, args: num_args*T -> product: T", transpose_a=False, transpose_b=False
)
_define("DepthwiseConv2dNative", "input: T, filter: T, args: num_args*T -> output: T", **_LAYOUT)
_define(
    "Conv2D",
    "input: T, filter: T, args: TArgs..., host_args: num_host_args*float32 -> output: T",
    num_host_args=0,
    explicit_paddings=[],
    filter_format="HWIO",
    use_cudnn_on_gpu=True,
    **_LAYOUT,
)
