"""Rolls forward with TensorFlow's own functions, and recomputes one step op by op.

TensorFlow's optimiser rewrites a graph, so only the function itself gives the variables that the
program had. The op-by-op values of the opened step may differ from it in their last places.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbtfdbg.bridge import internals, kernels
from nbtfdbg.bridge.kernels import Reach, reach_of
from nbtfdbg.bridge.steps import Step
from nbtfdbg.debug.replay import TracingContext
from nbtfdbg.debug.run import Table
from nbtfdbg.debug.trace import Trace, Tracer
from nbtfdbg.graph.errors import AbortedError, OpError
from nbtfdbg.graph.faults import Explanation
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.state import State
from nbtfdbg.kernels.statistics import MAX, MEAN, MIN, NAN, NEG_INF, statistics_row
from nbtfdbg.runtime.executor import Executor
from nbtfdbg.runtime.observer import Observer, Request
from nbtfdbg.runtime.profile import Profile, Profiler

# A variable of TensorFlow's, as any object that stands for it. One with no value maps to None.
Values = dict[Any, np.ndarray | None]
_TOLERANCE = 0.02  # of a result's range; float16 under XLA needs this much


@dataclass(frozen=True, eq=False)
class Snapshot:
    variables: Values

    def holdings(self) -> list[Any]:
        return list(self.variables.values())


@dataclass(eq=False, slots=True)
class Call:
    """One call of a step. `arrivals` are the variables whose values the span did not yet imply."""

    step: Step
    request: Request
    variables: dict[Operation, Any]
    arrivals: Values
    tapped: dict[Operation, list[Any]] = field(default_factory=dict)

    def arrays(self) -> Iterator[Any]:
        yield from self.request.feeds.values()
        yield from self.arrivals.values()
        for outputs in self.tapped.values():
            yield from outputs


class _Context(TracingContext):
    def __init__(self, state: State, call: Call, tracer: Tracer | None) -> None:
        super().__init__(state, tracer)
        self._tapped = call.tapped

    def call_outside(self, op: Operation, function: Callable[[], list[Any]]) -> list[Any]:
        return self._tapped[op] if op in self._tapped else function()


class Replayer:
    """Serves `Span`s of TensorFlow's calls. It remembers where it stands."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._calls: Sequence[Call] | None = None
        self._done = 0
        self._values: Values = {}
        self._copies: dict[Any, Any] = {}  # variables of our own, which supersede `_values`
        self._traced: tuple[Call, Trace] | None = None

    def values_after(self, keyframe: Snapshot, calls: Sequence[Call], count: int) -> Values:
        """The variables after the first `count` calls."""
        with self._lock, internals.our_own_work():
            start = self._done if self._calls is calls and self._done <= count else None
            self._calls = None  # in case of an interrupt
            if start is None:
                self._values, self._copies = dict(keyframe.variables), {}
            for call in calls[start:count]:
                self._advance(call)
            self._calls, self._done = calls, count
            return self._values | {key: np.asarray(copy.numpy()) for key, copy in self._copies.items()}

    def _advance(self, call: Call) -> None:
        for key, value in call.arrivals.items():
            self._values[key] = value
            self._copies.pop(key, None)
        if call.step.writes:
            for key in call.variables.values():
                if key not in self._copies:
                    self._copies[key] = internals.ResourceVariable(self._values[key])
            handles = {op: self._copies[key].handle for op, key in call.variables.items()}
            call.step.advance(dict(call.request.feeds), handles)

    def keyframe_before(self, keyframe: Snapshot, calls: Sequence[Call], number: int) -> Snapshot:
        return Snapshot(self.values_after(keyframe, calls, number) | calls[number].arrivals)

    def trace(
        self, keyframe: Snapshot, calls: Sequence[Call], number: int, recorded: Sequence[Table]
    ) -> Trace:
        call = calls[number]
        with self._lock:
            if self._traced is None or self._traced[0] is not call:
                self._traced = None  # frees it before the next is made
                tracer = Tracer()
                start = self.keyframe_before(keyframe, calls, number)
                self._calls, self._copies = None, {}
                error = _run(call, start, tracer)
                _judge(tracer.trace, call.step, error, recorded)
                self._traced = call, tracer.trace
            return self._traced[1]

    def profile(self, keyframe: Snapshot, calls: Sequence[Call], number: int) -> Profile:
        profiler = Profiler()
        _run(calls[number], self.keyframe_before(keyframe, calls, number), profiler)
        return profiler.profile


def _run(call: Call, start: Snapshot, observer: Observer) -> OpError | None:
    state = State(entropy=0)
    for op, key in call.variables.items():
        if (value := start.variables.get(key)) is not None:
            state.variable(op).assign(value)
    executor = Executor(call.step.translation.annotated, state, kernels.provider)
    context = _Context(state, call, observer if isinstance(observer, Tracer) else None)
    try:
        executor.run(call.request, [observer], context)
    except OpError as error:
        return error.with_traceback(None)
    return None


def _judge(trace: Trace, step: Step, error: OpError | None, recorded: Sequence[Table]) -> None:
    """Notes in the trace how far it can be trusted."""
    if isinstance(error, AbortedError):
        trace.doubt = f"its replay stopped, since {error.message}"
    elif error is not None:
        trace.error = error
    elif differing := _first_difference(trace, step, recorded):
        trace.doubt = f"recomputed op by op, {differing} is not what TensorFlow gave"
    for op in step.inexact()[:1]:
        trace.gap = op, _account_of_gap(op)


def _first_difference(trace: Trace, step: Step, recorded: Sequence[Table]) -> str | None:
    rows = {t: rows[row] for layout, _, rows in recorded for t, row in layout.rows.items()}
    for tensor in step.series.fetches:
        value = trace.values.get(tensor, {}).get(())
        if tensor in rows and value is not None and value.is_floating:
            ours, theirs = statistics_row(value.array), rows[tensor]
            counts = slice(NAN, NEG_INF + 1)
            allowed = _TOLERANCE * max(-theirs[MIN], theirs[MAX]) + 1e-6
            if (
                ours[counts].any() != theirs[counts].any()
                or abs(ours[MEAN] - theirs[MEAN]) > allowed
            ):
                return tensor.name
    return None


def _account_of_gap(op: Operation) -> Explanation:
    if reach_of(op.type) is Reach.OTHER_WORKERS:
        return Explanation(
            f"this worker's own share is finite, so it came from another, through {op.name}",
            "Read the verdict on the other workers: the one where it began names the cause.",
        )
    return Explanation(
        f"it did not come again in a replay, which lacks what {op.name} ({op.type}) gave",
        "Make the step repeatable: pass its data as arguments, and draw random numbers with "
        "tf.random.Generator or Keras layers.",
    )
