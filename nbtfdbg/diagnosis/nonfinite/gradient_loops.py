"""A loop's gradient is a loop that runs backwards. Findings speak of the forward one."""

from __future__ import annotations

import itertools

import numpy as np

from nbtfdbg.ops.control.control_flow import role_of
from nbtfdbg.runs.trace import Event, Trace, Value
from nbtfdbg.runtime.observer import DEAD, Iteration


def forward_iteration(trace: Trace, event: Event) -> Iteration:
    """The pass of each forward loop that `event`, if it is part of a gradient, belongs to."""
    if event.op.forward is None:
        return event.iteration
    return tuple(_forward_pass(trace, event, level) for level in range(len(event.iteration)))


def _forward_pass(trace: Trace, event: Event, level: int) -> int:
    def is_inside(other: Event) -> bool:
        return len(other.iteration) > level

    number = event.iteration[level]
    earlier = itertools.takewhile(is_inside, reversed(trace.events[: event.number]))
    if any(other.op is event.op.original for other in earlier):  # a training loop, say
        return number
    *_, last = itertools.takewhile(is_inside, trace.events[event.number :])
    if last is trace.events[-1]:  # the run failed, so the loop's length is unknown
        return number
    return last.iteration[level] - 1 - number  # its last pass only tests the condition


def behind_plumbing(value: Value) -> Value:
    """The same array where it was made, before control flow or a container carried it here."""
    while (event := value.event) is not None and value.is_floating:
        if role_of(event.op):
            source = next(each for each in event.inputs if each.array is not DEAD)
        elif len(event.recalled) == 1:
            source = event.recalled[0].source
        else:
            break
        if np.shape(source.array) != value.array.shape:  # a row of it
            break
        value = source
    return value
