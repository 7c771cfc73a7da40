"""A dense layer as TensorFlow's optimiser merges it, which is how some saved graphs have it."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import registry, shapes
from nbtfdbg.graph.errors import UnimplementedError
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.products import MatMul

_PRODUCT = MatMul()
_ACTIVATIONS = ("Relu", "Relu6", "Elu", "LeakyRelu", "Tanh", "Sigmoid")


@registry.register
class _FusedMatMul(registry.OpDef):
    signature = "a: T, b: T, args: num_args*T -> product: T"
    defaults = {
        "transpose_a": False,
        "transpose_b": False,
        "fused_ops": [],
        "epsilon": float(np.float32(1e-4)),
        "leakyrelu_alpha": float(np.float32(0.2)),
    }

    def shapes(self, op: Operation) -> list[Shape]:
        return _PRODUCT.shapes(op)

    def bind(self, op: Operation, program: Program, a: Any, b: Any, *others: Any) -> np.ndarray:
        steps = list(op.attrs["fused_ops"])
        known = [["BiasAdd"], *(["BiasAdd", name] for name in _ACTIVATIONS)]
        if steps not in known or len(others) != 1:
            message = f"Only a bias and one of {', '.join(_ACTIVATIONS)} can be fused, not {steps}."
            raise UnimplementedError(None, op, message)
        result = _PRODUCT.bind(op, program, a, b)
        shapes.merge(result.shape[1:], others[0].shape)
        operands = {"AddV2": others, "LeakyRelu": [np.array(op.attrs["leakyrelu_alpha"], a.dtype)]}
        for name in ["AddV2", *steps[1:]]:
            step: Any = registry.lookup(name)
            elementwise(program, step.formula, result, *operands.get(name, ()), out=result)
        return result
