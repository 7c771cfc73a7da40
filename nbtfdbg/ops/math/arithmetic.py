"""Sums, products, signs, rounding, and the larger or smaller of two numbers."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.errors import Element
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.kernels import functions
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.functions import where
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.builder.build import apply, zeros_like
from nbtfdbg.ops.common import advice
from nbtfdbg.ops.common.elementwise import BINARY, FLOATS, NUMBERS, SIGNED, UNARY, define, split_by
from nbtfdbg.ops.common.hazards import Hazard, Scene, finite
from nbtfdbg.ops.common.idioms import maker
from nbtfdbg.ops.control.containers import as_container
from nbtfdbg.ops.control.list_values import TensorList

FINITE_MASK = Fix("finite_mask")


def both_infinite(x: float, y: float) -> bool:
    return math.isinf(x) and math.isinf(y)


def _zero_times_infinity(x: float, y: float) -> bool:
    return 0 in (x, y) and not finite(x, y)


def _for_zero_times_infinity(scene: Scene) -> Fix:
    infinite = maker(scene.fault.op.inputs[0 if math.isinf(scene.values[0]) else 1])
    if infinite.type in ("Log", "LogSoftmax"):
        return Fix("guard_entropy").then(FINITE_MASK)
    return Fix("select_instead_of_multiplying")


def _for_infinite_difference(scene: Scene) -> Fix:
    if maker(scene.op.inputs[1]).type == "Max":
        return Fix("infinite_row").then(FINITE_MASK)
    return FINITE_MASK


_INFINITE_DIFFERENCE = Hazard(
    both_infinite, "it subtracts {1} from {0}, and Inf - Inf is undefined", _for_infinite_difference
)
_INFINITE_PRODUCT = Hazard(
    _zero_times_infinity,
    "it multiplies {0} by {1}, and 0 times Inf is undefined",
    _for_zero_times_infinity,
)
# A factor that is infinite on purpose is the slope for the other factor.
_INFINITE_FACTOR = Hazard(
    lambda x, y: not finite(x, y),
    "the gradient for one factor is multiplied by the other, which is infinite: {0} times {1}",
    Fix("mask_after_multiplying").then(FINITE_MASK),
    within=["Mul", "MulNoNan"],
)

_add = define(
    "AddV2",
    BINARY,
    operator.add,
    on_complex=np.add,
    numpy=np.add,
    allowed_types=NUMBERS,
    derivative=lambda grad, x, y, z: (grad, grad),
    hazards=[
        Hazard(
            lambda x, y: both_infinite(x, y) and x != y,
            "it adds {0} and {1}, and infinities of opposite sign have no sum",
            FINITE_MASK,
        )
    ],
)
register(_add.variant("Add", allowed_types=(*_add.allowed_types, dtypes.string)))

define(
    "Sub",
    BINARY,
    operator.sub,
    on_complex=np.subtract,
    numpy=np.subtract,
    allowed_types=NUMBERS,
    derivative=lambda grad, x, y, z: (grad, -grad),
    hazards=[_INFINITE_DIFFERENCE],
)

define(
    "Mul",
    BINARY,
    operator.mul,
    on_complex=np.multiply,
    numpy=np.multiply,
    allowed_types=NUMBERS,
    derivative=lambda grad, x, y, z: (apply("Mul", grad, y), apply("Mul", x, grad)),
    hazards=[_INFINITE_PRODUCT],
    gradient_hazards=[_INFINITE_FACTOR],
)

define(
    "MulNoNan",
    BINARY,
    lambda x, y: where(y == 0, 0, x * y),
    on_complex=lambda x, y: np.where(y == 0, 0, x * y),
    derivative=lambda grad, x, y, z: (apply("MulNoNan", grad, y), apply("MulNoNan", x, grad)),
    hazards=[
        Hazard(
            _zero_times_infinity,
            "it multiplies {0} by {1}, and only a zero in the second argument cancels an infinity",
            Fix("swap_multiply_no_nan"),
        )
    ],
    gradient_hazards=[_INFINITE_FACTOR],
)


def _squared_difference_gradient(grad: Tensor, x: Tensor, y: Tensor, z: Tensor) -> list[Tensor]:
    for_x = 2 * grad * (x - y)
    return [for_x, -for_x]


define(
    "SquaredDifference",
    BINARY,
    lambda x, y: (x - y) * (x - y),
    allowed_types=NUMBERS,
    derivative=_squared_difference_gradient,
    hazards=[
        _INFINITE_DIFFERENCE,
        Hazard(
            finite,
            "{0} and {1} are more than {square_limit} apart, so the square does not fit {dtype}",
            advice.for_large_values,
            overflow=True,
        ),
    ],
)

define(
    "Neg",
    UNARY,
    operator.neg,
    on_complex=np.negative,
    numpy=np.negative,
    allowed_types=(*FLOATS, *SIGNED),
    derivative=lambda grad, x, y: -grad,
)

define(
    "Abs",
    UNARY,
    operator.abs,
    numpy=np.abs,
    allowed_types=(*FLOATS, *SIGNED),
    derivative=lambda grad, x, y: grad * apply("Sign", x),
)

define(
    "Sign",
    UNARY,
    lambda x: where(x > 0, 1, where(x < 0, -1, where(x == 0, 0, x))),
    numpy=np.sign,
    allowed_types=(*FLOATS, *SIGNED),
    derivative=lambda grad, x, y: zeros_like(x),
)

define("Floor", UNARY, functions.floor)
define("Ceil", UNARY, functions.ceil)
define("Rint", UNARY, functions.rint)
define(
    "Round",
    UNARY,
    lambda x: x if x.dtype.kind in "iu" else functions.rint(x),
    allowed_types=NUMBERS,
)

define(
    "Maximum",
    BINARY,
    functions.maximum,
    numpy=np.maximum,
    allowed_types=NUMBERS,
    derivative=lambda grad, x, y, z: split_by(x >= y, grad),
)

define(
    "Minimum",
    BINARY,
    functions.minimum,
    numpy=np.minimum,
    allowed_types=NUMBERS,
    derivative=lambda grad, x, y, z: split_by(x <= y, grad),
)


def _clip_gradient(grad: Tensor, x: Tensor, low: Tensor, high: Tensor, y: Tensor) -> list[Tensor]:
    below, above = x < low, x > high
    return [split_by(below | above, grad)[1], split_by(below, grad)[0], split_by(above, grad)[0]]


define(
    "ClipByValue",
    "t: T, clip_value_min: T, clip_value_max: T -> output: T",
    lambda x, low, high: functions.maximum(functions.minimum(x, high), low),
    allowed_types=NUMBERS,
    derivative=_clip_gradient,
)


def _total(*terms: Any) -> Any:
    return functools.reduce(operator.add, terms)


@register
class AddN(OpDef):
    signature = "inputs: N*T -> sum: T"
    is_elementwise = is_monotone = True

    # Each number of terms compiles its own kernel, so long sums are done in parts.
    _TERMS_AT_ONCE = 4

    def shapes(self, op: Operation) -> list[Shape]:
        if not op.inputs:
            raise ValueError("there is nothing to add")
        return [functools.reduce(shapes.merge, (tensor.dims for tensor in op.inputs))]

    def bind(self, op: Operation, program: Program, /, *inputs: Any, **_: Any) -> np.ndarray:
        functools.reduce(shapes.merge, (x.shape for x in inputs))
        total, step = inputs[0], self._TERMS_AT_ONCE - 1
        for start in range(1, len(inputs), step):
            total = elementwise(program, _total, total, *inputs[start : start + step])
        return total

    def compute(self, op: Operation, /, *inputs: Any, **_: Any) -> Any:
        if op.attrs["T"] == "variant":
            return functools.reduce(
                TensorList.__add__, (as_container(x, TensorList) for x in inputs)
            )
        if op.attrs["T"].is_complex:
            functools.reduce(shapes.merge, (x.shape for x in inputs))
            return _total(*inputs)
        if not op.attrs["T"].is_numeric:
            raise ValueError(f"tensors of type {op.attrs['T'].name} cannot be added")
        return super().compute(op, *inputs)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [grad] * len(op.inputs)

    def explain(self, fault: Fault) -> Explanation | None:
        elements = (Element(index, fault.position) for index in range(len(fault.inputs)))
        by_value = {fault.at(element): element for element in elements}
        if math.inf not in by_value or -math.inf not in by_value:
            return None
        high, low = by_value[math.inf], by_value[-math.inf]
        reason = (
            f"it adds {fault.quote(high)} = +Inf and {fault.quote(low)} = -Inf, "
            "and infinities of opposite sign have no sum"
        )
        return Explanation(reason, FINITE_MASK, [high, low])


@register
class AccumulateNV2(AddN):
    def shapes(self, op: Operation) -> list[Shape]:
        return [shapes.merge(super().shapes(op)[0], op.attrs["shape"].sizes)]
