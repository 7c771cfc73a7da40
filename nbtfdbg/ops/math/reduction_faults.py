"""Why a reduction or a running total made NaN or Inf, told from the terms of one result."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.errors import Element
from nbtfdbg.graph.faults import Explanation, Fault, format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.ops.common.checks import first_position
from nbtfdbg.ops.common.hazards import Scene
from nbtfdbg.ops.common.idioms import maker
from nbtfdbg.ops.math.arithmetic import FINITE_MASK


class Terms:
    """The box of an op's first input that was combined into the bad element."""

    def __init__(self, fault: Fault, box: Sequence[slice]) -> None:
        self.fault = fault
        self.values = np.asarray(np.asarray(fault.inputs[0])[tuple(box)], np.float64)
        self.dtype = dtypes.as_dtype(fault.result.dtype)
        self.limit = f"{float(self.dtype.max):.5g}, the largest {self.dtype.name}"
        self._corner = [part.start for part in box]

    def first(self, scores: np.ndarray) -> Element:
        """The first term with the highest score."""
        return Element(0, tuple(map(sum, zip(self._corner, first_position(scores)))))

    def largest(self) -> Element:
        return self.first(np.abs(self.values))

    def quote(self, element: Element) -> str:
        return f"{self.fault.quote(element)} = {format_number(self.fault.at(element))}"

    def are_finite(self) -> bool:
        return self.values.size > 0 and bool(np.isfinite(self.values).all())


def of_sum(terms: Terms) -> Explanation | None:
    above, below = np.isposinf(terms.values), np.isneginf(terms.values)
    if above.any() and below.any():
        high, low = terms.first(above), terms.first(below)
        reason = (
            f"it adds {terms.quote(high)} and {terms.quote(low)}, "
            "and infinities of opposite sign have no sum"
        )
        return Explanation(reason, FINITE_MASK, [high, low])
    if not terms.are_finite():
        return None
    largest = terms.largest()
    reason = (
        f"the sum of {terms.values.size:,} terms, with {terms.quote(largest)} the largest, "
        f"goes beyond {terms.limit}"
    )
    if terms.fault.op.type == "Mean":
        reason = f"a mean adds before it divides, and {reason}"
    fix = Fix("scale_terms")
    if terms.dtype is dtypes.float16:
        fix = Fix("sum_in_float32")
    return Explanation(reason, fix, [largest], overflow=True)


def of_product(terms: Terms) -> Explanation | None:
    zeros, infinite = terms.values == 0, np.isinf(terms.values)
    if zeros.any() and infinite.any():
        evidence = [terms.first(zeros), terms.first(infinite)]
        zero, infinity = map(terms.quote, evidence)
        reason = f"it multiplies {zero} by {infinity}, and 0 times Inf is undefined"
        return Explanation(reason, FINITE_MASK, evidence)
    if not terms.are_finite():
        return None
    largest = terms.largest()
    reason = (
        f"the product of {terms.values.size:,} factors, with {terms.quote(largest)} the largest, "
        f"goes beyond {terms.limit}"
    )
    if np.isnan(terms.fault.value):
        reason += ", and that infinity then meets a 0"
    fix = Fix("cumsum_of_logs") if terms.fault.op.type == "Cumprod" else Fix("sum_of_logs")
    return Explanation(reason, fix, [largest], overflow=True)


def of_norm(terms: Terms) -> Explanation | None:
    if not terms.are_finite():
        return None
    largest = terms.largest()
    reason = f"the squares, led by that of {terms.quote(largest)}, add up beyond {terms.limit}"
    fix = Fix("rescale_norm")
    return Explanation(reason, fix, [largest], overflow=True)


def of_norm_gradient(forward: Operation, fault: Fault) -> Explanation | None:
    """Older versions of TensorFlow divide by the norm even where it is 0."""
    if fault.op.type != "RealDiv" or (scene := Scene(forward, fault)).values[1] != 0:
        return None
    return Explanation(
        scene.fill("the slope of a norm is x / norm, and the norm is {1}"),
        Fix("smooth_norm", epsilon=scene.epsilon),
        scene.elements[1:],
    )


def _emptiness(terms: Terms) -> str:
    tensor = terms.fault.op.inputs[0]
    text = f"{tensor.name} is empty, with shape {shapes.describe(np.shape(terms.fault.inputs[0]))}"
    is_selection = _is_selection(tensor.op)
    return f"{text} (its mask selected nothing)" if is_selection else text


def _is_selection(op: Operation) -> bool:
    while op.type in ("Reshape", "Squeeze", "Identity"):
        op = op.inputs[0].op
    return op.type.startswith("Gather") and maker(op.inputs[1]).type == "Where"


def of_empty_mean(terms: Terms) -> Explanation | None:
    if terms.values.size:
        return None
    return Explanation(
        f"{_emptiness(terms)}, and the mean of no values is 0/0",
        Fix("empty_mean"),
    )


def of_empty_extreme(terms: Terms, kind: str) -> Explanation | None:
    if terms.values.size:
        return None
    result = format_number(terms.fault.value)
    return Explanation(
        f"{_emptiness(terms)}, and the {kind}imum of no values is {result}",
        Fix("empty_maximum") if kind == "max" else Fix("empty_minimum"),
    )
