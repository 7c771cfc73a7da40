"""Circular and hyperbolic functions, and their inverses. `Tanh` is with the activations."""

from __future__ import annotations

import math

import numpy as np

from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.kernels import functions
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common import advice, idioms
from nbtfdbg.ops.common.elementwise import UNARY, define, flushed
from nbtfdbg.ops.common.hazards import Hazard, Scene, always, finite

_INFINITE_ANGLE = Hazard(
    math.isinf,
    "{0}, and an infinite angle points nowhere",
    Fix("infinite_angle"),
)

define(
    "Sin",
    UNARY,
    functions.sin,
    on_complex=np.sin,
    derivative=lambda grad, x, y: grad * apply("Cos", x),
    hazards=[_INFINITE_ANGLE],
)
define(
    "Cos",
    UNARY,
    functions.cos,
    on_complex=np.cos,
    derivative=lambda grad, x, y: -grad * apply("Sin", x),
    hazards=[_INFINITE_ANGLE],
)

_AWAY_FROM_POLE = Fix("tangent_pole")

define(
    "Tan",
    UNARY,
    functions.tan,
    on_complex=np.tan,
    derivative=lambda grad, x, y: apply("Square", apply("Reciprocal", apply("Cos", x))) * grad,
    hazards=[
        _INFINITE_ANGLE,
        Hazard(
            finite, "{0} is so near a pole that its tangent does not fit {dtype}", _AWAY_FROM_POLE
        ),
    ],
    gradient_hazards=[
        Hazard(
            finite,
            "the slope of tan(x) is 1 / cos(x)^2, which does not fit {dtype} so near a pole: {0}",
            _AWAY_FROM_POLE,
            within=["Reciprocal", "Square"],
        )
    ],
)


def _for_unit_interval(scene: Scene) -> Fix:
    """For functions that end at -1 and 1, where they or their slopes are infinite."""
    source = idioms.maker(scene.op.inputs[0])
    if source.type == "Tanh" and scene.op.type == "Atanh":
        return Fix("undo_tanh", source=source.name)
    fix = Fix("clip_inside_unit", margin=scene.margin)
    if source.type in idioms.CLIPS:
        return Fix("clipped_to_one").then(fix)
    if source.type in ("Sum", "RealDiv") or "MatMul" in source.type:
        return Fix("parallel_vectors").then(fix)
    return fix


for _type, _formula, _sign, _guarded in [
    ("Asin", functions.asin, 1, Fix("guarded_asin")),
    ("Acos", functions.acos, -1, Fix("guarded_acos")),
]:
    _name = _type.lower()
    define(
        _type,
        UNARY,
        _formula,
        derivative=lambda grad, x, y, sign=_sign: (
            (grad if sign > 0 else -grad) * apply("Reciprocal", apply("Sqrt", 1 - x * x))
        ),
        hazards=[
            Hazard(
                lambda x: abs(x) > 1,
                f"{{0}} is outside [-1, 1], and {_name} is not defined there",
                _for_unit_interval,
            )
        ],
        gradient_hazards=[
            Hazard(
                always,
                f"the slope of {_name}(x) divides by sqrt(1 - x^2), which is 0 at 1 and -1: {{0}}",
                _for_unit_interval,
                within=["Reciprocal"],
            ),
            Hazard(
                lambda x: x < 0,
                f"the slope of {_name}(x) needs the root of 1 - x^2, which is negative: {{0}}",
                _for_unit_interval,
                within=["Sqrt"],
            ),
        ],
        guarded=_guarded,
    )

define(
    "Atan",
    UNARY,
    functions.atan,
    derivative=lambda grad, x, y: grad * apply("Reciprocal", 1 + x * x),
)


def _atan2_gradient(grad: Tensor, y: Tensor, x: Tensor, angle: Tensor) -> list[Tensor]:
    scaled = grad / (x * x + y * y)
    return [x * scaled, -y * scaled]


define(
    "Atan2",
    "y: T, x: T -> z: T",
    lambda y, x: functions.atan2(flushed(y), flushed(x)),
    derivative=_atan2_gradient,
    gradient_hazards=[
        Hazard(
            lambda grad, squares: squares < 1,
            "the slope of atan2 divides by x^2 + y^2, which is {1}: the origin has no angle",
            lambda scene: Fix("move_off_origin", epsilon=scene.epsilon),
            within=["RealDiv"],
        )
    ],
    guarded=Fix("guarded_atan2"),
)


def _for_hyperbolic_overflow(scene: Scene) -> Fix:
    users = {op.type for op in scene.op.outputs[0].consumers()}
    if scene.op.type == "Cosh" and "Log" in users:
        return Fix("stable_log_cosh")
    return Fix("bound_hyperbolic", safe_exponent=scene.safe_exponent)


_HYPERBOLIC_OVERFLOW = Hazard(
    finite,
    "{0}, and the result grows as exp(|x|) / 2, beyond {largest}, the largest {dtype}",
    _for_hyperbolic_overflow,
    overflow=True,
)

define(
    "Sinh",
    UNARY,
    functions.sinh,
    on_complex=np.sinh,
    derivative=lambda grad, x, y: grad * apply("Cosh", x),
    hazards=[_HYPERBOLIC_OVERFLOW],
)
define(
    "Cosh",
    UNARY,
    functions.cosh,
    on_complex=np.cosh,
    derivative=lambda grad, x, y: grad * apply("Sinh", x),
    hazards=[_HYPERBOLIC_OVERFLOW],
)
define("Asinh", UNARY, functions.asinh, derivative=lambda grad, x, y: grad / apply("Cosh", y))


def _for_acosh(scene: Scene) -> Fix:
    if fix := advice.for_lost_epsilon(scene, scene.op.inputs[0]):
        return fix
    return Fix("floor_acosh", margin=scene.margin)


define(
    "Acosh",
    UNARY,
    functions.acosh,
    derivative=lambda grad, x, y: grad / apply("Sinh", y),
    hazards=[Hazard(lambda x: x < 1, "{0} is below 1, and acosh is not defined there", _for_acosh)],
    gradient_hazards=[
        Hazard(
            lambda grad, root: root == 0,
            "the slope of acosh(x) divides by sqrt(x^2 - 1), which is 0 at x = 1: {1}",
            _for_acosh,
            within=["RealDiv"],
        )
    ],
    guarded=Fix("guarded_acosh"),
)

define(
    "Atanh",
    UNARY,
    functions.atanh,
    derivative=lambda grad, x, y: grad * apply("Reciprocal", 1 - x * x),
    hazards=[
        Hazard(lambda x: abs(x) == 1, "{0}, and atanh is infinite at 1 and -1", _for_unit_interval),
        Hazard(
            lambda x: abs(x) > 1,
            "{0} is outside [-1, 1], and atanh is not defined there",
            _for_unit_interval,
        ),
    ],
    gradient_hazards=[
        Hazard(
            always,
            "the slope of atanh(x) divides by 1 - x^2, which is 0 at x = 1 or -1: {0}",
            _for_unit_interval,
            within=["Reciprocal"],
        )
    ],
    guarded=Fix("guarded_atanh"),
)
