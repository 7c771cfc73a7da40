"""Why an optimizer's update made NaN or Inf.

The update rules share their weak points (a squared gradient, a root in the denominator, the size
of the step), so one account serves them all and finds its terms by their input names.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from nbtfdbg.graph.errors import Element
from nbtfdbg.graph.faults import Explanation, Fault, format_number
from nbtfdbg.graph.fixes import Fix

GRADIENT_NAMES = ("grad", "delta")

_SLOW_DOWN = Fix("lower_rate_or_clip")
_WIDEN = Fix("keep_variables_wide")


class _Terms:
    """The element of each input that bears on the bad one, in the op's own dtype."""

    def __init__(self, fault: Fault, names: Sequence[str]) -> None:
        self.fault = fault
        self.dtype = fault.result.dtype
        self.is_narrow = self.dtype == np.float16
        self.elements = {
            "grad" if name in GRADIENT_NAMES else "lr" if name == "alpha" else name: (
                fault.element_of(index)
            )
            for index, name in enumerate(names)
        }
        if "indices" in names:
            index = names.index("grad")
            rows = np.flatnonzero(fault.inputs[names.index("indices")] == fault.position[0])
            found = [Element(index, (int(row), *fault.position[1:])) for row in rows]
            self.elements["grad"] = max(found, key=lambda element: abs(fault.at(element)))

    def __contains__(self, name: str) -> bool:
        return name in self.elements

    def __getitem__(self, name: str) -> Any:
        return self.dtype.type(self.fault.at(self.elements[name]))

    def quote(self, name: str) -> str:
        return f"{self.fault.quote(self.elements[name])} = {format_number(self[name])}"

    def because(self, reason: str, fix: Fix, *names: str, overflow: bool = False) -> Explanation:
        return Explanation(reason, fix, [self.elements[name] for name in names], overflow)

    def squares_name(self) -> str | None:
        """The variable that gathers squared gradients. Momentum's `accum` holds plain ones."""
        names = ("v", "ms") if "momentum" in self else ("v", "accum")
        return next((name for name in names if name in self), None)

    def average(self, name: str, sample: Any) -> Any:
        """What a running sum or average becomes in this step."""
        decay = next((self[key] for key in ("beta2", "rho") if key in self), None)
        if decay is None:
            return self[name] + sample
        return self[name] + (sample - self[name]) * (self.dtype.type(1) - decay)


def explain(fault: Fault, names: Sequence[str]) -> Explanation | None:
    """`names` are those of the op's inputs."""
    if "indices" in names and fault.position[0] not in fault.inputs[names.index("indices")]:
        return None
    terms = _Terms(fault, names)
    with np.errstate(all="ignore"):
        return _bad_setting(terms) or _bad_squares(terms) or _large_step(terms)


def _bad_setting(terms: _Terms) -> Explanation | None:
    if "beta1_power" in terms and terms["beta1_power"] == 1:
        return terms.because(
            f"Adam divides by 1 - beta1^t, and {terms.quote('beta1_power')} in {terms.dtype}",
            Fix("lower_beta1"),
            "beta1_power",
        )
    if "beta2_power" in terms and terms["beta2_power"] > 1:
        return terms.because(
            f"Adam takes the root of 1 - beta2^t, and {terms.quote('beta2_power')}",
            Fix("lower_beta2"),
            "beta2_power",
        )
    if "lr_power" in terms and terms["lr"] == 0:
        return terms.because(
            f"FTRL divides by the learning rate, and {terms.quote('lr')}",
            Fix("positive_rate"),
            "lr",
        )
    return None


def _bad_squares(terms: _Terms) -> Explanation | None:
    name = terms.squares_name()
    if name is None:
        return None
    grad = terms["grad"]
    squares = terms.average(name, grad * grad)
    if np.isinf(squares):
        limit = format_number(ml_dtypes.finfo(terms.dtype).max)
        return terms.because(
            f"it squares the gradient {terms.quote('grad')}, which takes {terms.quote(name)} "
            f"past the largest {terms.dtype}, {limit}",
            _WIDEN if terms.is_narrow else _SLOW_DOWN,
            "grad",
            name,
            overflow=True,
        )
    if terms[name] < 0:
        return terms.because(
            f"it takes the root of its sum of squared gradients, and {terms.quote(name)}",
            Fix("negative_accumulator"),
            name,
        )
    if "mg" in terms:
        mean = terms.average("mg", grad)
        squares = squares - mean * mean
        if squares + terms["epsilon"] < 0:
            return terms.because(
                f"it takes the root of the gradient's variance, {terms.quote('ms')} less the "
                f"square of {terms.quote('mg')}, which came to {format_number(squares)}",
                Fix("negative_centered_variance"),
                "ms",
                "mg",
            )
    if squares >= ml_dtypes.finfo(terms.dtype if not terms.is_narrow else np.float32).tiny:
        return None
    return _zero_denominator(terms, name)


def _zero_denominator(terms: _Terms, name: str) -> Explanation | None:
    gradient = terms.quote("grad")
    if terms["grad"] != 0:
        gradient += f" is too small to square and average in {terms.dtype}"
    state = f"it divides by the root of its squared gradients, which is 0 ({gradient})"
    if "epsilon" not in terms:
        return terms.because(
            f"{state}, starting from {terms.quote(name)}",
            Fix("positive_accumulator"),
            "grad",
            name,
        )
    if terms["epsilon"] != 0:
        return None
    if terms.is_narrow:
        reason = f"{state}, plus epsilon, which is 0 too: float16 rounds anything under 3e-08 to 0"
        fix = Fix("float16_epsilon")
    else:
        reason = f"{state}, plus epsilon, which is 0 too"
        fix = Fix("positive_epsilon")
    return terms.because(reason, fix, "epsilon", "grad", name)


def _large_step(terms: _Terms) -> Explanation:
    return terms.because(
        f"the step from {terms.quote('var')}, with gradient {terms.quote('grad')} and learning "
        f"rate {format_number(terms['lr'])}, is too large for {terms.dtype}",
        _SLOW_DOWN.then(_WIDEN) if terms.is_narrow else _SLOW_DOWN,
        "grad",
        "var",
        overflow=True,
    )
