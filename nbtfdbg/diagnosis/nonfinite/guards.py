"""The guards that may keep an op within its domain, best first.

A guard is for the edge of a domain: a zero, or rounding past it. Clamping numbers that are far
outside would only hide why they are there.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nbtfdbg.advice.edits.intents import Guard
from nbtfdbg.advice.edits.numbers import number_text
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.walks import upstream
from nbtfdbg.ops.common import idioms
from nbtfdbg.ops.common.hazards import margin_for
from nbtfdbg.ops.state.variables import Declaration

_BOUNDED = ("Acos", "Asin", "Atanh")
GUARDED_TYPES = ("Log", "Log1p", "RealDiv", "Sqrt", "Rsqrt", "Pow", "Acosh", *_BOUNDED)
_ROUNDING = 1e-3  # how far past an edge, as a share of the usual size
_LEAST_FLOAT16 = 1e-4  # just over its smallest normal number


class OpGuard(NamedTuple):
    op: Operation
    guard: Guard
    numbers: tuple[float, ...] = ()

    @property
    def position(self) -> int:
        return position_in(self.op)

    @property
    def operand(self) -> Tensor:
        return self.op.inputs[self.position]

    def apply(self, x: np.ndarray) -> np.ndarray:
        numbers = [x.dtype.type(each) for each in self.numbers]
        match self.guard:
            case Guard.ADD:
                guarded = x + numbers[0]
            case Guard.MAXIMUM:
                guarded = np.maximum(x, *numbers)
            case Guard.CLIP:
                guarded = np.clip(x, *numbers)
            case Guard.DIVIDE_NO_NAN:  # the quotient and both its gradients are then 0
                guarded = np.where(x == 0, np.inf, x)
            case Guard.SOFTPLUS:
                guarded = np.logaddexp(0, x.astype(np.float64))
        return np.asarray(guarded, x.dtype)

    def __str__(self) -> str:
        name, numbers = self.operand.name, ", ".join(map(number_text, self.numbers))
        return {
            Guard.ADD: f"{numbers} added to {name}",
            Guard.MAXIMUM: f"a floor of {numbers} under {name}",
            Guard.CLIP: f"{name} clipped to [{numbers}]",
            Guard.DIVIDE_NO_NAN: f"a quotient of 0 where {name} is 0",
            Guard.SOFTPLUS: f"a softplus on {name}",
        }[self.guard]


def position_in(op: Operation) -> int:
    return int(op.type == "RealDiv")


def remedies(op: Operation, x: np.ndarray, has_run_before: bool) -> Iterator[OpGuard]:
    """`x` is the operand, at its worst."""
    tensor, margin = op.inputs[position_in(op)], float(margin_for(op.outputs[0].dtype))
    x = x[np.isfinite(x)].astype(np.float64)
    if not x.size:
        return
    low, usual = x.min(), _usual(x)
    is_at_edge = low >= -_ROUNDING * usual
    if op.type in _BOUNDED:
        if 1 <= np.abs(x).max() <= 1 + max(_ROUNDING, margin):
            yield OpGuard(op, Guard.CLIP, (margin - 1, 1 - margin))
    elif op.type in ("Log1p", "Acosh"):
        edge = -1 if op.type == "Log1p" else 1
        if edge - _ROUNDING <= low <= edge:
            yield OpGuard(op, Guard.MAXIMUM, (edge + margin if edge < 0 else 1 + 10 * margin,))
    elif op.type == "RealDiv":
        if (x == 0).any():
            if low == 0:
                yield floored(op, low, 1e-7 * usual)
            if not _is_learned(tensor):
                yield OpGuard(op, Guard.DIVIDE_NO_NAN)
    elif low > 0:
        return
    elif op.type == "Log" and is_at_edge:
        if idioms.is_added_to_logits(op.outputs[0]) and not _is_learned(tensor):
            yield floored(op, low, 1e-30)  # it is a mask
        # Where the true class has a tiny probability, a large epsilon would stop its gradient.
        # Among magnitudes, a tiny one would put an outlier wherever there was a zero.
        shares = [1e-7, 1e-12] if is_probability(tensor, x) else [1e-3 * usual, 1e-5 * usual]
        yield from (floored(op, low, each) for each in shares)
    elif op.type == "Log":
        if _is_learned(tensor) and _divides(tensor):
            yield OpGuard(op, Guard.SOFTPLUS)
    elif is_at_edge or (op.type != "Rsqrt" and has_run_before and not _is_difference(tensor)):
        # A root's slope at the epsilon must stay moderate, and it must hardly move a small value.
        shares = [1e-6, 1e-9] if (x > 0).any() else [1e-12]
        yield from (floored(op, low, each * usual) for each in shares)


def floored(op: Operation, low: float, epsilon: float) -> OpGuard:
    """TensorFlow may turn `1 - p + epsilon` into `(1 + epsilon) - p`, which loses it."""
    tensor = op.inputs[position_in(op)]
    least = _LEAST_FLOAT16 if tensor.dtype.name == "float16" else 1e-30
    epsilon = max(float(f"1e{round(math.log10(epsilon))}"), least)
    maker = idioms.maker(tensor)
    has_constant = maker.type in idioms.ADDITIONS | {"Sub"} and any(
        map(idioms.scalar_constant, maker.inputs)
    )
    return OpGuard(op, Guard.MAXIMUM if low < 0 or has_constant else Guard.ADD, (epsilon,))


def is_probability(tensor: Tensor, x: np.ndarray) -> bool:
    makers = idioms.terms(tensor, idioms.CLIPS | idioms.ADDITIONS | {"Sub", "Mul", "Sum"})
    return x.max() <= 1 + _ROUNDING and any(op.type in ("Softmax", "Sigmoid") for op in makers)


def _usual(x: np.ndarray) -> float:
    return float(np.median(x[x > 0])) if (x > 0).any() else 1.0


def _is_learned(tensor: Tensor) -> bool:
    return any(isinstance(op.definition, Declaration) for op in upstream([tensor.op]))


def _is_difference(tensor: Tensor) -> bool:
    """Then a large negative number is what is left of cancellation, which no floor mends."""
    return any(op.type == "Sub" for op in idioms.terms(tensor, idioms.ADDITIONS))


def _divides(tensor: Tensor) -> bool:
    """As a scale or a variance does in a likelihood, perhaps squared or doubled."""
    powers = [tensor]
    for each in powers:
        for op in (op for op in each.consumers() if op.forward is None):
            if op.type in idioms.DIVISIONS and op.inputs[1] is each:
                return True
            is_scaled = op.type == "Mul" and any(map(idioms.scalar_constant, op.inputs))
            if is_scaled or idioms.is_square(op):
                powers.append(op.outputs[0])
    return False
