"""Which steps of a loop to replay. The budget is in work, so any machine chooses the same."""

from __future__ import annotations

import bisect
import operator
from collections.abc import Sequence

from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.spans import ReplayedRun
from nbtfdbg.runs.trace import Trace

# A unit of work is one op of a replay, or so many bytes of its tensors.
BUDGET = 40_000
PORTION = BUDGET / 20  # what a widget asks for at a time
QUICK = BUDGET / 10  # a step that it may replay while the user is busy with another
_BYTES_IN_UNIT = 2**16
_ROLLING = 1 / 40  # the work of taking a step again, as a share of that of opening it
_COUNTS = 64, 48, 32, 24, 16, 12, 8, 6, 4
_LEAD_UP = 20  # steps before the fault


def work_of(trace: Trace) -> float:
    return len(trace.events) + trace.spill.nbytes / _BYTES_IN_UNIT


def lead_up_in(runs: Sequence[StoredRun], fault: StoredRun | None) -> Sequence[StoredRun]:
    """It ends with the fault, or with the last step before one that came in another loop."""
    end = bisect.bisect(runs, fault.index, key=operator.attrgetter("index")) if fault else 0
    last = runs[max(end - _LEAD_UP - 1, 0) : end]
    return [run for run in last if run.step >= last[-1].step - _LEAD_UP]


def chosen(runs: Sequence[StoredRun], lead_up: Sequence[StoredRun], work: float) -> list[StoredRun]:
    """As even a spread as the budget allows, and all of the lead-up. Each step takes `work`."""
    after = [run for run in runs if lead_up and run.step > lead_up[-1].step]
    needed = {runs[0], *lead_up, *after[:1], runs[-1]}
    # Steps that only carry on a NaN all look alike.
    others = [run for run in runs if not run.is_aftermath]
    for count in _COUNTS:
        sampled = sorted(needed.union(_spread(others, count)), key=operator.attrgetter("step"))
        spread = [run for run in sampled if run not in lead_up]
        if (len(spread) + _ROLLING * _steps_to_roll(spread)) * work <= BUDGET:
            break
    return sampled


def _spread(runs: Sequence[StoredRun], count: int) -> list[StoredRun]:
    """In each of so many stretches, the run that is nearest to a keyframe."""
    if len(runs) <= count:
        return list(runs)
    first, length = runs[0].step, runs[-1].step - runs[0].step + 1
    best: dict[int, StoredRun] = {0: runs[0]}
    for run in runs:
        stretch = (run.step - first) * count // length
        if stretch and _place(run)[1] < _place(best.setdefault(stretch, run))[1]:
            best[stretch] = run
    return list(best.values())


def _steps_to_roll(runs: Sequence[StoredRun]) -> int:
    """They are opened in order, so each span is gone through once, as far as its last."""
    return sum(dict(map(_place, runs)).values())


def _place(run: StoredRun) -> tuple[object, int]:
    return (run.place if isinstance(run, ReplayedRun) else None) or (run, 0)
