"""Runs a step again with changes, from nothing but its `Trace`, which is all that a dump has."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph.errors import OpError
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef
from nbtfdbg.graph.state import RunContext
from nbtfdbg.ops.control.control_flow import role_of
from nbtfdbg.ops.state.random import Random
from nbtfdbg.ops.state.variables import Declaration
from nbtfdbg.replay.fork import ExecutorFork, as_recorded
from nbtfdbg.runs.calls import Call, Keyframe
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.trace import Event, Trace, Tracer, has_nonfinite
from nbtfdbg.runtime.execution import as_list, evaluate
from nbtfdbg.runtime.loop_limit import LoopLimit
from nbtfdbg.runtime.observer import Observer, Request

# Gives a tensor's new value from the one that it would have had. It must not change that one.
ArrayFunction = Callable[[np.ndarray], np.ndarray]
Input = tuple[Operation, int]  # an op, and the position of one of its inputs
_LOOP_FACTOR, _SPARE_OPS = 10, 10_000  # how much longer than recorded a step's loops may run


class _Patch(NamedTuple):
    inputs: dict[int, ArrayFunction]
    outputs: dict[int, ArrayFunction]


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

    def run(
        self,
        changes: Mapping[Tensor, ArrayFunction],
        is_traced: bool = True,
        inputs: Mapping[Input, ArrayFunction] | None = None,
    ) -> Outcome:
        """A change to a variable is to the value that it begins with. One to a tensor in a loop
        is made on every pass. One of `inputs` is seen by that op alone."""
        feeds, tracer, variables = dict(self.request.feeds), Tracer(), dict(self.variables)
        patches: dict[Operation, _Patch] = defaultdict(lambda: _Patch({}, {}))
        for (op, position), change in (inputs or {}).items():
            patches[op].inputs[position] = change
        for tensor, change in changes.items():
            if tensor in feeds:
                feeds[tensor] = change(feeds[tensor])
            elif role_of(tensor.op):  # has no kernel to change
                feeds[tensor] = change(self._result_of_control_flow(tensor))
            elif tensor.op in variables:
                variables[tensor.op] = change(variables[tensor.op])
            else:
                patches[tensor.op].outputs[tensor.value_index] = change
        mistakes: list[Exception] = []  # raised by a change, so not the step's own errors
        provider = functools.cache(lambda op: self._definition(op, patches.get(op), mistakes))
        fork, results, error = ExecutorFork(self.graph, provider), {}, None
        fork.restore(Keyframe(variables))
        call = Call(dataclasses.replace(self.request, feeds=feeds), self._outcomes)
        observers: list[Observer] = [tracer] if is_traced else []
        # A change can keep a loop from ending.
        if in_loops := sum(len(events) for events in self.events.values() if events[0].iteration):
            observers.append(LoopLimit(_SPARE_OPS + _LOOP_FACTOR * in_loops, "a changed step"))
        try:
            fetched = fork.run(call, observers)
            results = {tensor.name: value for tensor, value in zip(call.request.fetches, fetched)}
        except OpError as raised:
            if mistakes:
                raise mistakes[-1] from None
            error = raised.with_traceback(None)
        results |= {each.op.outputs[0].name: each.array for each in fork.state.variables.values()}
        return Outcome(results, error, tracer.trace, fork.recalled)

    @functools.cached_property
    def _outcomes(self) -> list[tuple[Operation, list[Any]]]:
        events = itertools.chain.from_iterable(self.events.values())
        whole = (event for event in events if len(event.outputs) == len(event.op.outputs))
        return [(event.op, [value.array for value in event.outputs]) for event in whole]

    def _result_of_control_flow(self, tensor: Tensor) -> np.ndarray:
        events = self.events.get(tensor.op.name, ())
        if role_of(tensor.op) not in ("Merge", "Exit") or len(events) != 1 or events[0].iteration:
            raise ValueError(
                f"{tensor.name} only routes a value through a cond or loop. Replace the tensor "
                f"that it takes, {tensor.op.inputs[0].name}, or the result of the cond or loop."
            )
        return events[0].outputs[tensor.value_index].array

    def _definition(
        self, op: Operation, patches: _Patch | None, mistakes: list[Exception]
    ) -> OpDef | None:
        """The kernel that the step was traced with, whichever engine that belongs to."""
        events = self.events.get(op.name)
        definition = (events[0].definition if events else None) or op.definition
        if definition is None:
            return None
        if isinstance(definition, Random):
            draw = functools.partial(_draw_as_recorded, iter(events or ()))
            definition = _with_kernel(definition, draw, stateful=True)
        elif definition.stateful and "Table" in op.type:  # a trace lacks the tables' contents
            definition = _with_kernel(definition, as_recorded)
        if patches:
            kernel = functools.partial(_patched, definition, patches, mistakes)
            definition = _with_kernel(definition, kernel, is_view=False)
        return definition


def _with_kernel(definition: OpDef, execute: Callable[..., Any], **flags: bool) -> OpDef:
    return definition.variant(definition.type, execute=execute, can_bind=lambda op: False, **flags)


def _patched(
    definition: OpDef,
    patches: _Patch,
    mistakes: list[Exception],
    op: Operation,
    context: RunContext,
    *inputs: Any,
) -> list[Any]:
    def changed(values: Iterable[Any], changes: Mapping[int, ArrayFunction]) -> list[Any]:
        try:
            return [changes[i](each) if i in changes else each for i, each in enumerate(values)]
        except Exception as error:
            mistakes.append(error)
            raise

    outputs = evaluate(op, definition, context, changed(inputs, patches.inputs))
    return changed(outputs, patches.outputs)


def _draw_as_recorded(
    events: Iterator[Event], op: Operation, context: RunContext, *inputs: np.ndarray
) -> list[Any]:
    """Draws anew only if other numbers are asked for, as by a smaller batch."""
    event = next(events, None)
    if event is not None and event.outputs:
        recorded, pairs = as_recorded(op, context), zip(event.inputs, inputs)
        if all(then.is_floating or np.array_equal(then.array, now) for then, now in pairs):
            return recorded
    assert op.definition is not None
    return as_list(op, op.definition.execute(op, context, *inputs))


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
