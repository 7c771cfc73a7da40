"""What the steps before a fault say about it: growth that led up to it, or an unusual batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from nbtfdbg.diagnosis.findings import Finding, Growth
from nbtfdbg.diagnosis.training.values import ancestors
from nbtfdbg.diagnosis.wording import advice_for, place
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.kernels.statistics import MAX, MIN, statistics_row
from nbtfdbg.ops.control.control_flow import role_of
from nbtfdbg.replay.causes import element_at, sources_of
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.screening import NONFINITE
from nbtfdbg.runs.trace import Event, Trace, Value
from nbtfdbg.runtime.nodes import only_carries

_STEPS_BACK = 2000
_MOST_POINTS = 64
# Divergence is at least this much growth, of which this much came before the last step.
_TOTAL_GROWTH, _EARLIER_GROWTH = 20, 4
_UNUSUAL = 10  # times the largest value that a feed had on earlier steps
_UNSCALED = 50  # data this large makes gradient descent unstable at everyday learning rates


def _recent(run: StoredRun) -> Sequence[StoredRun]:
    return run.series.runs[max(run.step - _STEPS_BACK, 0) : run.step + 1]


def _size(row: np.ndarray) -> float:
    return max(-row[MIN], row[MAX])


def _by_step(run: StoredRun, tensor: Tensor) -> dict[int, float]:
    """The largest finite magnitude in a tensor, on each step up to `run`."""
    while role_of(tensor.op) == "Enter":  # which has no statistics of its own
        tensor = tensor.op.inputs[0]
    sizes = ((each.step, _size(row)) for each in _recent(run) for _, row in each.rows_of(tensor))
    by_step: dict[int, float] = {}
    for step, size in sizes:
        if size > by_step.get(step, 0):
            by_step[step] = float(size)
    return by_step


def _by_iteration(
    run: StoredRun, trace: Trace, tensor: Tensor, now: tuple[int, ...]
) -> dict[int, float]:
    known = dict(run.rows_of(tensor)) or {
        at: statistics_row(value.array)
        for at, value in trace.values.get(tensor, {}).items()
        if at and value.is_floating and only_carries(tensor.op)
    }
    rows = ((at, row) for at, row in known.items() if at and at[:-1] == now[:-1] and at <= now)
    return {at[-1]: float(_size(row)) for at, row in rows if _size(row) > 0}


def _growth(tensor: Tensor, over: str, sizes: dict[int, float]) -> Growth | None:
    positions, values = list(sizes), np.array(list(sizes.values()))
    if len(values) < 3:
        return None
    start = int(np.flatnonzero(values[:-1] <= 2 * values.min())[-1:].sum())
    if values[-1] < _TOTAL_GROWTH * values[start] or values[-2] < _EARLIER_GROWTH * values[start]:
        return None
    shown = np.unique(np.linspace(start, len(values) - 1, _MOST_POINTS).round().astype(int))
    return Growth(
        tensor.name, over, tuple(positions[i] for i in shown), tuple(values[shown].tolist())
    )


def _growth_in_words(growth: Growth) -> str:
    (first, *_, last), (low, *_, high) = growth.positions, growth.magnitudes
    rate = np.exp((np.log(high) - np.log(low)) / (last - first))
    times = f"{rate:,.0f}" if 100 <= rate < 1e6 else f"{rate:.3g}"
    return (
        f"{growth.tensor} grew about {times} times per {growth.over}, from {format_number(low)} "
        f"at {growth.over} {first} to {format_number(high)} at {growth.over} {last}."
    )


def add_history(
    finding: Finding, trace: Trace, event: Event, upstream: Sequence[Value], is_overflow: bool
) -> Finding:
    """Adds what led up to a fault in `event`. `upstream` has the values that it came from."""
    run, behind = finding.run, set(ancestors(sources_of(event), sources_of))
    feeds = [feed for feed in trace.feeds.values() if feed in behind and feed.is_floating]
    jumps = tuple(filter(None, (_jump(run, feed) for feed in feeds)))
    finding = dataclasses.replace(finding, details=(*finding.details, *jumps))
    # Real TensorFlow's earlier runs have statistics of their results only.
    results = run.series.fetches if run.is_recomputed else ()
    floats = (tensor for tensor in results if tensor.dtype.is_floating)
    for tensor in (*(value.tensor for value in upstream), *floats):
        by_iteration = _by_iteration(run, trace, tensor, event.iteration)
        if growth := _growth(tensor, "iteration", by_iteration):
            cure = Fix("bound_loop_state")
        elif growth := _growth(tensor, "step", _by_step(run, tensor)):
            cure = _cure_for_divergence(trace, feeds)
        else:
            continue
        story = _growth_in_words(growth)
        if is_overflow:
            message = f"{finding.message} That is only the last straw: {story}"
            fix = advice_for(run, cure)
            return dataclasses.replace(finding, message=message, fix=fix, growth=growth)
        return dataclasses.replace(finding, details=(*finding.details, story), growth=growth)
    return finding


def _cure_for_divergence(trace: Trace, feeds: Sequence[Value]) -> Fix:
    if not (updates := [event for event in trace.events if event.written]):
        return Fix("bound_feedback")
    named = (pair for event in updates for pair in zip(event.inputs, event.op.input_arguments()))
    rate = next((x.array for x, argument in named if argument.name in ("lr", "alpha")), None)
    cure = Fix("diverges", from_rate="" if rate is None else f" from {format_number(rate)}")
    for feed in feeds:
        largest = np.abs(feed.array[np.isfinite(feed.array)]).max(initial=0)
        if largest > _UNSCALED:
            return cure.then(Fix("standardise_too", feed=feed.name, largest=format_number(largest)))
    return cure


def _jump(run: StoredRun, feed: Value) -> str | None:
    sizes = _by_step(run, feed.tensor)
    now = sizes.pop(run.step, 0)
    if not sizes or not feed.array.ndim or now < _UNUSUAL * max(sizes.values()):
        return None
    element = element_at(feed, np.nan_to_num(np.abs(feed.array), posinf=0).argmax())
    return (
        f"This batch is unusual: {feed.name} has {format_number(element.number)} in "
        f"{place(element.position)}, and on earlier steps never passed "
        f"{format_number(max(sizes.values()))}."
    )


def earlier_harmless(run: StoredRun, value: Value) -> tuple[str, ...]:
    """Tells why an op is blamed only now, if it has been making such values all along."""
    rows = (row for earlier in _recent(run)[:-1] for _, row in earlier.rows_of(value.tensor))
    if value.variable is None and any(row[NONFINITE].any() for row in rows):
        return (f"{value.name} had NaN or Inf on earlier steps too, but there they were masked.",)
    return ()
