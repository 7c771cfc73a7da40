"""`Run.check_precision`: what rounding does to a step, and what less precision would."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from nbtfdbg.experiments.measures import Key, differences, keyed_values, largest, widened
from nbtfdbg.experiments.retyping import in_float64, rounded, rounding
from nbtfdbg.experiments.summaries import Summary, doubts
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.source import SourceLine
from nbtfdbg.graph.wording import some_of
from nbtfdbg.replay.causes import TracedElement, direct_sources, element_at, op_behind, sources_of
from nbtfdbg.replay.rerun import Rerun
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.trace import Event, Value

_ALARMING_DIGITS = 3.0  # of float32's seven; an op that loses half of fewer is alarming too
_ALARMING_SHARE = 0.1  # of a tensor's nonzero elements becoming zero
_INHERITED = 0.1  # an input element with this share of an element's error is its source
_NOISE = 1e-7  # a true result this much smaller than the computed one is zero but for rounding


class Rounding(NamedTuple):
    """What precision costs one op. In a loop, this is its worst pass.

    `error` is that of its result, relative to the more precise one, and 1 if nothing of it is
    right. `input_error` is the largest among its inputs, and `digits_lost` the decimal digits
    between the two. `overflows` counts the elements that become NaN or Inf here, and `vanished`
    is the share of nonzero elements that become zero here.
    """

    op: str
    op_type: str
    source: SourceLine | None
    digits_lost: float
    error: float
    input_error: float
    overflows: int
    vanished: float


class PrecisionCheck:
    """`ops` are those that lose anything, the worst first."""

    def __init__(self, run: StoredRun, dtype: Any) -> None:
        self.dtype = dtypes.as_dtype(dtype)
        if self.dtype not in (dtypes.float64, dtypes.float16, dtypes.bfloat16):
            raise ValueError(f"dtype must be float64, float16 or bfloat16, not {self.dtype.name}.")
        trace = run.trace()
        rerun = Rerun.of(run, trace)
        self._step, self._narrows = run.step, self.dtype is not dtypes.float64
        if self._narrows:
            outcome = rerun.run(rounding(rerun, self.dtype.numpy))
            rough, exact = keyed_values(outcome.trace), keyed_values(trace)
        else:
            outcome = in_float64(rerun).run({})
            rough, exact = keyed_values(trace), keyed_values(outcome.trace)
        self._nonfinite = outcome.nonfinite
        self.caveats = doubts(trace)
        self._is_whole = outcome.error is None
        if outcome.error is not None:
            self.caveats.append(
                f"The replay stopped, so later ops were not checked: {outcome.error.message}"
            )
        self._ranking = _Ranking(rough, exact, self.dtype.numpy if self._narrows else None)
        self.ops = self._ranking.ops()

    def summary(self) -> Summary:
        summary = self._on_narrowing() if self._narrows else self._on_rounding()
        is_alarming = bool(summary)
        if not summary:
            harm = "overflows or vanishes" if self._narrows else "loses much to rounding"
            scope = "" if self._is_whole else "that was checked "
            summary = f"No op {scope}{harm} in step {self._step}, by a replay in {self.dtype.name}."
        columns = ["Op", "Line", "Digits lost", "Error", "Of inputs", "Overflows", "Vanished"]
        width = len(columns) if self._narrows else 5
        rows = [_row(each)[:width] for each in self.ops]
        return Summary(summary, is_alarming, columns[:width], rows, self.caveats)

    def _on_rounding(self) -> str:
        if not self.ops or self.ops[0].op in self._ranking.harmless:
            return ""
        worst = self.ops[0]
        if worst.digits_lost < _ALARMING_DIGITS and worst.error < 1:
            return ""
        where = f"{worst.op_type}, {worst.source}" if worst.source else worst.op_type
        off = "is all wrong" if worst.error >= 1 else f"is off by {format_number(worst.error)}"
        cured = self._ranking.has_nonfinite and self._is_whole and not self._nonfinite
        loss = (
            f"{worst.op} ({where}) loses {worst.digits_lost:.1f} digits in step {self._step}: its "
            f"inputs are off by {format_number(worst.input_error)}, and its result {off}."
        )
        return f"{loss} In float64 the step has no NaN or Inf." if cured else loss

    def _on_narrowing(self) -> str:
        told = {
            "NaN or Inf would arise in": [each.op for each in self.ops if each.overflows],
            "NaN or Inf would reach": self._nonfinite,
            "values would vanish in": [e.op for e in self.ops if e.vanished >= _ALARMING_SHARE],
        }
        parts = [f"{words} {some_of(names)}" for words, names in told.items() if names]
        return f"In {self.dtype.name}, in step {self._step}: {'; '.join(parts)}." if parts else ""


class _Ranking:
    """A subtraction that cancels is itself exact, and only magnifies the errors of its inputs.
    So each op is judged by how much worse its result is than they are."""

    def __init__(
        self, rough: dict[Key, Value], exact: dict[Key, Value], narrow: np.dtype | None
    ) -> None:
        self._narrow = narrow
        self._exact = {
            value: exact[key].array
            for key, value in rough.items()
            if value.is_floating and key in exact and exact[key].array.shape == value.array.shape
        }
        self._errors = {value: _error(value.array, true) for value, true in self._exact.items()}
        self.has_nonfinite = any(map(self._spoiled, self._exact))
        self.harmless: set[str] = set()

    def ops(self) -> list[Rounding]:
        worst: dict[Operation, Rounding] = {}
        for value in self._exact:
            if self._errors[value]:
                op, found = self._judged(value)
                if op not in worst or _severity(found) > _severity(worst[op]):
                    worst[op] = found
        losing = [each for each in worst.values() if any(_severity(each))]
        return sorted(losing, key=lambda e: (e.op not in self.harmless, _severity(e)), reverse=True)

    def _judged(self, value: Value) -> tuple[Operation, Rounding]:
        error, sources = self._errors[value], self._sources(value.event)
        inherited = max((self._errors[source] for source in sources), default=0.0)
        overflows, vanished = 0, 0.0
        if self._narrow is not None:
            overflows = self._overflows(value, sources)
            vanished = self._vanished(value) - max(map(self._vanished, sources), default=0.0)
        elif self._digits(value, error, inherited) >= 1:
            value, error, inherited = self._blamed(value, error, inherited)
        op = op_behind(value)
        if not self.has_nonfinite and largest(self._exact[value]) < _NOISE * largest(value.array):
            self.harmless.add(op.name)
        digits = self._digits(value, error, inherited)
        numbers = digits, error, inherited, overflows, max(vanished, 0.0)
        return op, Rounding(op.name, op.type, op.source, *numbers)

    def _sources(self, event: Event | None) -> list[Value]:
        return [value for value in sources_of(event) if value in self._exact] if event else []

    def _digits(self, value: Value, error: float, inherited: float) -> float:
        last_place = float(ml_dtypes.finfo(self._narrow or value.array.dtype).eps) / 2
        return math.log10(max(error / max(inherited, last_place), 1.0))

    def _blamed(self, value: Value, error: float, inherited: float) -> tuple[Value, float, float]:
        """A few small elements that are all wrong hardly show in their tensor's error, until an
        op such as a division makes them large. This follows the worst back to where it began."""
        start = element = element_at(value, differences(value.array, self._exact[value]).argmax())
        while element.value.event is not None and element.value.variable is None:
            sources = [s for s in direct_sources(element) or () if s.value in self._exact]
            source = max(sources, key=self._element_error, default=None)
            least = _INHERITED * self._element_error(element)
            if source is None or self._element_error(source) < least:
                break
            element = source
        if element is start:
            return value, error, inherited
        errors = [self._errors[source] for source in self._sources(element.value.event)]
        return element.value, max(self._errors[element.value], error), max(errors, default=0.0)

    def _element_error(self, element: TracedElement) -> float:
        exact = self._exact[element.value][element.position]
        return _error(np.asarray(element.number), np.asarray(exact))

    def _spoiled(self, value: Value) -> int:
        if not value.has_nonfinite:
            return 0
        return int((~np.isfinite(value.array) & np.isfinite(self._exact[value])).sum())

    def _overflows(self, value: Value, sources: list[Value]) -> int:
        """Behind the first overflow all is NaN, so there the recorded values must tell."""
        if not any(map(self._spoiled, sources)):
            return self._spoiled(value)
        return 0 if any(map(self._too_large, sources)) else self._too_large(value)

    def _too_large(self, value: Value) -> int:
        if self._narrow is None or not self._spoiled(value):
            return 0
        true = self._exact[value]
        return int((np.isfinite(true) & ~np.isfinite(rounded(true, self._narrow))).sum())

    def _vanished(self, value: Value) -> float:
        if self._narrow is None or not self._errors[value]:
            return 0.0
        is_nonzero = self._exact[value] != 0
        return float((is_nonzero & (value.array == 0)).sum() / max(is_nonzero.sum(), 1))


def _row(found: Rounding) -> list[str | float]:
    numbers = round(found.digits_lost, 1), found.error, found.input_error, found.overflows
    return [found.op, str(found.source or ""), *numbers, f"{found.vanished:.0%}"]


def _severity(found: Rounding) -> tuple[bool, float, float]:
    vanished = found.vanished if found.vanished >= _ALARMING_SHARE else 0.0
    return bool(found.overflows), vanished, found.digits_lost


def _error(rough: np.ndarray, exact: np.ndarray) -> float:
    """The length of the difference over that of the true value, and at most 1."""
    sizes = differences(rough, exact)
    if not sizes.any():
        return 0.0
    if not (scale := largest(exact)):
        return 1.0
    with np.errstate(over="ignore", invalid="ignore"):
        true = np.abs(widened(exact)) / scale
        ratio = np.square(sizes / scale).sum() / np.square(true[np.isfinite(true)]).sum()
    return min(math.sqrt(ratio), 1.0)
