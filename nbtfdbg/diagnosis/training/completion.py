"""The end of a loss that a step did not compute.

A gradient seldom needs the loss itself, so `sess.run(train_op)` stops a few ops short of it.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.walks import oldest_first, upstream
from nbtfdbg.runs.trace import Event, Trace, Value
from nbtfdbg.runtime.execution import evaluate_aside


def completed(trace: Trace) -> Trace:
    """A copy with events for the differentiated ops that did not run, where they have a kernel."""
    ran = {event.op for event in trace.events} | {tensor.op for tensor in trace.feeds}
    whole = dataclasses.replace(trace, events=list(trace.events), values=dict(trace.values))
    differentiated = (event.op.forward for event in trace.events if event.op.forward)
    for op in oldest_first(upstream(differentiated, short_of=ran)):
        inputs = [whole.values.get(tensor, {}).get(()) for tensor in op.inputs]
        given = [value for value in inputs if value and isinstance(value.array, np.ndarray)]
        if len(given) == len(inputs) and (event := _computed(op, given, len(whole.events))):
            whole.events.append(event)
            whole.values.update((value.tensor, {(): value}) for value in event.outputs)
    return whole


def _computed(op: Operation, inputs: list[Value], number: int) -> Event | None:
    definition, arrays = op.definition, [value.array for value in inputs]
    is_pure = definition and not (definition.stateful or definition.overrides("execute"))
    if op.type == "ReadVariableOp":  # a handle's value is what its variable began with
        results = arrays
    elif not (is_pure and (results := evaluate_aside(op, definition, arrays))):
        return None
    event = Event(op, definition, (), number, inputs)
    event.outputs = [Value(t, np.asarray(array), event) for t, array in zip(op.outputs, results)]
    return event
