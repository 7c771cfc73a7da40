"""One replayed training step, read as a forward pass, its gradients and its updates.

Gradients are known by `Operation.forward` and updates by what they write, so an optimizer may be
one op or plain arithmetic.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.training.op_types import ADD_OR_BIAS, RESHAPES
from nbtfdbg.diagnosis.training.values import ancestors, numbers, op_of, operands, size_of
from nbtfdbg.graph.layer_names import TAPE_SCOPE
from nbtfdbg.graph.operation import Operation
from nbtfdbg.replay.causes import data_in
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.trace import Event, Trace, Value
from nbtfdbg.runtime.observer import DEAD

_SUMMING = (*RESHAPES, *ADD_OR_BIAS, "AddN", "Pack", "Sum", "Mean", "Mul", "RealDiv", "DivNoNan")


class Update(NamedTuple):
    """What one step did to one weight. A sparse `gradient` has only the rows that were used."""

    event: Event
    old: Value
    new: Value
    gradient: Value | None

    @property
    def before(self) -> np.ndarray:
        return numbers(self.old)

    @property
    def after(self) -> np.ndarray:
        return numbers(self.new)


class Sample:
    """`gradient_roots` are the values that gradients were taken of. `forward` led to them."""

    def __init__(self, run: StoredRun, trace: Trace) -> None:
        self.run = run
        self.trace = trace
        self.events = [e for e in trace.events if not _is_dead(e)]
        self.differentiated = {e.op.forward for e in self.events if e.op.forward}
        self.gradient_roots = self._find_roots()
        self.forward_values = set(ancestors(self.gradient_roots))
        makers = {value.event for value in self.forward_values}
        self.forward = [e for e in self.events if e in makers and not e.op.forward]

    def _find_roots(self) -> list[Value]:
        found: list[Value] = []
        covered: set[Event | None] = set()
        for event in reversed(self.events):
            is_differentiated = event.op in self.differentiated
            is_end = is_differentiated and event not in covered and not event.iteration
            # The sum of a weight's gradients is tied to its variable.
            is_end &= not (event.outputs and event.outputs[0].variable)
            if is_end and event.outputs and event.outputs[0].is_floating:
                found.append(event.outputs[0])
            if is_differentiated or event in covered:
                covered.update(value.event for value in operands(event))
        is_taped = self.run.series.function is not None
        return (is_taped and len(found) > 1 and self._sum_of(found)) or found

    def _sum_of(self, terms: list[Value]) -> list[Value]:
        """A tape's gradient of a sum has no op that ties it to the sum."""
        within = {term: {term} for term in terms}
        for event in self.events:
            parts = [within[value] for value in event.inputs if value in within]
            if parts and event.op.type in _SUMMING and not is_gradient(event):
                within[event.outputs[0]] = covered = set().union(*parts)
                if len(covered) == len(terms) and size_of(event.outputs[0]) == 1:
                    return event.outputs[:1]
        return []

    def _descendants(self, is_seed: Callable[[Value], bool], stop: str = "") -> set[Value]:
        """The values that are seeds, or are computed from one."""
        found = {value for value in self.trace.feeds.values() if is_seed(value)}
        for event in self.events:
            found.update(value for value in event.inputs if value.variable and is_seed(value))
            if event.op.type != stop:
                is_reached = not found.isdisjoint(operands(event))
                made = [*(v for v in event.outputs if not v.variable), *event.written.values()]
                found.update(value for value in made if is_reached or is_seed(value))
        return found

    @functools.cached_property
    def backward(self) -> set[Value]:
        """The gradients, and what is computed from them."""
        return self._descendants(lambda value: bool(value.event and value.event.op.forward))

    @functools.cached_property
    def learned(self) -> set[Value]:
        """The values that training can change, as opposed to data and targets."""
        return self._descendants(
            lambda value: value.variable in self.updates or op_of(value) in self.differentiated,
            stop="StopGradient",
        )

    @functools.cached_property
    def data(self) -> list[Value]:
        """The arrays that came from outside."""
        return [value for value in data_in(self.trace) if size_of(value) > 1]

    @functools.cached_property
    def from_data(self) -> set[Value]:
        return self._descendants(set(self.data).__contains__)

    @functools.cached_property
    def variables(self) -> dict[Operation, Value]:
        """Each variable that the step used, as the step found it."""
        values = (value for event in self.events for value in event.inputs)
        return {v.variable: v for v in values if v.variable and not v.event and size_of(v)}

    @functools.cached_property
    def updates(self) -> dict[Operation, Update]:
        """The weights that the step trained, in the order of their first use."""
        updates = {}
        used = (value for event in self.forward for value in event.inputs)
        for variable in dict.fromkeys(v.variable for v in used if v.variable and v.is_floating):
            after = self.trace.variables[variable]
            if after.event is None or variable not in self.variables:
                continue
            before = self.variables[variable]
            gradient = self._gradient_behind(after)
            if (gradient or "Apply" in after.event.op.type) and size_of(before) == size_of(after):
                updates[variable] = Update(after.event, before, after, gradient)
        return updates

    def _gradient_behind(self, weight: Value) -> Value | None:
        shape = weight.array.shape
        found = list(gradient_terms(weight, has_rows=len(shape) > 1))
        whole = (value for value in found if value.array.shape == shape)
        rows = (value for value in found if value.array.shape[1:] == shape[1:] and value.array.ndim)
        return next(whole, None) or next(rows, None)

    @functools.cached_property
    def users(self) -> dict[Value, list[Event]]:
        """The events that computed with each value, other than those of gradients."""
        users = defaultdict(list)
        for event in (event for event in self.events if not event.op.forward):
            for value in dict.fromkeys(operands(event)):
                users[value].append(event)
        return users

    def of_type(self, *types: str) -> list[Event]:
        return [event for event in self.forward if event.op.type in types]


def gradient_terms(weight: Value, has_rows: bool) -> Iterator[Value]:
    """Back through the optimizer, nearest first, along values that could be the gradient."""
    size, pending, seen = size_of(weight), [weight], {weight}
    row = size // len(weight.array) if has_rows and size else None
    for value in pending:
        if (event := value.event) is None:
            continue
        if value is not weight and is_gradient(event):
            yield value
            continue
        inputs = event.inputs
        if event.op.type == "IdentityN":
            inputs = [inputs[event.outputs.index(value)]]
        for each in inputs:
            are_rows = row and size_of(each) and each.array.ndim and not size_of(each) % row
            if each.is_floating and each not in seen and (are_rows or size_of(each) == size):
                seen.add(each)
                pending.append(each)


def is_gradient(event: Event | None) -> bool:
    """Not every op of a tape can be tied to its forward op, and the sum of a gradient has none."""
    if event is None:
        return False
    is_sum = event.op.type == "AddN" and all(is_gradient(each.event) for each in event.inputs)
    return is_sum or event.op.forward is not None or TAPE_SCOPE in event.op.name


def _is_dead(event: Event) -> bool:
    return bool(event.outputs) and all(value.array is DEAD for value in event.outputs)
