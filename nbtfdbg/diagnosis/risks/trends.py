"""Where the recorded steps are heading: toward overflow, or toward the edge of an op's domain."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.findings import Growth
from nbtfdbg.diagnosis.nonfinite.changes import magnitude, recent
from nbtfdbg.diagnosis.risks.ranges import largest_of
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.sampling import evenly
from nbtfdbg.runs.run import StoredRun

_FEWEST_POINTS, _LAST_POINTS, _MOST_POINTS = 4, 8, 64
_HORIZON = 10**7  # steps
_CLEAR = 5  # standard errors, by which a slope must differ from 0
_STEADY = 0.95  # the correlation of a runaway's logarithm with the step
# A healthy loss may well rise a little, or a small weight grow by orders of magnitude.
_RUNAWAY, _LARGE = 20, 1e3
_COMPOUNDED = 1.05


class Runaway(NamedTuple):
    """A fetch or variable that grows by `rate` a step, and overflows in `steps` more."""

    growth: Growth
    rate: float
    steps: float
    is_variable: bool


def later_half(run: StoredRun, most: int = _MOST_POINTS) -> list[StoredRun]:
    """An even choice of the steps that tell the present rate, which ends with `run`."""
    runs = recent(run)
    return evenly(runs[-max(len(runs) // 2, _LAST_POINTS) :], most)


def steps_until(by_step: dict[int, float], target: float) -> float | None:
    """By a straight line through values by step. None unless they clearly head for `target`."""
    slope, correlation = _line(by_step)
    if len(by_step) <= _FEWEST_POINTS:
        return None
    if correlation**2 * (len(by_step) - 2) <= _CLEAR**2 * (1 - correlation**2):
        return None
    steps = (target - by_step[max(by_step)]) / slope
    return steps if 0 < steps < _HORIZON else None


def runaways(run: StoredRun) -> list[Runaway]:
    """From statistics alone. The first to overflow comes first."""
    found: dict[str, Runaway] = {}
    for window in recent(run)[-_LAST_POINTS:], later_half(run):
        found |= {each.growth.tensor: each for each in _runaways_in(window)}
    return sorted(found.values(), key=lambda each: each.steps)


def _runaways_in(runs: Sequence[StoredRun]) -> Iterator[Runaway]:
    sizes: dict[tuple[str, bool], dict[int, float]] = defaultdict(dict)
    tensors: dict[str, Tensor] = {}
    for run in runs:
        fetched = ((t, row, False) for t in run.series.fetches for _, row in run.rows_of(t))
        held = ((op.outputs[0], row, True) for op, row in run.variable_rows().items())
        for tensor, row, is_variable in (*fetched, *held):
            if magnitude(row) > 0:
                sizes[tensor.name, is_variable][run.step] = float(magnitude(row))
                tensors[tensor.name] = tensor
    for (name, is_variable), by_step in sizes.items():
        values = np.array(list(by_step.values()))
        is_runaway = values[-1] >= max(_RUNAWAY * values[0], _LARGE)
        if not (is_runaway or (is_variable and _compounds(by_step))):
            continue
        slope, correlation = _line({step: math.log(size) for step, size in by_step.items()})
        dtype = tensors[name].dtype.base_dtype
        if correlation >= _STEADY:
            largest = largest_of(np.dtype(dtype.numpy if dtype.is_floating else np.float32))
            growth = Growth(name, "step", tuple(by_step), tuple(by_step.values()))
            steps = math.log(largest / values[-1]) / slope
            yield Runaway(growth, math.exp(slope), steps, is_variable)


def _compounds(by_step: dict[int, float]) -> bool:
    """Whether each step multiplies by the same factor, as no sum and no learning does."""
    steps, values = np.array(list(by_step)), np.array(list(by_step.values()))
    if len(values) < _LAST_POINTS or values[-1] < _COMPOUNDED * values[0]:
        return False
    rates = np.diff(np.log(values)) / np.diff(steps)
    return bool(np.ptp(rates) < 0.01 * rates.mean())


def _line(by_step: dict[int, float]) -> tuple[float, float]:
    """The slope, and the correlation."""
    steps, values = np.array(list(by_step), float), np.array(list(by_step.values()))
    if len(steps) < _FEWEST_POINTS or not values.std() > 0:
        return 0.0, 0.0
    correlation = float(np.corrcoef(steps, values)[0, 1])
    return correlation * values.std() / steps.std(), correlation
