"""Quotients, reciprocals and remainders."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.errors import Element, InvalidArgumentError
from nbtfdbg.graph.faults import format_position
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.kernels import functions
from nbtfdbg.kernels.checks import require_all
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.functions import where
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common import advice
from nbtfdbg.ops.common.checks import first_position
from nbtfdbg.ops.common.elementwise import BINARY, FROM_OUTPUT, NUMBERS, UNARY, Elementwise, define
from nbtfdbg.ops.common.hazards import Hazard, Scene, finite
from nbtfdbg.ops.math.arithmetic import FINITE_MASK, both_infinite


class Restricted(Elementwise):
    """An op that has no result for some integers as its second input. By default that is 0."""

    complaint = "and an integer cannot be divided by zero"
    remedy = Fix("integer_divisor")

    @staticmethod
    def accepts(y: Any) -> Any:
        return y != 0

    def bind(self, op: Operation, program: Program, /, *inputs: Any, **_: Any) -> Any:
        if self._is_checked(op, *inputs):
            accepted = elementwise(program, self.accepts, inputs[1])
            require_all(program, accepted, lambda: self._error(op, inputs[1]))
        return super().bind(op, program, *inputs)

    def compute(self, op: Operation, /, *inputs: Any, **_: Any) -> Any:
        if self._is_checked(op, *inputs) and not np.all(self.accepts(inputs[1])):
            raise self._error(op, inputs[1])
        return super().compute(op, *inputs)

    def _is_checked(self, op: Operation, *inputs: np.ndarray) -> bool:
        shape = shapes.broadcast(*map(np.shape, inputs)) or ()
        return op.inputs[1].dtype.is_integer and 0 not in shape

    def _error(self, op: Operation, y: np.ndarray) -> InvalidArgumentError:
        position = first_position(~self.accepts(y))
        message = (
            f"{op.inputs[1].name}{format_position(position)} = {y[position]}, {self.complaint}."
        )
        return InvalidArgumentError(
            None, op, message, element=Element(1, position), fix=self.remedy
        )


_GUARDED = Fix("guarded_division")


def _for_tiny_divisor(scene: Scene) -> Fix:
    return Fix("tiny_divisor", epsilon=scene.epsilon)


QUOTIENT_HAZARDS = [
    Hazard(
        lambda x, y: x == 0 and y == 0,
        "it divides {0} by {1}, and 0/0 is undefined",
        advice.for_zero_divisor,
    ),
    Hazard(lambda x, y: y == 0, "it divides {0} by zero: {1}", advice.for_zero_divisor),
    Hazard(both_infinite, "it divides {0} by {1}, and Inf/Inf is undefined", FINITE_MASK),
    Hazard(
        finite,
        "{0} divided by {1} is beyond {largest}, the largest {dtype}",
        _for_tiny_divisor,
        overflow=True,
    ),
]

_DIVISIONS = ["RealDiv", "Div", "DivNoNan", "Xdivy"]
QUOTIENT_GRADIENT_HAZARDS = [
    Hazard(
        lambda x, y: y == 0,
        "the gradient of a division divides by the same divisor again, here {0} by {1}",
        advice.for_zero_divisor,
        within=_DIVISIONS,
    ),
    Hazard(
        lambda x, y: math.isinf(x),
        "the gradient for the divisor is proportional to the dividend, which is infinite: {0}",
        Fix("mask_after_dividing").then(FINITE_MASK),
        within=_DIVISIONS,
    ),
    Hazard(
        lambda x, y: abs(y) < 1,
        "the slope of x/y grows as 1/y^2, and dividing {0} by {1} does not fit {dtype}",
        _for_tiny_divisor,
        within=_DIVISIONS,
    ),
]

_REMAINDER_HAZARDS = [
    Hazard(
        lambda x, y: y == 0,
        "it takes {0} modulo {1}, and dividing by zero leaves no remainder",
        Fix("zero_modulus"),
    ),
    Hazard(lambda x, y: math.isinf(x), "{0}, and an infinity has no remainder", FINITE_MASK),
    Hazard(
        lambda x, y: math.isinf(y),
        "{0} and {1} differ in sign, so the remainder is moved by a whole infinite period",
        Fix("finite_modulus"),
    ),
]


def _quotient_gradient(divide: str) -> Callable[..., tuple[Tensor, Tensor]]:
    def derivative(grad: Tensor, x: Tensor, y: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        return apply(divide, grad, y), grad * apply(divide, apply(divide, -x, y), y)

    return derivative


def _is_integer(x: Any) -> bool:
    return x.dtype.kind in "iu"


def _divide(x: Any, y: Any) -> Any:
    return functions.trunc_divide(x, y) if _is_integer(x) else x / y


def _divide_arrays(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (x - np.fmod(x, y)) // y if _is_integer(x) else x / y


define(
    "RealDiv",
    BINARY,
    operator.truediv,
    on_complex=np.divide,
    derivative=_quotient_gradient("RealDiv"),
    hazards=QUOTIENT_HAZARDS,
    gradient_hazards=QUOTIENT_GRADIENT_HAZARDS,
    guarded=_GUARDED,
)

define(
    "DivNoNan",
    BINARY,
    lambda x, y: where(y == 0, 0, x / y),
    on_complex=lambda x, y: np.where(y == 0, 0, x / y),
    derivative=_quotient_gradient("DivNoNan"),
    hazards=QUOTIENT_HAZARDS,
    gradient_hazards=QUOTIENT_GRADIENT_HAZARDS,
)


def _define_division(type: str, formula: Callable[..., Any], **fields: Any) -> Any:
    return register(Restricted(type, BINARY, formula, allowed_types=NUMBERS, **fields))


_define_division(
    "Div",
    _divide,
    numpy=_divide_arrays,
    on_complex=np.divide,
    derivative=_quotient_gradient("RealDiv"),
    hazards=QUOTIENT_HAZARDS,
    gradient_hazards=QUOTIENT_GRADIENT_HAZARDS,
    guarded=_GUARDED,
)
_define_division("FloorDiv", operator.floordiv, numpy=np.floor_divide, hazards=QUOTIENT_HAZARDS)
_define_division(
    "TruncateDiv",
    lambda x, y: _divide(x, y) if _is_integer(x) else functions.trunc(x / y),
    numpy=_divide_arrays,
    hazards=QUOTIENT_HAZARDS,
)
_define_division(
    "FloorMod",
    operator.mod,
    numpy=np.mod,
    derivative=lambda grad, x, y, z: (grad, grad * -(x // y)),
    hazards=_REMAINDER_HAZARDS,
)
_mod = _define_division("Mod", functions.remainder, numpy=np.fmod, hazards=_REMAINDER_HAZARDS)
register(_mod.variant("TruncateMod"))

_reciprocal = define(
    "Reciprocal",
    UNARY,
    lambda x: 1 / x,
    on_complex=np.reciprocal,
    derivative=lambda grad, x, y: apply("ReciprocalGrad", y, grad),
    hazards=[
        Hazard(lambda x: x == 0, "it divides 1 by {0}", advice.for_zero_divisor),
        Hazard(
            finite, "1 divided by {0} is beyond {largest}, the largest {dtype}", _for_tiny_divisor
        ),
    ],
)
register(_reciprocal.variant("Inv"))

_reciprocal_grad = define(
    "ReciprocalGrad",
    FROM_OUTPUT,
    lambda y, dy: where(dy == 0, 0, -dy * y * y),
    derivative=lambda grad, y, dy, z: (grad * -2 * dy * y, apply("ReciprocalGrad", y, grad)),
    hazards=[
        Hazard(
            lambda y, dy: abs(y) > 1,
            "the slope of 1/x is -1/x^2, which does not fit {dtype} where the reciprocal is {0}",
            lambda scene: Fix("tiny_reciprocal", epsilon=scene.epsilon),
        )
    ],
)
register(_reciprocal_grad.variant("InvGrad"))
