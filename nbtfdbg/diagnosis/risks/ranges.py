"""The least and greatest number that each value of a step may hold in a later one.

An op's own kernel carries a range forward, in the op's own dtype, so an epsilon that is lost to
rounding is lost here too. A range may be too wide, which costs only replays that prove nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from nbtfdbg.diagnosis.risks.step import ReplayedStep, is_numeric, peak
from nbtfdbg.diagnosis.training.values import ancestors
from nbtfdbg.graph import dtypes
from nbtfdbg.replay.causes import sources_of
from nbtfdbg.runs.trace import Event, Value
from nbtfdbg.runtime.execution import evaluate_aside

_WIDE = 1e4  # what nothing bounds may reach this
# Training reaches such numbers easily. An op that fails only beyond them merely overflows.
_ORDINARY = 100.0
# Where the functions that ops compute turn, end or have poles.
_LANDMARKS = np.array([0, 0.5, 1, math.pi / 2, math.pi, _ORDINARY])
_MOST_INPUTS = 3  # of an op whose inputs are tried in all combinations


class Range(NamedTuple):
    low: float
    high: float


def largest_of(dtype: np.dtype) -> float:
    if dtypes.is_floating(dtype):
        return float(ml_dtypes.finfo(dtype).max)
    return 1.0 if dtype.kind == "b" else min(float(np.iinfo(dtype).max), 2.0**53)


def range_of(array: np.ndarray) -> Range:
    """With its infinities, and without its NaNs."""
    wide = array if array.dtype == np.float32 else array.astype(np.float64)
    low, high = (float(f.reduce(wide, axis=None)) for f in (np.fmin, np.fmax))
    return Range(0, 0) if math.isnan(low) else Range(low, high)


def _union(*ranges: Range) -> Range:
    return Range(min(each.low for each in ranges), max(each.high for each in ranges))


class Ranges:
    """Each is worked out when it is first needed."""

    def __init__(self, step: ReplayedStep) -> None:
        self._step = step
        self._known: dict[Value, Range] = {}
        self._grids: dict[object, tuple[Range, bool] | None] = {}

    def can_fail(self, event: Event) -> bool:
        """Whether ordinary numbers within its inputs' ranges make an elementwise op fail."""
        if not self._is_tabulated(event):
            return False
        for value in sorted(
            self.behind(event.inputs), key=lambda v: v.event.number if v.event else -1
        ):
            if value not in self._known:
                self._known[value] = _union(range_of(value.array), *self._possible(value))
        tried = self._on_grid(event)
        return tried is not None and tried[1]

    def behind(self, values: Sequence[Value]) -> list[Value]:
        """These values, and those on which their ranges depend."""
        return ancestors(filter(is_numeric, values), self._carried)

    def _carried(self, event: Event) -> list[Value]:
        if self._step.varying.isdisjoint(event.outputs) or event.written or not event.definition:
            return []
        if event.definition.moves_elements or event.recalled:
            types = {value.array.dtype for value in event.outputs if is_numeric(value)}
            return [v for v in sources_of(event) if is_numeric(v) and v.array.dtype in types]
        is_carried = event.definition.is_monotone or self._is_tabulated(event)
        return list(filter(is_numeric, event.inputs)) if is_carried else []

    def _is_tabulated(self, event: Event) -> bool:
        definition, values = event.definition, (*event.inputs, *event.outputs)
        is_plain = definition is not None and definition.is_elementwise and not definition.stateful
        return is_plain and len(set(event.inputs)) <= _MOST_INPUTS and all(map(is_numeric, values))

    def _possible(self, value: Value) -> Sequence[Range]:
        event, step = value.event, self._step
        if value not in step.varying:
            return []
        if value in step.data:
            return [_of_data(value)]
        if event is None or event.definition is None:
            return [_unbounded(value)]
        found = None
        if sources := self._carried(event):
            if event.definition.moves_elements or event.recalled:
                return [self._known[source] for source in sources]
            if event.definition.is_monotone:
                found = self._at_ends(event, value)
            elif tried := self._on_grid(event):
                found = tried[0]
        (low, high), (floor, ceiling) = found or _unbounded(value), event.definition.output_range
        return [Range(max(low, floor), min(high, ceiling))]

    def _on_grid(self, event: Event) -> tuple[Range, bool] | None:
        """An elementwise op's range, and whether it fails. Unrolled loops ask for many alike."""
        distinct = list(dict.fromkeys(event.inputs))
        given = [(self._known[v], v.array.dtype, distinct.index(v)) for v in event.inputs]
        key = event.op.type, repr(event.op.attrs), *given
        if key not in self._grids:
            self._grids[key] = None
            axes = [_points(self._known[value], value.array.dtype) for value in distinct]
            grid = dict(zip(distinct, (x.ravel() for x in np.meshgrid(*axes))))
            inputs = [grid[value] for value in event.inputs]
            if outputs := evaluate_aside(event.op, event.definition, inputs):
                wide = np.abs([x.astype(np.float64) for x in grid.values()])
                # An input that is never ordinary counts at its least.
                limits = np.maximum(wide.min(axis=1, keepdims=True), _ORDINARY)
                is_finite, is_ordinary = np.isfinite(wide).all(axis=0), (wide <= limits).all(axis=0)
                is_bad = is_finite & ~np.isfinite(outputs[0])
                result = np.where(is_finite, _clamped(outputs[0]), outputs[0])
                self._grids[key] = range_of(result), bool((is_bad & is_ordinary).any())
        return self._grids[key]

    def _at_ends(self, event: Event, output: Value) -> Range | None:
        """A monotone op's range is between its results for the lowest and the highest terms."""
        varying = [value for value in event.inputs if value in self._step.varying]
        terms = [v for v in varying if is_numeric(v) and v.array.dtype == output.array.dtype]
        # Indices that vary may leave a result with no terms.
        ends = [Range(0, 0)] if len(terms) < len(varying) else []
        for side in 0, 1:
            inputs = [
                np.full_like(v.array, self._known[v][side]) if v in terms else v.array
                for v in event.inputs
            ]
            if not (outputs := evaluate_aside(event.op, event.definition, inputs)):
                return None
            ends.append(range_of(_clamped(outputs[event.outputs.index(output)])))
        return _union(*ends)


def _of_data(value: Value) -> Range:
    """Data keeps its sign. Masks, shares and cosines keep to their interval."""
    low, _ = range_of(value.array)
    high = 1.0 if peak(value) <= 1 and value.array.dtype.kind not in "iu" else _unbounded(value)[1]
    return Range(-high if low < 0 else 0.0, high)


def _unbounded(value: Value) -> Range:
    dtype = value.array.dtype
    high = min(max(_WIDE, 10 * peak(value)), largest_of(dtype))
    return Range(0.0 if dtype.kind in "bu" else -high, high)


def _points(span: Range, dtype: np.dtype) -> np.ndarray:
    tiny = float(ml_dtypes.finfo(dtype).smallest_normal) if dtypes.is_floating(dtype) else 0
    points = np.array([*span, tiny, -tiny, *_LANDMARKS, *-_LANDMARKS])
    return np.unique(np.clip(points, *span)).astype(dtype)


def _clamped(array: np.ndarray) -> np.ndarray:
    """An op that fails is a suspect itself, and should not make one of each op after it."""
    largest = largest_of(array.dtype)
    return np.clip(array.astype(np.float64), -largest, largest)
