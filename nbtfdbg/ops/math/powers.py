"""Squares, roots, powers and exponentials."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.kernels import functions
from nbtfdbg.kernels.functions import where
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common import advice
from nbtfdbg.ops.common.elementwise import (
    BINARY,
    FROM_OUTPUT,
    NUMBERS,
    UNARY,
    define,
    flushed,
    zero_for,
)
from nbtfdbg.ops.common.hazards import Hazard, Scene, finite
from nbtfdbg.ops.common.precision import FLOATS
from nbtfdbg.ops.math.arithmetic import FINITE_MASK
from nbtfdbg.ops.math.division import Restricted

_NEGATIVE_ROOT = Hazard(
    lambda x: x < 0, "{0}, and a negative number has no real square root", advice.for_negative_input
)

define(
    "Square",
    UNARY,
    lambda x: x * x,
    on_complex=np.square,
    allowed_types=NUMBERS,
    derivative=lambda grad, x, y: apply("Mul", grad, apply("Mul", x, 2)),
    hazards=[
        Hazard(
            finite,
            "{0}, and the square of anything beyond {square_limit} does not fit {dtype}",
            advice.for_large_values,
            overflow=True,
        )
    ],
)

define(
    "Sqrt",
    UNARY,
    functions.sqrt,
    on_complex=np.sqrt,
    derivative=lambda grad, x, y: apply("SqrtGrad", y, grad),
    hazards=[_NEGATIVE_ROOT],
    gradient_hazards=[
        Hazard(
            lambda root, grad: root == 0,
            "the slope of a square root is infinite at 0, and here the root is {0}",
            advice.for_root_of_zero,
            within=["SqrtGrad"],
        ),
        Hazard(
            lambda root, grad: root < 1 and finite(grad),
            "the slope of a square root is 0.5 / root, and {1} over {0} does not fit {dtype}",
            advice.for_root_of_zero,
            within=["SqrtGrad"],
        ),
    ],
)


def _sqrt_grad_gradient(grad: Tensor, y: Tensor, dy: Tensor, z: Tensor) -> list[Tensor]:
    scaled = grad / y
    return [-scaled * z, 0.5 * scaled]


# As in TensorFlow, a gradient of 0 stays 0 even at an infinite slope, so a masked root is safe.
define(
    "SqrtGrad",
    FROM_OUTPUT,
    lambda y, dy: where(dy == 0, 0, 0.5 * dy / y),
    derivative=_sqrt_grad_gradient,
)

define(
    "Rsqrt",
    UNARY,
    lambda x: 1 / functions.sqrt(x),
    on_complex=lambda x: 1 / np.sqrt(x),
    derivative=lambda grad, x, y: apply("RsqrtGrad", y, grad),
    hazards=[
        _NEGATIVE_ROOT,
        Hazard(lambda x: x == 0, "it divides 1 by the root of {0}", advice.for_root_of_zero),
    ],
    gradient_hazards=[
        Hazard(
            lambda y, grad: y > 1 and finite(grad),
            "the slope of rsqrt grows as the cube of its result, which is {0}, "
            "and the gradient does not fit {dtype}",
            lambda scene: Fix("larger_rsqrt_epsilon", margin=scene.margin),
            within=["RsqrtGrad"],
        )
    ],
)

define(
    "RsqrtGrad",
    FROM_OUTPUT,
    lambda y, dy: where(dy == 0, 0, -0.5 * (dy * y) * (y * y)),
    derivative=lambda grad, y, dy, z: (-1.5 * grad * dy * (y * y), apply("RsqrtGrad", y, grad)),
)

_EXP_OVERFLOW = Hazard(
    finite,
    "{0}, and the exponential of anything above {exp_limit} does not fit {dtype}",
    advice.for_exp_overflow,
    overflow=True,
)


define(
    "Exp",
    UNARY,
    functions.exp,
    on_complex=np.exp,
    derivative=lambda grad, x, y: grad * y,
    hazards=[_EXP_OVERFLOW],
    guarded=Fix("guarded_exp"),
)

define(
    "Expm1",
    UNARY,
    functions.expm1,
    on_complex=np.expm1,
    derivative=lambda grad, x, y: grad * apply("Exp", x),
    hazards=[_EXP_OVERFLOW],
    guarded=Fix("guarded_expm1"),
)


class Pow(Restricted):
    complaint = "and an integer cannot be raised to a negative power"
    remedy = Fix("integer_power")

    @staticmethod
    def accepts(y: Any) -> Any:
        return y >= 0


def _pow_gradient(grad: Tensor, x: Tensor, y: Tensor, z: Tensor) -> list[Tensor | None]:
    for_base = grad * y * apply("Pow", x, y - 1)
    if x.dtype.is_complex:
        return [for_base, grad * z * apply("Log", apply("SelectV2", apply("Equal", x, 0), 1, x))]
    if x.dtype.base_dtype not in FLOATS:
        return [for_base, None]
    # Only a positive base has a logarithm, so elsewhere the exponent gets no gradient.
    logarithm = apply("Log", apply("SelectV2", x > zero_for(x), x, 1))
    return [for_base, grad * z * logarithm]


def _for_negative_base(scene: Scene) -> Fix:
    if fix := advice.for_cancellation(scene, scene.op.inputs[0]):
        return fix
    return Fix("negative_base", epsilon=scene.epsilon)


def _for_zero_base(scene: Scene) -> Fix:
    if fix := advice.for_lost_epsilon(scene, scene.op.inputs[0]):
        return fix
    return Fix("zero_base", epsilon=scene.epsilon)


_NEGATIVE_BASE = Hazard(
    lambda x, y: -math.inf < x < 0 and finite(y) and not y.is_integer(),
    "it raises {0} to the power {1}, and a negative number has no fractional power",
    _for_negative_base,
)

register(
    Pow(
        "Pow",
        BINARY,
        lambda x, y: functions.power(flushed(x), flushed(y)),
        allowed_types=NUMBERS,
        on_complex=np.power,
        derivative=_pow_gradient,
        hazards=[
            _NEGATIVE_BASE,
            Hazard(
                lambda x, y: x == 0 and y < 0,
                "it raises {0} to the negative power {1}, which divides by zero",
                _for_zero_base,
            ),
            Hazard(
                lambda x, y: finite(x, y) and abs(x) < 1,
                "{0} is so near 0 that its power {1} is beyond {largest}, the largest {dtype}",
                _for_zero_base,
            ),
            Hazard(
                finite,
                "{0} to the power {1} is beyond {largest}, the largest {dtype}",
                advice.for_large_values,
                overflow=True,
            ),
            Hazard(lambda x, y: not finite(x, y), "it raises {0} to the power {1}", FINITE_MASK),
        ],
        gradient_hazards=[
            Hazard(
                _NEGATIVE_BASE.when,
                "the slope of x^y needs x^(y-1), and {0} is negative, with no power {1}",
                _for_negative_base,
                within=["Pow"],
            ),
            Hazard(
                lambda x, y: abs(x) < 1 and y < 0,
                "the slope of x^y needs x^(y-1), which for y below 1 is infinite at 0: "
                "it raises {0} to {1}",
                _for_zero_base,
                within=["Pow"],
            ),
        ],
        guarded=Fix("guarded_pow"),
    )
)
