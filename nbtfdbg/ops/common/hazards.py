"""The conditions under which an elementwise op makes NaN or Inf, and the words for each."""

from __future__ import annotations

import functools
import itertools
import math
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import ml_dtypes

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.faults import Explanation, Fault, format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.ops.common.idioms import masking_select


@dataclass(frozen=True)
class Hazard:
    """One way to make NaN or Inf.

    `when` takes the faulting op's input elements as floats. `reason` and `fix` are as in
    `Explanation`. `reason` is a template: `{0}` quotes the first input's element with its value,
    and `Scene.fill` lists the other fields. `fix` may be a function of the `Scene`.
    A hazard of a gradient names the op types `within` that gradient to which it applies.
    """

    when: Callable[..., bool]
    reason: str
    fix: Fix | Callable[[Scene], Fix]
    overflow: bool = False
    within: Sequence[str] = ()

    def needs_infinity(self, inputs: int) -> bool:
        """Whether an op with so many inputs cannot meet it from finite numbers."""
        return not _holds_for_finite(self.when, inputs)


@functools.cache
def _holds_for_finite(when: Callable[..., bool], inputs: int) -> bool:
    numbers = -2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0
    return any(itertools.starmap(when, itertools.product(numbers, repeat=inputs)))


def finite(*values: float) -> bool:
    """The condition for an overflow: nothing was wrong with the inputs."""
    return all(map(math.isfinite, values))


def always(*values: float) -> bool:
    return True


# A step away from 1 that is not lost to rounding.
_MARGINS = {"float16": "1e-3", "bfloat16": "1e-2"}


def margin_for(dtype: dtypes.DType) -> str:
    """A small number that is not lost next to 1."""
    return _MARGINS.get(dtype.name, "1e-6")


class Scene:
    """The element at which a fault happened. `op` is the forward op, even in a gradient."""

    def __init__(self, op: Operation, fault: Fault) -> None:
        self.op = op
        self.fault = fault
        self.dtype = dtypes.as_dtype(fault.result.dtype)
        indices = range(len(fault.inputs))
        self.elements = [fault.element_of(index) for index in indices]
        self.values = [0.0 if self._is_flushed(i) else self._stored(i) for i in indices]

    @property
    def epsilon(self) -> str:
        """A small number to suggest, whose reciprocal also fits the dtype."""
        return "1e-4" if self.dtype is dtypes.float16 else "1e-7"

    @property
    def margin(self) -> str:
        return margin_for(self.dtype)

    @property
    def safe_exponent(self) -> int:
        return math.floor(0.9 * math.log(float(self.dtype.max)))

    def _stored(self, index: int) -> float:
        return self.fault.at(self.elements[index])

    def _is_flushed(self, index: int) -> bool:
        """Kernels read denormals as zero. Those of float16 are widened first, and survive."""
        dtype = self.fault.op.inputs[index].dtype.base_dtype
        if not dtype.is_floating or dtype is dtypes.float16:
            return False
        return 0 < abs(self._stored(index)) < float(ml_dtypes.finfo(dtype.numpy).smallest_normal)

    def quote(self, index: int) -> str:
        note = " (so small that it counts as 0)" if self._is_flushed(index) else ""
        name = self.fault.quote(self.elements[index])
        value = self._stored(index)
        # Which side of 1 a value lies on can be the whole story, so it must not be rounded to 1.
        text = f"{value:.9g}" if 0 < abs(abs(value) - 1) < 1e-3 else format_number(value)
        return f"{name} = {text}{note}"

    def fill(self, template: str) -> str:
        largest = float(self.dtype.max)
        return template.format(
            *map(self.quote, range(len(self.elements))),
            dtype=self.dtype.name,
            largest=f"{largest:.5g}",
            exp_limit=format_number(math.log(largest)),
            square_limit=format_number(math.sqrt(largest)),
            result=format_number(self.fault.value),
        )


def first_explanation(
    hazards: Sequence[Hazard], op: Operation, fault: Fault, guarded: Fix | None
) -> Explanation | None:
    """The explanation by the first of `hazards` that applies to a fault in `op` or its gradient."""
    relevant = [hazard for hazard in hazards if not hazard.within or fault.op.type in hazard.within]
    if not relevant:
        return None
    scene = Scene(op, fault)
    hazard = next((hazard for hazard in relevant if hazard.when(*scene.values)), None)
    if hazard is None:
        return None
    fix = hazard.fix(scene) if callable(hazard.fix) else hazard.fix
    if guarded and (select := masking_select(op)):
        if fault.op is op:
            fix = fix.then(Fix("where_would_not_protect", where=select.name, guarded=guarded))
        else:  # the forward values were fine, so the mask most likely did its job
            fix = Fix("where_hides_from_result", where=select.name, guarded=guarded, otherwise=fix)
    fields = (field for _, field, _, _ in string.Formatter().parse(hazard.reason))
    quoted = dict.fromkeys(int(field) for field in fields if field and field.isdecimal())
    evidence = [scene.elements[index] for index in quoted]
    return Explanation(scene.fill(hazard.reason), fix, evidence, hazard.overflow)
