"""Rolls forward with TensorFlow's own functions, and recomputes one step op by op.

TensorFlow's optimiser rewrites a graph, so only the function itself gives the variables that the
program had. The op-by-op values of the opened step may differ from it in their last places.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.tensorflow import internals, kernels
from nbtfdbg.engines.tensorflow.kernels import Reach, as_our_error, reach_of
from nbtfdbg.engines.tensorflow.sandbox import SessionSandbox
from nbtfdbg.engines.tensorflow.steps import Step
from nbtfdbg.graph.errors import AbortedError, OpError, ResourceExhaustedError
from nbtfdbg.graph.faults import Explanation
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.ops.control.assertions import CHECK_TYPES
from nbtfdbg.replay.fork import ExecutorFork
from nbtfdbg.replay.replayer import reason
from nbtfdbg.replay.sandbox import Feeds, Sandbox
from nbtfdbg.runs.calls import Call, Keyframe, Values
from nbtfdbg.runs.spill import Spill, trim_heap
from nbtfdbg.runs.trace import Trace, Tracer
from nbtfdbg.runtime.observer import Observer

_LARGE_STATE = 2**26  # bytes


class Draws(NamedTuple):
    """For each seeded op, where in its stream one call began, and how many numbers it drew."""

    offsets: tuple[int, ...]
    sizes: tuple[int, ...]


@dataclass(eq=False, slots=True, kw_only=True)
class StepCall(Call):
    """One call of a step. `fresh_reads` are the variables that the span did not yet imply.
    A call that TensorFlow cannot take again may have those that it wrote, as it `left` them.

    If it is known to have ended in `failure`, so does its replay at a result that was not kept.
    """

    # About half is allowance: what a small call's arrays free is of no use to later statistics,
    # which another allocator holds.
    object_bytes = 2400

    step: Step
    variables: dict[Operation, Any]
    fresh_reads: Values = field(default_factory=dict)
    left: Values | None = None
    uids: Mapping[Tensor, int] = field(default_factory=dict)
    made: range = range(0)
    draws: Draws | None = None
    has_failed: bool = False
    failure: OpError | None = None
    is_kept: bool = True
    drift: str | None = None  # as in a `Trace`

    def arrays(self) -> Iterator[object]:
        yield from Call.arrays(self)
        yield from self.fresh_reads.values()
        yield from (self.left or {}).values()

    @property
    def can_advance(self) -> bool:
        return self.step.can_advance and (self.draws is not None or not self.step.seeded)

    @property
    def leads_on(self) -> bool:
        """Whether a fork comes by the variables that it left, so that its span can go on."""
        return self.is_kept and (self.can_advance or self.left is not None or not self.step.writes)

    def without_outcome(self, op: Operation, function: Callable[[], list[Any]]) -> list[Any]:
        """Here `function` is ours, and gives a substitute where there is one."""
        try:
            return function()
        except AbortedError:
            if self.failure is None:
                raise
            raise type(self.failure)(None, op, self.failure.message) from None

    def by_op(self, values: Values) -> Keyframe:
        """Its own variables, as our executor knows them."""
        found = ((op, values.get(key)) for op, key in self.variables.items())
        arrays = {op: value for op, value in found if isinstance(value, np.ndarray)}
        offsets = zip(self.step.seeded, self.draws.offsets) if self.draws else ()
        return Keyframe(arrays, random_counters={op.name: offset for op, offset in offsets})

    def on_executor(self, values: Values) -> ExecutorFork:
        """It empties `values`, so that no variable is held twice for long."""
        fork, start = (
            ExecutorFork(self.step.translation.annotated, kernels.provider),
            self.by_op(values),
        )
        values.clear()
        fork.state.random_counters = dict(start.random_counters)
        for op in list(start.variables):
            fork.state.variable(op).assign(start.variables.pop(op))
        return fork


class TensorFlowFork:
    is_exact = False

    def __init__(self) -> None:
        self._values: Values = {}
        self._copies: dict[Any, tf.Tensor] = {}  # handles of variables that supersede `_values`

    def restore(self, keyframe: Keyframe) -> None:
        self._values, self._copies = dict(keyframe.variables), {}

    def release(self) -> None:
        self._values, self._copies = {}, {}

    def keyframe(self, call: StepCall | None = None) -> Keyframe:
        copies = {key: kernels.value_of(handle, key.dtype) for key, handle in self._copies.items()}
        return Keyframe(self._values | copies | (call.fresh_reads if call else {}))

    def advance(self, call: StepCall, with_results: bool = False) -> Sequence[Any] | None:
        self._set(call.fresh_reads)
        if not (call.step.writes or with_results):
            return None
        if call.left is not None:
            results = self._advance_op_by_op(call) if with_results else None
            self._set(call.left)
            return results
        if not call.can_advance:
            return self._advance_op_by_op(call)
        try:
            is_first, handles = not self._copies, self.handles_for(call)
            if is_first:  # later steps use again what this one frees
                _make_room_for(Keyframe(self._values))
            return call.step.advance(call, handles)
        except tf.errors.OpError as error:
            raise as_our_error(error) from None

    def sandbox(self, graph: Graph, start: Keyframe, feeds: Feeds) -> Sandbox:
        return SessionSandbox(graph, feeds)

    def handles_for(self, call: StepCall) -> dict[Operation, tf.Tensor]:
        return {op: self._copy(key) for op, key in call.variables.items()}

    def _set(self, values: Values) -> None:
        for key, value in values.items():
            self._values[key] = value
            self._copies.pop(key, None)

    def _copy(self, key: Any) -> tf.Tensor:
        if key not in self._copies:
            value = kernels.as_tensor(self._values[key])
            self._copies[key] = internals.new_variable(key.dtype, value, key.shape, key.device)
        return self._copies[key]

    def _advance_op_by_op(self, call: StepCall) -> list[Any]:
        """For steps between which the variables could not be read."""
        self.restore(self.keyframe())
        fork = call.on_executor(dict(self._values))
        results = fork.run(call, ())
        self._values |= {key: fork.state.variable(op).array for op, key in call.variables.items()}
        return results

    def recompute(self, call: StepCall, observers: Sequence[Observer]) -> OpError | None:
        start = self.keyframe(call)
        self.release()
        _make_room_for(start)
        tracers = [each for each in observers if isinstance(each, Tracer)]
        for tracer in tracers:  # it has each variable as the step found it, and as it left it
            tracer.trace.spill = Spill(expected=start.nbytes * (1 + call.step.writes))
        fork = call.on_executor(start.variables)
        error = fork.recompute(call, observers)
        for tracer in tracers:
            _judge(tracer.trace, call, error)
        return error


def _make_room_for(state: Keyframe) -> None:
    """What a large step has freed stays with the threads that ran it, unless it is asked back."""
    if state.nbytes > _LARGE_STATE:
        trim_heap()


def _judge(trace: Trace, call: StepCall, error: OpError | None) -> None:
    """Notes in the trace how far it can be trusted."""
    trace.drift = call.drift
    if error is not None and _is_the_programs(error, call):
        trace.error = error
    elif error is not None:
        trace.doubt = f"its replay stopped, since {reason(error)}"
    for op in call.step.inexact()[:1]:
        trace.gap = op, _account_of_gap(op)


def _is_the_programs(error: OpError, call: StepCall) -> bool:
    """Whether a replay's error is a fault of the step, and not a failure of the replay."""
    if isinstance(error, AbortedError | ResourceExhaustedError):
        return False
    # XLA leaves out the ops that check, and does not look at indices.
    refuses_a_value = error.element is not None or (error.op and error.op.type in CHECK_TYPES)
    return call.has_failed or bool(refuses_a_value and not call.step.inexact())


def _account_of_gap(op: Operation) -> Explanation:
    if reach_of(op) is Reach.OTHER_WORKERS:
        return Explanation(
            f"this worker's own share is finite, so it came from another, through {op.name}",
            Fix("see_other_workers"),
        )
    return Explanation(
        f"it did not come again in a replay, which lacks what {op.name} ({op.type}) gave",
        Fix("make_repeatable"),
    )
