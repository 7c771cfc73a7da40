"""The error function, and the logarithm of the gamma function with its derivatives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.kernels import functions
from nbtfdbg.kernels.functions import where
from nbtfdbg.ops.builder.build import apply, cast
from nbtfdbg.ops.common import advice
from nbtfdbg.ops.common.elementwise import UNARY, define
from nbtfdbg.ops.common.hazards import Hazard, Scene, finite


def _erf_gradient(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return grad * (2 / math.sqrt(math.pi)) * apply("Exp", -(x * x))


define("Erf", UNARY, functions.erf, derivative=_erf_gradient)
define("Erfc", UNARY, functions.erfc, derivative=lambda grad, x, y: _erf_gradient(-grad, x, y))

# The asymptotic series, whose coefficients are Bernoulli numbers, are exact to float64 from
# 10 on. Smaller arguments are moved there by the recurrence, and negative ones by reflection.
_SHIFT = 10
_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6]


def _digamma(given: Any) -> Any:
    x = given.astype(np.float64)
    positive = where(x <= 0, 1 - x, x)
    far = positive + _SHIFT
    small = 1 / (far * far)
    series = functions.polynomial(small, [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)])
    result = functions.log(far) - 0.5 / far - small * series
    result = result - sum(1 / (positive + k) for k in range(_SHIFT))
    fraction = x - functions.rint(x)
    reflected = where(fraction == 0, math.nan, result - math.pi / functions.tan(math.pi * fraction))
    return where(x == 0, -math.inf, where(x < 0, reflected, result)).astype(given.dtype)


def _trigamma(given: Tensor) -> Tensor:
    x = cast(given, dtypes.float64)
    is_reflected = x <= 0
    positive = apply("SelectV2", is_reflected, 1 - x, x)
    small = 1 / (positive + _SHIFT)
    series: Any = 0.0
    for number in reversed(_BERNOULLI):
        series = (series + number) * (small * small)
    near = [apply("Square", 1 / (positive + k)) for k in range(_SHIFT)]
    result = apply("AddN", [small * (1 + 0.5 * small + series), *near])
    fraction = apply("SelectV2", is_reflected, x - apply("Rint", x), 0.5)
    reflected = apply("Square", math.pi / apply("Sin", math.pi * fraction)) - result
    return cast(apply("SelectV2", is_reflected, reflected, result), given.dtype)


def _is_pole(x: float) -> bool:
    return x <= 0 and x.is_integer()


def _for_gamma_pole(scene: Scene) -> Fix:
    return Fix("gamma_pole", epsilon=scene.epsilon)


_POLE = Hazard(
    _is_pole,
    "{0}, and the gamma function has a pole at 0 and each negative integer",
    _for_gamma_pole,
)
_NEAR_POLE = Hazard(
    lambda x: x < 1,
    "{0} is so near a pole of gamma that the result does not fit {dtype}",
    _for_gamma_pole,
)

define(
    "Lgamma",
    UNARY,
    functions.lgamma,
    derivative=lambda grad, x, y: grad * apply("Digamma", x),
    hazards=[
        _POLE,
        Hazard(
            finite,
            "{0}, and lgamma grows as x log(x), beyond {largest}, the largest {dtype}",
            advice.for_large_values,
            overflow=True,
        ),
    ],
    guarded=Fix("guarded_lgamma"),
)

define(
    "Digamma",
    UNARY,
    _digamma,
    derivative=lambda grad, x, y: grad * _trigamma(x),
    hazards=[_POLE, _NEAR_POLE],
    gradient_hazards=[
        Hazard(
            finite,
            "the slope of digamma(x) grows as 1/x^2 near a pole, and {0} does not fit {dtype}",
            _for_gamma_pole,
            within=["Cast"],
        )
    ],
    guarded=Fix("guarded_digamma"),
)
