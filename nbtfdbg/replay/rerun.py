"""Runs a step again with changes, from nothing but its `Trace`, on state that no session has."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph.errors import AbortedError, OpError
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef
from nbtfdbg.graph.state import State
from nbtfdbg.ops.control.control_flow import role_of
from nbtfdbg.ops.state.random import Random
from nbtfdbg.ops.state.variables import Declaration
from nbtfdbg.replay.replayer import TracingContext
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.trace import Event, Trace, Tracer, has_nonfinite
from nbtfdbg.runtime.execution import as_list, evaluate
from nbtfdbg.runtime.executor import Executor
from nbtfdbg.runtime.loop_limit import LoopLimit
from nbtfdbg.runtime.observer import Observer, Request

# Gives a tensor's new value from the one that it would have had. It must not change that one.
Change = Callable[[np.ndarray], np.ndarray]
_LOOP_FACTOR, _SPARE_OPS = 10, 10_000  # how much longer than recorded a step's loops may run


class Outcome(NamedTuple):
    """`results` has the fetches, and the variables as the step left them, by name.

    `recalled` are the ops whose recorded outputs were used, since they cannot be run again.
    """

    results: dict[str, Any]
    error: OpError | None
    trace: Trace
    recalled: set[Operation]

    @property
    def nonfinite(self) -> list[str]:
        return [name for name, array in self.results.items() if has_nonfinite(np.asarray(array))]


@dataclasses.dataclass(eq=False)
class Rerun:
    """All that one step took in. `events` has each op's executions, by the op's name."""

    graph: Graph
    request: Request
    variables: dict[Operation, np.ndarray]
    events: Mapping[str, list[Event]]

    @classmethod
    def of(cls, run: StoredRun, trace: Trace) -> Rerun:
        if not trace.events:
            raise NotKeptError(f"Run {run.index} has no values of ops, so it cannot be run again.")
        graph = trace.events[0].op.graph
        events = defaultdict(list)
        for event in trace.events:
            events[event.op.name].append(event)
        # Hooks add fetches to only some runs of a series. A run that failed did not reach all.
        fetches = [graph.namesake(tensor) for tensor in run.outcomes()]
        fetches = [t for t in fetches if t.graph is graph and (run.error or t in trace.values)]
        names = {op.name for op in run.series.targets}
        targets = [op for op in graph.get_operations() if op.name in names]
        feeds = {tensor: value.array for tensor, value in trace.feeds.items()}
        variables = _starting_values(trace)
        if trace.is_partial:
            # A dump's graph has the engine's own plumbing, so only what was seen is asked for.
            targets = [event.op for event in trace.events if event.written and not event.iteration]
            targets = [op for op in targets if not events[op.name][0].has_gaps]
            feeds |= _beyond_gaps(trace)
        return cls(graph, Request(tuple(fetches), tuple(targets), feeds), variables, dict(events))

    def run(self, changes: Mapping[Tensor, Change], is_traced: bool = True) -> Outcome:
        """A change to a variable is to the value that it begins with. One to a tensor in a loop
        is made on every pass."""
        feeds, state, tracer = dict(self.request.feeds), State(entropy=0), Tracer()
        patches: dict[Operation, dict[int, Change]] = defaultdict(dict)
        for op, array in self.variables.items():
            change = changes.get(op.outputs[0])
            state.variable(op).assign(array if change is None else change(array))
        for tensor, change in changes.items():
            if tensor in feeds:
                feeds[tensor] = change(feeds[tensor])
            elif role_of(tensor.op):  # has no kernel to change
                feeds[tensor] = change(self._result_of_control_flow(tensor))
            elif tensor.op not in self.variables:
                patches[tensor.op][tensor.value_index] = change
        context = _Context(state, tracer if is_traced else None, self.events)
        executor = Executor(self.graph, state, lambda op: self._definition(op, patches.get(op)))
        request, results, error = dataclasses.replace(self.request, feeds=feeds), {}, None
        observers: list[Observer] = [tracer] if is_traced else []
        # A change can keep a loop from ending.
        if in_loops := sum(len(events) for events in self.events.values() if events[0].iteration):
            observers.append(LoopLimit(_SPARE_OPS + _LOOP_FACTOR * in_loops, "a changed step"))
        try:
            fetched = executor.run(request, observers, context)
            results = {tensor.name: value for tensor, value in zip(request.fetches, fetched)}
        except OpError as raised:
            if context.mistake is not None:
                raise context.mistake from None
            error = raised.with_traceback(None)
        results |= {each.op.outputs[0].name: each.array for each in state.variables.values()}
        return Outcome(results, error, tracer.trace, context.recalled)

    def _result_of_control_flow(self, tensor: Tensor) -> np.ndarray:
        events = self.events.get(tensor.op.name, ())
        if role_of(tensor.op) not in ("Merge", "Exit") or len(events) != 1 or events[0].iteration:
            raise ValueError(
                f"{tensor.name} only routes a value through a cond or loop. Replace the tensor "
                f"that it takes, {tensor.op.inputs[0].name}, or the result of the cond or loop."
            )
        return events[0].outputs[tensor.value_index].array

    def _definition(self, op: Operation, patches: Mapping[int, Change] | None) -> OpDef | None:
        """The kernel that the step was traced with, whichever engine that belongs to."""
        events = self.events.get(op.name)
        definition = (events[0].definition if events else None) or op.definition
        if definition is None:
            return None
        if isinstance(definition, Random):
            definition = _with_kernel(definition, _draw_as_recorded, stateful=True)
        elif definition.stateful and "Table" in op.type:  # a trace lacks the tables' contents
            definition = _with_kernel(definition, _as_recorded)
        if patches:
            kernel = functools.partial(_patched, definition, patches)
            definition = _with_kernel(definition, kernel, is_view=False)
        return definition


def _with_kernel(definition: OpDef, execute: Callable[..., Any], **flags: bool) -> OpDef:
    return definition.variant(definition.type, execute=execute, can_bind=lambda op: False, **flags)


def _patched(
    definition: OpDef, patches: Mapping[int, Change], op: Operation, context: _Context, *inputs: Any
) -> list[Any]:
    outputs = evaluate(op, definition, context, list(inputs))
    try:
        return [patches[i](output) if i in patches else output for i, output in enumerate(outputs)]
    except Exception as error:
        context.mistake = error
        raise


def _as_recorded(op: Operation, context: _Context, *inputs: Any) -> list[Any]:
    return context.call_outside(op, list)


def _draw_as_recorded(op: Operation, context: _Context, *inputs: np.ndarray) -> list[Any]:
    """Draws anew only if other numbers are asked for, as by a smaller batch."""
    event = context.next_event(op)
    if event is not None and all(
        then.is_floating or np.array_equal(then.array, now)
        for then, now in zip(event.inputs, inputs)
    ):
        context.recalled.add(op)
        return [value.array for value in event.outputs]
    assert op.definition is not None
    return as_list(op, op.definition.execute(op, context, *inputs))


class _Context(TracingContext):
    """Stands in for the world, which a step must not touch twice."""

    def __init__(
        self, state: State, tracer: Tracer | None, events: Mapping[str, list[Event]]
    ) -> None:
        super().__init__(state, tracer)
        self.recalled: set[Operation] = set()
        self.mistake: Exception | None = None  # raised by a change, so not the step's own error
        self._events = events
        self._calls: Counter[Operation] = Counter()

    def next_event(self, op: Operation) -> Event | None:
        events, number = self._events.get(op.name, ()), self._calls[op]
        self._calls[op] += 1
        is_whole = number < len(events) and len(events[number].outputs) == len(op.outputs)
        return events[number] if is_whole else None

    def call_outside(self, op: Operation, function: Callable[[], list[Any]]) -> list[Any]:
        event = self.next_event(op)
        if event is None and op.outputs:
            message = f"{op.name} ({op.type}) cannot be run again, and has no recorded result here."
            raise AbortedError(None, op, message)
        self.recalled.add(op)
        return [value.array for value in event.outputs] if event else []


def _starting_values(trace: Trace) -> dict[Operation, np.ndarray]:
    used = (value for event in trace.events for value in (*event.inputs, *event.outputs))
    return trace.unreached | {
        value.variable: value.array
        for value in (*trace.variables.values(), *used)
        if value.variable is not None and value.event is None and value.array is not None
    }


def _beyond_gaps(trace: Trace) -> dict[Tensor, Any]:
    """The values in a dump that cannot be computed from the others."""
    return {
        tensor: value.array
        for tensor, passes in trace.values.items()
        if (value := passes.get(())) and value.array is not None
        if not isinstance(tensor.op.definition, Declaration) and not role_of(tensor.op)
        if value.event is None or value.event.has_gaps
    }
