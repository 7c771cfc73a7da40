"""What the steps before a fault say about it: what grew, and what set that off."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence, Set

import numpy as np

from nbtfdbg.diagnosis.examples import the_data
from nbtfdbg.diagnosis.findings import Finding, Growth, grows_by_step
from nbtfdbg.diagnosis.nonfinite import changes
from nbtfdbg.diagnosis.training.values import ancestors
from nbtfdbg.diagnosis.wording import advice_for
from nbtfdbg.experiments.measures import largest
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.sampling import evenly
from nbtfdbg.kernels.statistics import statistics_row
from nbtfdbg.ops.control.control_flow import role_of
from nbtfdbg.replay.causes import sources_of
from nbtfdbg.replay.optimizers import optimizer_of, rate_in, rate_setter, rate_tensor
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.screening import NONFINITE
from nbtfdbg.runs.trace import Event, Trace, Value
from nbtfdbg.runtime.nodes import only_carries

_MOST_POINTS = 64
# Divergence is at least this much growth, of which this much came before the last step.
_TOTAL_GROWTH, _EARLIER_GROWTH = 20, 4
_ONE_JUMP = 0.8  # of the growth's logarithm
_UNSCALED = 50  # data this large makes gradient descent unstable at everyday learning rates


def _by_step(run: StoredRun, tensor: Tensor) -> dict[int, float]:
    """The largest finite magnitude in a tensor, on each step up to `run`."""
    while role_of(tensor.op) == "Enter":  # which has no statistics of its own
        tensor = tensor.op.inputs[0]
    sizes = (
        (each.step, changes.magnitude(row))
        for each in changes.recent(run)
        for _, row in each.rows_of(tensor)
    )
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
    return {at[-1]: float(changes.magnitude(row)) for at, row in rows if changes.magnitude(row) > 0}


def _growth(tensor: Tensor, over: str, sizes: dict[int, float]) -> Growth | None:
    positions, values = list(sizes), np.array(list(sizes.values()))
    if len(values) < 3:
        return None
    start = int(np.flatnonzero(values[:-1] <= 2 * values.min())[-1:].sum())
    if values[-1] < _TOTAL_GROWTH * values[start] or values[-2] < _EARLIER_GROWTH * values[start]:
        return None
    shown = evenly(range(start, len(values)), _MOST_POINTS)
    return Growth(
        tensor.name, over, tuple(positions[i] for i in shown), tuple(values[shown].tolist())
    )


def _growth_in_words(growth: Growth) -> str:
    """A single jump is not told as a rate."""
    (first, *_, last), (low, *_, high) = growth.positions, growth.magnitudes
    leaps = np.diff(np.log(growth.magnitudes))
    if leaps.max() >= _ONE_JUMP * leaps.sum():
        at = int(leaps.argmax())
        (before, after), (low, high) = growth.positions[at : at + 2], growth.magnitudes[at : at + 2]
        return (
            f"{growth.tensor} jumped from {format_number(low)} at {growth.over} {before} to "
            f"{format_number(high)} at {growth.over} {after}."
        )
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
    growth = next(_growths(run, trace, event, upstream), None)
    is_by_step = grows_by_step(growth)
    onset = _onset(growth) if growth and is_by_step else run.step
    # What blew the weights up need not be among what the op is computed from.
    fed = [feed for feed in trace.feeds.values() if feed.is_floating] if is_by_step else feeds
    told = [each for feed in fed for each in changes.unusual_batch(run, feed.tensor, onset)]
    is_learned = any(value.variable for value in behind) and (is_overflow or is_by_step)
    update = _update_behind(trace, event, behind)
    raised = [*changes.rate_change(run, rate_tensor(trace, update), onset)] if is_learned else []
    told = [*raised, *told, *(changes.unfrozen_layers(run) if is_learned else ())]
    finding = dataclasses.replace(finding, growth=growth, details=(*told, *finding.details))
    story = _growth_in_words(growth) if growth else ""
    if not (is_overflow and (growth or raised)):
        return dataclasses.replace(finding, details=(*finding.details, *filter(None, [story])))
    message = (
        f"{finding.message} That is only the last straw: {story}" if story else finding.message
    )
    if growth and not is_by_step:
        fix = advice_for(run, Fix("bound_loop_state"))
        return dataclasses.replace(finding, message=message, fix=fix)
    cure = _cure_in_schedule(run, trace, update) if raised else None
    fix = advice_for(run, cure or cure_for_divergence(run, trace, update, feeds))
    return _at_optimizer(dataclasses.replace(finding, message=message, fix=fix), update)


def _growths(
    run: StoredRun, trace: Trace, event: Event, upstream: Sequence[Value]
) -> Iterator[Growth]:
    # Real TensorFlow's earlier runs have statistics of their results only.
    results = run.series.fetches if run.is_recomputed else ()
    floats = (tensor for tensor in results if tensor.dtype.is_floating)
    for tensor in (*(value.tensor for value in upstream), *floats):
        by_iteration = _by_iteration(run, trace, tensor, event.iteration)
        growth = _growth(tensor, "iteration", by_iteration)
        if growth := growth or _growth(tensor, "step", _by_step(run, tensor)):
            yield growth


def _onset(growth: Growth) -> int:
    """The last step before the magnitude had doubled."""
    calm = itertools.takewhile(lambda size: size <= 2 * growth.magnitudes[0], growth.magnitudes)
    return growth.positions[len(list(calm)) - 1]


def _update_behind(trace: Trace, event: Event, behind: Set[Value]) -> Event | None:
    """That of the trained weight which has grown the most. A step may have several optimizers."""
    if event.written:
        return event
    weights = (
        value for value in behind if value.variable and value.is_floating and value.array.size
    )
    for weight in sorted(weights, key=lambda value: -np.nan_to_num(abs(value.array)).max()):
        assert weight.variable is not None
        update = trace.variables[weight.variable].event
        if update is not None and rate_tensor(trace, update) is not None:
            return update
    return None


def _at_optimizer(finding: Finding, update: Event | None) -> Finding:
    """The line to change is not that of the op which happened to overflow first."""
    optimizer = optimizer_of(update) if update else None
    stack = optimizer.stack if optimizer else ()
    if not stack:
        return finding
    own = f"The op itself is from {finding.source}." if finding.source != stack[0] else ""
    details = (*finding.details, *filter(None, [own]))
    return dataclasses.replace(finding, source=stack[0], callers=stack[1:], details=details)


def _cure_in_schedule(run: StoredRun, trace: Trace, update: Event | None) -> Fix | None:
    """To lower the optimizer's own rate would be in vain."""
    optimizer = optimizer_of(update) if update else None
    setter = rate_setter(optimizer, run.job.fit_spec if run.job else None, has_risen=True)
    if setter is None or (rate := rate_in(trace, update)) is None:
        return None
    name = f"{setter.kind} ({setter.stack[0]})" if setter.stack else setter.kind
    return Fix("schedule_diverges", schedule=name, rate=format_number(rate))


def cure_for_divergence(
    run: StoredRun, trace: Trace, update: Event | None, feeds: Sequence[Value]
) -> Fix:
    if not any(event.written for event in trace.events):
        return Fix("bound_feedback")
    rate = rate_in(trace, update)
    cure = Fix("diverges", from_rate="" if rate is None else f" from {format_number(rate)}")
    for feed in feeds:
        if (size := largest(feed.array)) > _UNSCALED:
            name = the_data(run, feed.tensor)
            return cure.then(Fix("standardise_too", feed=name, largest=format_number(size)))
    return cure


def earlier_harmless(run: StoredRun, value: Value) -> tuple[str, ...]:
    """Tells why an op is blamed only now, if it has been making such values all along."""
    rows = (row for earlier in changes.recent(run)[:-1] for _, row in earlier.rows_of(value.tensor))
    if value.variable is None and any(row[NONFINITE].any() for row in rows):
        return (f"{value.name} had NaN or Inf on earlier steps too, but there they were masked.",)
    return ()
