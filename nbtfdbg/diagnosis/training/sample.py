"""One replayed training step, read as a forward pass, its gradients and its updates.

Gradients are known by `Operation.forward` and updates by what they write, so an optimizer may be
one op or plain arithmetic.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph.operation import Operation
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.trace import Event, Trace, Value
from nbtfdbg.runtime.observer import DEAD

PRODUCTS = (
    "MatMul",
    "BatchMatMul",
    "BatchMatMulV2",
    "BatchMatMulV3",
    "Einsum",
    "Conv2D",
    "Conv3D",
    "DepthwiseConv2dNative",
)
ADDITIONS = ("Add", "AddV2", "BiasAdd")
SELECTIONS = ("Select", "SelectV2")
COPIES = ("Identity", "ReadVariableOp", "Enter", "RefEnter", "Switch", "RefSwitch", "CheckNumerics")
RESHAPES = (*COPIES, "Cast", "Reshape", "Squeeze", "ExpandDims", "EnsureShape")
_SHAPE_READERS = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "VariableShape")


class Update(NamedTuple):
    """What one step did to one weight. A sparse `gradient` has only the rows that were used."""

    event: Event
    before: np.ndarray
    after: np.ndarray
    gradient: Value | None


def numbers(value: Value) -> np.ndarray:
    """In a dtype that NumPy computes with safely. A container counts as empty."""
    array = value.array
    if not isinstance(array, np.ndarray) or array.dtype.kind in "OSUc":
        return np.zeros(0)
    return array if array.dtype == np.float32 else array.astype(np.float64)


def size_of(value: Value) -> int:
    return value.array.size if isinstance(value.array, np.ndarray) else 0


def rms(array: np.ndarray) -> float:
    return float(np.sqrt(np.square(array, dtype=np.float64).sum() / max(array.size, 1)))


def maker(value: Value) -> Operation:
    return value.variable or value.tensor.op


def source_of(value: Value, through: Iterable[str] = RESHAPES) -> Value:
    """The value that this one is a copy of."""
    while value.event and not value.variable and value.event.op.type in through:
        value = value.event.inputs[0]
    return value


def made_by(value: Value, *types: str) -> Event | None:
    """The event behind any copies and reshapes, if it is of one of these types."""
    event = source_of(value).event
    return event if event and event.op.type in types else None


def sources(event: Event) -> list[Value]:
    if event.op.type in _SHAPE_READERS:
        return []
    return [*event.inputs, *(each.source for each in event.recalled)]


def behind(
    values: Iterable[Value], step: Callable[[Event], Iterable[Value]] = sources
) -> list[Value]:
    """`values` and all that they were computed from, nearest first."""
    found = list(dict.fromkeys(values))
    seen = set(found)
    for value in found:
        for source in step(value.event) if value.event else ():
            if source not in seen:
                seen.add(source)
                found.append(source)
    return found


class Sample:
    """`gradient_roots` are the values that gradients were taken of. `forward` led to them."""

    def __init__(self, run: StoredRun, trace: Trace) -> None:
        self.run = run
        self.trace = trace
        self.events = [e for e in trace.events if not _is_dead(e)]
        self.differentiated = {e.op.forward for e in self.events if e.op.forward}
        self.gradient_roots = self._find_roots()
        self.forward_values = set(behind(self.gradient_roots))
        makers = {value.event for value in self.forward_values}
        self.forward = [e for e in self.events if e in makers and not e.op.forward]
        self.backward = self._spread(lambda value: bool(value.event and value.event.op.forward))

    def _find_roots(self) -> list[Value]:
        found: list[Value] = []
        covered: set[Event | None] = set()
        for event in reversed(self.events):
            is_differentiated = event.op in self.differentiated
            is_end = is_differentiated and event not in covered and not event.iteration
            if is_end and event.outputs and event.outputs[0].is_floating:
                found.append(event.outputs[0])
            if is_differentiated or event in covered:
                covered.update(value.event for value in sources(event))
        return found

    def _spread(self, is_seed: Callable[[Value], Any], stop: str = "") -> set[Value]:
        """The values that are seeds, or are computed from one."""
        found = {value for value in self.trace.feeds.values() if is_seed(value)}
        for event in self.events:
            found.update(value for value in event.inputs if value.variable and is_seed(value))
            if event.op.type != stop:
                is_reached = not found.isdisjoint(sources(event))
                made = [*(v for v in event.outputs if not v.variable), *event.written.values()]
                found.update(value for value in made if is_reached or is_seed(value))
        return found

    @functools.cached_property
    def learned(self) -> set[Value]:
        """The values that training can change, as opposed to data and targets."""
        return self._spread(
            lambda value: value.variable in self.updates or maker(value) in self.differentiated,
            stop="StopGradient",
        )

    @functools.cached_property
    def data(self) -> list[Value]:
        """The arrays that came from outside."""
        read = (
            v for e in self.events if e.op.type.startswith("IteratorGetNext") for v in e.outputs
        )
        return [value for value in (*self.trace.feeds.values(), *read) if size_of(value) > 1]

    @functools.cached_property
    def from_data(self) -> set[Value]:
        return self._spread(set(self.data).__contains__)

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
                updates[variable] = Update(after.event, numbers(before), numbers(after), gradient)
        return updates

    def _gradient_behind(self, weight: Value) -> Value | None:
        def step(event: Event) -> Iterator[Value]:
            if not is_gradient(event):
                yield from (x for x in event.inputs if x.is_floating and x in self.backward)

        shape = weight.array.shape
        found = [v for v in behind([weight], step) if v.event and is_gradient(v.event)]
        whole = (value for value in found if value.array.shape == shape)
        rows = (value for value in found if value.array.shape[1:] == shape[1:] and value.array.ndim)
        return next(whole, None) or next(rows, None)

    @functools.cached_property
    def users(self) -> dict[Value, list[Event]]:
        """The events that computed with each value, other than those of gradients."""
        users = defaultdict(list)
        for event in self.events:
            for value in () if event.op.forward else dict.fromkeys(sources(event)):
                users[value].append(event)
        return users

    def of_type(self, *types: str) -> list[Event]:
        return [event for event in self.forward if event.op.type in types]

    def outputs_of(self, op: Operation) -> list[np.ndarray]:
        """One array for each time that the op ran."""
        return [numbers(value) for value in self.trace.values.get(op.outputs[0], {}).values()]


def is_gradient(event: Event) -> bool:
    """In an imported graph, the sum of a gradient's terms has no forward op."""
    terms = (value.event for value in event.inputs)
    is_sum = event.op.type == "AddN" and all(term and term.op.forward for term in terms)
    return is_sum or event.op.forward is not None


def _is_dead(event: Event) -> bool:
    return bool(event.outputs) and all(value.array is DEAD for value in event.outputs)
