"""The part of a failing step that shows its fault: few rows, few ops, and no control flow."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

import ml_dtypes
import numpy as np

from nbtfdbg.diagnosis.findings import LOUD_KINDS, Finding
from nbtfdbg.graph.dtypes import DType
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.ops.control.assertions import CHECK_TYPES
from nbtfdbg.ops.control.control_flow import role_of
from nbtfdbg.replay.causes import data_in
from nbtfdbg.replay.rerun import Rerun
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.trace import Event, Trace, Value

_MOST_OPS = (40, 20, 10, 5)  # tried in turn
_MOST_CARRIERS = 8
_PASS_ON = ("Identity", "ReadVariableOp", "StopGradient", "PlaceholderWithDefault")


class Excerpt(NamedTuple):
    """`events` are in the order of execution, and any value that they do not make is data.

    `shown` is the value at fault and those that it spoils next; none if `failing` raised an error.
    `rows` are those kept of the batch, if it was cut.
    """

    events: list[Event]
    shown: list[Value]
    failing: Event | None
    rows: list[int] | None
    trace: Trace  # which owns the events behind these


class _Origin(NamedTuple):
    event: Event | None
    value: Value | None


def excerpt_of(finding: Finding) -> Excerpt:
    if finding.kind not in LOUD_KINDS:
        raise ValueError(f"Only a NaN, Inf or error can be exported, and this is {finding.kind}.")
    trace = finding.run.trace()
    origin = _origin(finding, trace)
    if origin is None:
        raise NotKeptError(f"The values with which {finding.op} went wrong are not to be had.")
    trace, rows = _with_fewest_rows(finding, trace, origin)
    event, value = _origin(finding, trace) or origin
    roots = [event] if event and is_plain(event, is_origin=True) else []
    if value is None and not roots:
        raise ValueError(f"{finding.op} ({finding.op_type}) cannot run outside its program.")
    shown = [before_copies(value), *_carriers(finding, trace)] if value else []
    roots += [each.event for each in shown[1:] if each.event]
    choices = (_behind(roots, most) for most in _MOST_OPS)
    events = next((each for each in choices if _is_robust(finding, trace, each)), _behind(roots, 0))
    return Excerpt(events, list(dict.fromkeys(shown)), None if value else event, rows, trace)


def _origin(finding: Finding, trace: Trace) -> _Origin | None:
    """Where a trace has the finding's fault, if it does."""
    if finding.kind == "error":
        last = trace.events[-1] if trace.events else None
        has_failed = last and last.op.name == finding.op and not last.outputs
        return _Origin(last, None) if has_failed else None
    name = finding.elements[0].tensor if finding.elements else None
    for value in (*trace.feeds.values(), *(v for e in trace.events for v in e.inputs)):
        if value.event is None and value.name == name and value.tensor.op.name == finding.op:
            return _Origin(None, value) if value.has_nonfinite else None
    for event in trace.events:
        if event.op.name == finding.op and event.iteration == finding.iteration:
            for value in (*event.written.values(), *event.outputs):
                if value.name == name and value.has_nonfinite:
                    return _Origin(event, value)
    return None


def _with_fewest_rows(
    finding: Finding, trace: Trace, origin: _Origin
) -> tuple[Trace, list[int] | None]:
    data = [value for value in data_in(trace) if value.array.ndim]
    if not data:
        return trace, None
    sizes = [len(value.array) for value in data]
    batch = max(sizes, key=sizes.count)
    rerun = Rerun.of(finding.run, trace)
    for rows in _choices_of_rows(finding, batch):
        cut = functools.partial(np.take, indices=rows, axis=0)
        outcome = rerun.run({value.tensor: cut for value in data if len(value.array) == batch})
        smaller = _origin(finding, outcome.trace)
        # A smaller batch can raise an error of its own, about shapes.
        blames_a_value = outcome.error is not None and outcome.error.element is not None
        is_alike = finding.kind != "error" or (blames_a_value and bool(finding.inputs))
        if smaller and is_alike and _is_same_fault(origin, smaller, rows, batch):
            return outcome.trace, rows
    return trace, None


def _choices_of_rows(finding: Finding, batch: int) -> Iterator[list[int]]:
    """A row at fault alone, then with ever more of the others."""
    blamed = [*finding.rows[:1], *(e.position[0] for e in finding.inputs[:1] if e.position)]
    order = list(dict.fromkeys([*(row for row in blamed if row < batch), *range(batch)]))
    count = 1
    while count < batch:
        yield sorted(order[:count])
        count *= 2


def _is_same_fault(whole: _Origin, part: _Origin, rows: list[int], batch: int) -> bool:
    """Fewer rows can make another fault in the same op, as the variance of one row is 0."""
    if whole.value is None or part.value is None:
        return True
    before, after = whole.value.array, part.value.array
    if before.shape != after.shape:
        if before.shape[1:] != after.shape[1:] or len(before) != batch:
            return False
        before = before[rows]
    is_bad = ~np.isfinite(after)
    inputs = zip(whole.event.inputs, part.event.inputs) if whole.event and part.event else ()
    return np.array_equal(before[is_bad], after[is_bad], equal_nan=True) and not any(
        now.has_nonfinite and not then.has_nonfinite for then, now in inputs
    )


def _carriers(finding: Finding, trace: Trace) -> Iterator[Value]:
    passes = {tensor.name: values for tensor, values in trace.values.items()}
    for link in [each for each in finding.chain if each.role == "carrier"][:_MOST_CARRIERS]:
        value = passes.get(link.tensor, {}).get(finding.iteration)
        if value is None or not value.has_nonfinite or value.variable is not None:
            return
        if before_copies(value) is value:
            if value.event is None or not is_plain(value.event):
                return
            yield value


def before_copies(value: Value) -> Value:
    """The value behind ops that only pass it on. It stops at the start of a loop's pass."""
    while (event := value.event) and value.variable is None:
        role = role_of(event.op)
        if role == "NextIteration" or not (role or event.op.type in _PASS_ON):
            break
        source = next((each for each in event.inputs if each.array is value.array), None)
        if source is None:
            break
        value = source
    return value


def is_plain(event: Event, is_origin: bool = False) -> bool:
    """Whether an op can be written as one call on arrays. Only the op at fault may update."""
    op, definition = event.op, event.definition
    if definition is None or role_of(op) or op.type.startswith(("_", "Const", "Placeholder")):
        return False
    has_state = definition.stateful and op.type not in CHECK_TYPES
    if has_state and not (is_origin and event.handles):
        return False
    attrs = (value for name, value in op.attrs.items() if not name.startswith("_"))
    items = (item for value in attrs for item in (value if isinstance(value, list) else [value]))
    return all(isinstance(x, int | float | str | DType | TensorShape) for x in items) and all(
        isinstance(value.array, np.ndarray) and value.tensor.dtype.name != "variant"
        for value in event.inputs
    )


def _is_robust(finding: Finding, trace: Trace, events: list[Event]) -> bool:
    """Whether the fault survives if computed values that become data are off in their last places.

    They are so on another engine. A distance of exactly 0 between a stored vector and a computed
    one would then be lost.
    """
    inputs = {before_copies(value) for event in events for value in event.inputs}
    stored = [v for v in inputs if v.event and v.event not in events and is_plain(v.event)]
    changes = {value.tensor: _nudged for value in stored if value.is_floating}
    return not changes or bool(_origin(finding, Rerun.of(finding.run, trace).run(changes).trace))


def _nudged(array: np.ndarray) -> np.ndarray:
    return np.asarray(array * (1 + 2 * ml_dtypes.finfo(array.dtype).eps), array.dtype)


def _behind(roots: list[Event], most: int) -> list[Event]:
    """The roots, and as many of the ops before them as may be shown, nearest first."""
    events = list(dict.fromkeys(roots))
    for event in events:
        for value in map(before_copies, event.inputs):
            maker = None if value.variable else value.event
            if maker and maker not in events and len(events) < most and is_plain(maker):
                events.append(maker)
    return sorted(events, key=lambda event: event.number)
