"""Activation functions, each with the op that computes its gradient in one pass."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.kernels import functions
from nbtfdbg.kernels.functions import where
from nbtfdbg.ops.builder.build import apply, zeros_like
from nbtfdbg.ops.common.elementwise import (
    FROM_OUTPUT,
    NUMBERS,
    UNARY,
    Elementwise,
    define,
    split_by,
)
from nbtfdbg.ops.common.hazards import Hazard
from nbtfdbg.ops.math.arithmetic import FINITE_MASK

_ACTIVATION = "features: T -> activations: T"
_FROM_FEATURES = "gradients: T, features: T -> backprops: T"
_FROM_ACTIVATIONS = "gradients: T, outputs: T -> backprops: T"

define("Sigmoid", UNARY, functions.sigmoid, derivative=lambda g, x, y: apply("SigmoidGrad", y, g))
define(
    "SigmoidGrad",
    FROM_OUTPUT,
    lambda y, dy: dy * y * (1 - y),
    derivative=lambda grad, y, dy, z: (grad * dy * (1 - 2 * y), apply("SigmoidGrad", y, grad)),
)

define("Tanh", UNARY, functions.tanh, derivative=lambda g, x, y: apply("TanhGrad", y, g))
define(
    "TanhGrad",
    FROM_OUTPUT,
    lambda y, dy: dy * (1 - y * y),
    derivative=lambda grad, y, dy, z: (grad * -2 * dy * y, apply("TanhGrad", y, grad)),
)


def _define_clamp(type: str, formula: Callable[..., Any], is_open: Callable[..., Any]) -> None:
    """An activation whose slope is 1 where `is_open` and 0 elsewhere."""
    backward = f"{type}Grad"
    define(
        type,
        _ACTIVATION,
        formula,
        allowed_types=NUMBERS,
        derivative=lambda grad, x, y: apply(backward, grad, y),
    )
    define(
        backward,
        _FROM_FEATURES,
        lambda grad, x: grad * is_open(x).astype(x.dtype),
        allowed_types=NUMBERS,
        derivative=lambda grad, _, x, z: (apply(backward, grad, x), zeros_like(x)),
    )


_define_clamp("Relu", lambda x: where(x <= 0, 0, x), lambda x: x > 0)
_define_clamp("Relu6", lambda x: where(x <= 0, 0, where(x > 6, 6, x)), lambda x: (x > 0) & (x < 6))


class Leaky(Elementwise):
    """`LeakyRelu` and its gradient op, whose gradients pass on the attribute `alpha`."""

    def gradient(self, op: Operation, /, *grads: Any, **_: Any) -> list[Tensor | None]:
        x = op.inputs[-1]
        scaled = apply("LeakyReluGrad", *grads, x, alpha=op.attrs["alpha"])
        return [scaled] if len(op.inputs) == 1 else [scaled, zeros_like(x)]

    @property
    def is_differentiable(self) -> bool:
        return True


_LEAKY_DEFAULTS = {"alpha": float(np.float32(0.2)), "T": dtypes.float32}
register(
    Leaky(
        "LeakyRelu",
        _ACTIVATION,
        lambda x, alpha: where(x > 0, x, x * alpha),
        defaults=_LEAKY_DEFAULTS,
    )
)
register(
    Leaky(
        "LeakyReluGrad",
        _FROM_FEATURES,
        lambda grad, x, alpha: where(x > 0, grad, grad * alpha),
        defaults=_LEAKY_DEFAULTS,
    )
)


def _define_exponential_unit(type: str, scale: float, depth: float) -> None:
    """`scale * x` from 0 up, and below 0 an exponential that levels off at `-depth`."""
    backward = f"{type}Grad"
    define(
        type,
        _ACTIVATION,
        lambda x: where(x < 0, depth * functions.expm1(x), scale * x),
        derivative=lambda grad, x, y: apply(backward, grad, y),
    )
    define(
        backward,
        _FROM_ACTIVATIONS,
        lambda grad, y: where(y >= 0, grad * scale, grad * (y + depth)),
        derivative=lambda grad, dy, y, z: (apply(backward, grad, y), split_by(y < 0, grad * dy)[0]),
    )


# The constants with which zero mean and unit variance are a fixed point of a SELU layer.
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_define_exponential_unit("Elu", 1, 1)
_define_exponential_unit("Selu", _SELU_SCALE, _SELU_SCALE * _SELU_ALPHA)


def _softplus(x: Any) -> Any:
    return where(x < 0, 0, x) + functions.log1p(functions.exp(-abs(x)))


def _softplus_grad_gradient(grad: Tensor, dy: Tensor, x: Tensor, z: Tensor) -> list[Tensor]:
    curvature = apply("SigmoidGrad", apply("Sigmoid", x), grad * dy)
    return [apply("SoftplusGrad", grad, x), curvature]


define("Softplus", _ACTIVATION, _softplus, derivative=lambda g, x, y: apply("SoftplusGrad", g, x))
define(
    "SoftplusGrad",
    _FROM_FEATURES,
    lambda grad, x: grad * functions.sigmoid(x),
    derivative=_softplus_grad_gradient,
)

define(
    "Softsign",
    _ACTIVATION,
    lambda x: x / (abs(x) + 1),
    derivative=lambda grad, x, y: apply("SoftsignGrad", grad, x),
    hazards=[Hazard(math.isinf, "{0}, so x / (|x| + 1) is Inf/Inf", FINITE_MASK)],
)
define(
    "SoftsignGrad",
    _FROM_FEATURES,
    lambda grad, x: grad / ((abs(x) + 1) * (abs(x) + 1)),
    derivative=lambda grad, dy, x, z: (
        apply("SoftsignGrad", grad, x),
        -2 * grad * z * apply("Sign", x) / (abs(x) + 1),
    ),
)
