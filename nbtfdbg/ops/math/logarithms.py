"""Logarithms, and the products with them that take 0 times anything to be 0."""

from __future__ import annotations

import numpy as np

from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.kernels import functions
from nbtfdbg.kernels.functions import where
from nbtfdbg.ops.builder.build import apply, cast
from nbtfdbg.ops.common import advice
from nbtfdbg.ops.common.elementwise import BINARY, UNARY, define
from nbtfdbg.ops.common.hazards import Hazard, Scene
from nbtfdbg.ops.math.division import QUOTIENT_GRADIENT_HAZARDS, QUOTIENT_HAZARDS


def _for_log1p(scene: Scene) -> Fix:
    return Fix("floor_log1p", margin=scene.margin)


define(
    "Log",
    UNARY,
    functions.log,
    on_complex=np.log,
    derivative=lambda grad, x, y: grad * apply("Reciprocal", x),
    hazards=[
        Hazard(lambda x: x == 0, "{0}, and the log of 0 is -Inf", advice.for_log_of_zero),
        Hazard(
            lambda x: x < 0, "{0}, and a negative number has no real log", advice.for_negative_input
        ),
    ],
    gradient_hazards=[
        Hazard(
            lambda x: x == 0,
            "the slope of log(x) is 1/x, and x is {0}",
            advice.for_log_of_zero,
            within=["Reciprocal"],
        ),
        Hazard(
            lambda x: abs(x) < 1,
            "the slope of log(x) is 1/x, which does not fit {dtype} for {0}",
            advice.for_log_of_zero,
            within=["Reciprocal"],
        ),
        Hazard(
            lambda grad, slope: abs(slope) > 1 and abs(slope) > abs(grad),
            "the slope of log(x) is 1/x, here {1}, and that times {0} does not fit {dtype}",
            advice.for_log_of_zero,
            within=["Mul"],
        ),
    ],
    guarded=Fix("guarded_log"),
)

define(
    "Log1p",
    UNARY,
    functions.log1p,
    on_complex=np.log1p,
    derivative=lambda grad, x, y: grad * apply("Reciprocal", 1 + x),
    hazards=[
        Hazard(lambda x: x == -1, "{0}, so it takes the log of 0", _for_log1p),
        Hazard(lambda x: x < -1, "{0}, so 1 + x is negative and has no log", _for_log1p),
    ],
    gradient_hazards=[
        Hazard(
            lambda x: abs(x) < 1,
            "the slope of log1p(x) is 1 / (1 + x), and 1 + x is {0}",
            _for_log1p,
            within=["Reciprocal"],
        )
    ],
    guarded=Fix("guarded_log1p"),
)


def _is_nonzero(x: Tensor) -> Tensor:
    return cast(apply("NotEqual", x, 0), x.dtype)


def _for_xlogy(scene: Scene) -> Fix:
    return Fix("floor_xlogy", epsilon=scene.epsilon)


define(
    "Xlogy",
    BINARY,
    lambda x, y: where(x == 0, 0, x * functions.log(y)),
    derivative=lambda grad, x, y, z: (
        apply("Log", y) * grad,
        apply("Xdivy", x, y) * grad,
    ),
    hazards=[Hazard(lambda x, y: y <= 0, "it takes the log of {1} where {0} is not 0", _for_xlogy)],
    gradient_hazards=[
        Hazard(
            lambda x, y: abs(y) < 1,
            "the slope of x log(y) is x/y, and it divides {0} by {1}",
            _for_xlogy,
            within=["Xdivy"],
        ),
        Hazard(
            lambda y: y <= 0,
            "the slope of x log(y) with respect to x is log(y) even where x is 0, and y is {0}",
            lambda scene: Fix("floor_xlogy_for_gradient", epsilon=scene.epsilon),
            within=["Log"],
        ),
    ],
)

define(
    "Xlog1py",
    BINARY,
    lambda x, y: where(x == 0, 0, x * functions.log1p(y)),
    derivative=lambda grad, x, y, z: (
        apply("Log1p", y) * grad,
        apply("Xdivy", x, y + 1) * grad,
    ),
    hazards=[
        Hazard(
            lambda x, y: y <= -1,
            "{1} is not above -1, so 1 + y has no finite log, and {0} is not 0",
            lambda scene: Fix("floor_xlog1py", margin=scene.margin),
        )
    ],
)

define(
    "Xdivy",
    BINARY,
    lambda x, y: where(x == 0, 0, x / y),
    derivative=lambda grad, x, y, z: (
        apply("Xdivy", _is_nonzero(x), y) * grad,
        apply("Xdivy", -x, y * y) * grad,
    ),
    hazards=QUOTIENT_HAZARDS,
    gradient_hazards=QUOTIENT_GRADIENT_HAZARDS,
)
