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
import tensorflow as tf

from nbtfdbg.engines.tensorflow import internals, kernels
from nbtfdbg.engines.tensorflow.kernels import Reach, reach_of
from nbtfdbg.engines.tensorflow.steps import Step
from nbtfdbg.graph.errors import AbortedError, OpError, ResourceExhaustedError
from nbtfdbg.graph.faults import Explanation
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.state import State
from nbtfdbg.replay.replayer import TracingContext, first_difference
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import Table
from nbtfdbg.runs.spill import Spill
from nbtfdbg.runs.trace import Trace, Tracer
from nbtfdbg.runtime.executor import Executor
from nbtfdbg.runtime.observer import Observer, Request
from nbtfdbg.runtime.profile import Profile, Profiler

# An array for each variable, under any object that stands for it. One with no value has None.
Values = dict[Any, Any]
_CHECKS = ("Assert", "CheckNumerics", "CheckNumericsV2")  # which XLA leaves out


@dataclass(frozen=True, eq=False)
class Snapshot:
    variables: Values

    def holdings(self) -> list[Any]:
        return list(self.variables.values())

    @property
    def nbytes(self) -> int:
        return sum(
            value.nbytes for value in self.variables.values() if isinstance(value, np.ndarray)
        )

    def as_state(self, call: Call) -> State:
        """Copies of the variables of `call`, for our executor."""
        state = State(entropy=0)
        for op, key in call.variables.items():
            if isinstance(value := self.variables.get(key), np.ndarray):
                state.variable(op).assign(value)
        return state


@dataclass(eq=False, slots=True)
class Call:
    """One call of a step. `fresh_reads` are the variables that the span did not yet imply."""

    step: Step
    request: Request
    variables: dict[Operation, Any]
    fresh_reads: Values
    tapped: dict[Operation, list[Any]] = field(default_factory=dict)
    has_failed: bool = False
    is_kept: bool = True

    def arrays(self) -> Iterator[Any]:
        yield from self.request.feeds.values()
        yield from self.fresh_reads.values()
        for outputs in self.tapped.values():
            yield from outputs


class _Context(TracingContext):
    def __init__(
        self, state: State, call: Call, tracer: Tracer | None, failure: OpError | None
    ) -> None:
        super().__init__(state, tracer)
        self._tapped = call.tapped
        self._failure = failure

    def call_outside(self, op: Operation, function: Callable[[], list[Any]]) -> list[Any]:
        try:
            return self._tapped[op] if op in self._tapped else function()
        except AbortedError:
            if self._failure is None:
                raise
            raise type(self._failure)(None, op, self._failure.message) from None


class Replayer:
    """Serves `Span`s of TensorFlow's calls. It remembers where it stands."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._calls: Sequence[Call] | None = None
        self._done = 0
        self._values: Values = {}
        self._copies: dict[Any, Any] = {}  # handles of variables of ours, superseding `_values`

    def after(
        self, keyframe: Snapshot, calls: Sequence[Call], count: int, with_results: bool = False
    ) -> tuple[Values, list[Any] | None]:
        """The variables after the first `count` calls, and the last one's results if asked."""
        with self._lock:
            can_go_on = self._calls is calls and self._done + with_results <= count
            start, results = self._done if can_go_on else None, None
            self._calls = None  # in case of an interrupt
            try:
                if start is None:
                    self._values, self._copies = dict(keyframe.variables), {}
                for call in calls[start:count]:
                    results = self._advance(call, with_results and call is calls[count - 1])
                values = self._present_values()
            except (OpError, tf.errors.OpError) as error:
                self._values, self._copies = {}, {}
                raise NotKeptError(
                    f"A step cannot be taken again, since {_reason(error)}."
                ) from None
            self._calls, self._done = calls, count
            return values, results

    def forget(self, calls: Sequence[Call]) -> None:
        """Frees the copies of the variables, if they are of these calls."""
        with self._lock:
            if self._calls is calls:
                self._calls, self._values, self._copies = None, {}, {}

    def _present_values(self) -> Values:
        copies = self._copies.items()
        return self._values | {key: kernels.value_of(handle, key.dtype) for key, handle in copies}

    def _advance(self, call: Call, with_results: bool) -> list[Any] | None:
        for key, value in call.fresh_reads.items():
            self._values[key] = value
            self._copies.pop(key, None)
        if not (call.step.writes or with_results):
            return None
        if not call.step.can_advance:
            return self._advance_op_by_op(call)
        for key in call.variables.values():
            if key not in self._copies:
                value = kernels.as_tensor(self._values[key])
                self._copies[key] = internals.new_variable(key.dtype, value, key.shape, key.device)
        handles = {op: self._copies[key] for op, key in call.variables.items()}
        return call.step.advance(call.request.feeds, handles)

    def _advance_op_by_op(self, call: Call) -> list[Any]:
        """For steps between which the variables could not be read."""
        self._values, self._copies = self._present_values(), {}
        state = Snapshot(self._values).as_state(call)
        results = _run(call, state, ())
        self._values.update((key, state.variable(op).array) for op, key in call.variables.items())
        return results

    def keyframe_before(self, keyframe: Snapshot, calls: Sequence[Call], number: int) -> Snapshot:
        with self._lock:
            values = self.after(keyframe, calls, number)[0]
            self.forget(calls)
            return Snapshot(values | calls[number].fresh_reads)

    def trace(
        self, keyframe: Snapshot, calls: Sequence[Call], number: int, recorded: Sequence[Table]
    ) -> Trace:
        call = calls[number]
        with self._lock:
            tracer = Tracer()
            start = self.keyframe_before(keyframe, calls, number)
            # A trace has each variable as the step found it, and as it left it.
            tracer.trace.spill = Spill(expected=start.nbytes * (1 + call.step.writes))
            state = start.as_state(call)
            del start  # or the replay would hold the variables twice
            error = recompute(call, state, [tracer])
            _judge(tracer.trace, call, error, recorded)
            return tracer.trace

    def profile(self, keyframe: Snapshot, calls: Sequence[Call], number: int) -> Profile:
        call, profiler = calls[number], Profiler()
        recompute(call, self.keyframe_before(keyframe, calls, number).as_state(call), [profiler])
        return profiler.profile


def recompute(
    call: Call, state: State, observers: Sequence[Observer], failure: OpError | None = None
) -> OpError | None:
    """If TensorFlow's call ended in `failure`, so does this one at a result that was not kept."""
    try:
        _run(call, state, observers, failure)
    except OpError as error:
        return error.with_traceback(None)
    return None


def _run(
    call: Call, state: State, observers: Sequence[Observer], failure: OpError | None = None
) -> list[Any]:
    executor = Executor(call.step.translation.annotated, state, kernels.provider)
    tracer = next((each for each in observers if isinstance(each, Tracer)), None)
    return executor.run(call.request, observers, _Context(state, call, tracer, failure))


def _reason(error: Any) -> str:
    if isinstance(error, ResourceExhaustedError | tf.errors.ResourceExhaustedError):
        return "there is not enough memory for a replay"
    return error.message.strip().partition("\n")[0].rstrip(".")


def _judge(trace: Trace, call: Call, error: OpError | None, recorded: Sequence[Table]) -> None:
    """Notes in the trace how far it can be trusted."""
    step = call.step
    if error is not None and _is_the_programs(error, call):
        trace.error = error
    elif error is not None:
        trace.doubt = f"its replay stopped, since {_reason(error)}"
    elif differing := first_difference(trace, step.series.fetches, recorded):
        trace.doubt = f"recomputed op by op, {differing} is not what TensorFlow gave"
    for op in step.inexact()[:1]:
        trace.gap = op, _account_of_gap(op)


def _is_the_programs(error: OpError, call: Call) -> bool:
    """Whether a replay's error is a fault of the step, and not a failure of the replay."""
    if isinstance(error, AbortedError | ResourceExhaustedError):
        return False
    refuses_a_value = error.element is not None or (error.op and error.op.type in _CHECKS)
    return call.has_failed or bool(refuses_a_value and not call.step.inexact())


def _account_of_gap(op: Operation) -> Explanation:
    if reach_of(op.type) is Reach.OTHER_WORKERS:
        return Explanation(
            f"this worker's own share is finite, so it came from another, through {op.name}",
            Fix("see_other_workers"),
        )
    return Explanation(
        f"it did not come again in a replay, which lacks what {op.name} ({op.type}) gave",
        Fix("make_repeatable"),
    )
