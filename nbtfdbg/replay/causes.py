"""One step back: the input elements that an element of an op's result came from."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph.errors import OpError
from nbtfdbg.graph.faults import position_of
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.state import RunContext, State
from nbtfdbg.kernels.denormals import flushing_denormals
from nbtfdbg.kernels.memory import within_memory
from nbtfdbg.ops.common.views import Movement
from nbtfdbg.runs.trace import Event, Position, Trace, Value
from nbtfdbg.runtime.execution import as_list, evaluate

# What replaces a bad input in an experiment. Some op has a pole at each, but none at both.
_STAND_INS = (1.0, 0.5)
_ITERATOR_OUTLETS = (
    "IteratorGetNext",
    "IteratorGetNextSync",
    "MultiDeviceIteratorGetNextFromShard",
    "OptionalGetValue",
    "QueueDequeueV2",
    "QueueDequeueManyV2",
)


class TracedElement(NamedTuple):
    """One element of a value."""

    value: Value
    position: Position

    @property
    def number(self) -> Any:
        return self.value.array[self.position]

    @property
    def op(self) -> Operation:
        return op_behind(self.value)

    @property
    def badness(self) -> str:
        return badness(self.number) if self.value.is_floating else ""


def badness(number: Any) -> str:
    return "NaN" if np.isnan(number) else "Inf" if np.isinf(number) else ""


def op_behind(value: Value) -> Operation:
    """The op that computed or wrote a value, or else its placeholder or variable."""
    return value.tensor.op if value.event is None else value.event.op


def sources_of(event: Event) -> list[Value]:
    """An op's inputs, and the values that it took out of a container."""
    return [*event.inputs, *(each.source for each in event.recalled)]


def is_data(value: Value) -> bool:
    """Whether a value came from outside the graph: fed, or out of an iterator."""
    if value.event is None:
        return value.variable is None
    return value.event.op.type in _ITERATOR_OUTLETS and not value.event.recalled


def data_in(trace: Trace) -> list[Value]:
    """The arrays that came from outside the graph."""
    values = (value for passes in trace.values.values() for value in passes.values())
    return [value for value in values if is_data(value) and isinstance(value.array, np.ndarray)]


def element_at(value: Value, flat_index: int | np.integer) -> TracedElement:
    return TracedElement(value, position_of(flat_index, value.array.shape))


def direct_sources(element: TracedElement) -> list[TracedElement] | None:
    """The few elements that `element` was made from, or None if its op mixes many."""
    value, event = element.value, element.value.event
    assert event is not None
    for source in event.inputs:
        if source.array is value.array:
            return [TracedElement(source, element.position)]
    flat = int(np.ravel_multi_index(element.position, value.array.shape))
    recalled = [
        element_at(each.source, each.source_offset + flat - each.offset)
        for each in event.recalled
        if 0 <= flat - each.offset < each.size
    ]
    if recalled:
        return recalled
    if isinstance(event.definition, Movement):
        return _moved_from(event, event.definition, element)
    if event.definition is not None and event.definition.is_elementwise:
        arrays = [source for source in event.inputs if isinstance(source.array, np.ndarray)]
        return [TracedElement(source, _broadcast_from(source, element)) for source in arrays]
    return None


def _broadcast_from(source: Value, element: TracedElement) -> Position:
    shape, full = source.array.shape, element.value.array.shape
    picks_rows = len(shape) == 1 and source.array.dtype == bool and shape == full[:1]
    if picks_rows and element.op.type == "Select":
        return element.position[:1]
    aligned = element.position[len(full) - len(shape) :]
    return tuple(0 if size == 1 else index for index, size in zip(aligned, shape))


def _moved_from(event: Event, definition: Movement, element: TracedElement) -> list[TracedElement]:
    """Runs the op on the numbers of its inputs' elements, counted from 1."""
    inputs, moved, firsts, count = [], [], [], 1
    for source, is_moved in zip(event.inputs, definition.moved_flags(event.op)):
        array = source.array
        if is_moved:
            moved.append(source)
            firsts.append(count)
            array = np.arange(count, count + array.size).reshape(array.shape)
            count += array.size
        inputs.append(array)
    outputs = as_list(event.op, definition.compute(event.op, *inputs))
    number = int(outputs[event.outputs.index(element.value)][element.position])
    which = bisect.bisect(firsts, number) - 1
    return [element_at(moved[which], number - firsts[which])] if number else []


def bad_causes(element: TracedElement) -> list[TracedElement]:
    """The non-finite input elements that made this one bad. None if its op did that alone."""
    event = element.value.event
    assert event is not None
    if not any(source.has_nonfinite for source in sources_of(event)):
        return []
    direct = direct_sources(element)
    if direct is not None:
        direct = list(dict.fromkeys(source for source in direct if source.badness))
        if len(direct) < 2 or event.recalled:
            return direct
    try:
        return _Experiments(event, element, direct).causes()
    except OpError:
        return _likely_causes(event, element)


def _likely_causes(event: Event, element: TracedElement) -> list[TracedElement]:
    """For an op that cannot be run again on other inputs, such as the user's function."""
    causes = []
    for source in event.inputs:
        is_aligned = source.has_nonfinite and source.array.shape == element.value.array.shape
        if is_aligned and (not event.has_gaps or TracedElement(source, element.position).badness):
            causes.append(TracedElement(source, element.position))
        elif source.has_nonfinite:
            causes.append(element_at(source, np.argmin(np.isfinite(source.array))))
    return [cause for cause in causes if cause.badness]


class _SealedContext(RunContext):
    def call_outside(self, op: Operation, function: Callable[[], list[Any]]) -> list[Any]:
        raise OpError(None, op, "The user's code runs only once.")


class _Experiments:
    """Runs an op again with some of its bad input elements made finite, to see which matter.

    This needs no rule for each op, and so holds for ops that users add.
    """

    def __init__(
        self, event: Event, element: TracedElement, direct: list[TracedElement] | None
    ) -> None:
        self._event = event
        self._result = element
        self._tames_the_rest = False
        self._direct = {source.value: source for source in direct or ()}
        suspects = [*self._direct] or [source for source in event.inputs if source.has_nonfinite]
        self._bad = {source: np.flatnonzero(~np.isfinite(source.array)) for source in suspects}

    def causes(self) -> list[TracedElement]:
        suspects = list(self._bad)
        if all(self._recurs({}, stand_in) for stand_in in _STAND_INS):
            # The op goes wrong by itself, as a sum of huge numbers does. Yet if the bad inputs
            # would spoil it with tame numbers beside them, they came first.
            self._tames_the_rest = True
            if self._recurs({}) or not self._recurs(self._all_of(suspects)):
                return []
        sufficient = [s for s in suspects if len(suspects) == 1 or self._recurs(self._all_of([s]))]
        if sufficient:
            return [self._cause_in(source, [source]) for source in sufficient]
        # As in Inf - Inf, it took more than one.
        needed = [s for s in suspects if not self._recurs(self._all_of(set(suspects) - {s}))]
        return [self._cause_in(source, suspects) for source in needed or suspects]

    def _all_of(self, sources: Collection[Value]) -> dict[Value, int]:
        return {source: len(self._bad[source]) for source in sources}

    def _cause_in(self, source: Value, among: list[Value]) -> TracedElement:
        """The last of the fewest leading bad elements of `source` with which the fault recurs."""
        if self._direct:
            return self._direct[source]
        others, total = self._all_of(among), len(self._bad[source])

        def recurs(count: int) -> bool:
            return count >= total or self._recurs({**others, source: count})

        enough = 1
        while not recurs(enough):
            enough *= 4
        fewest = bisect.bisect_left(range(enough), True, enough // 4 + 1, key=recurs)
        return element_at(source, self._bad[source][min(fewest, total) - 1])

    def _recurs(self, kept: Mapping[Value, int], stand_in: float = _STAND_INS[-1]) -> bool:
        """Whether the result is as bad with only so many bad elements left in each input."""
        event, state = self._event, State()
        if event.definition is None:
            raise OpError(None, event.op, "It has no kernel here.")
        inputs = []
        for index, source in enumerate(event.inputs):
            array = source.array
            if self._tames_the_rest and source.is_floating:
                array = np.where(np.isfinite(array), array.dtype.type(stand_in), array)
            if source in self._bad:
                array = array.copy()
                array.reshape(-1)[self._bad[source][kept.get(source, 0) :]] = stand_in
            if index in event.handles and source.variable is not None:
                buffer = state.variable(source.variable)
                if array is not None:
                    buffer.assign(array)
                array = buffer
            inputs.append(array)
        with flushing_denormals(), np.errstate(all="ignore"), within_memory():
            outputs = evaluate(event.op, event.definition, _SealedContext(state), inputs)
        value, position = self._result
        if value.variable is not None:
            again = state.variable(value.variable).read()
        else:
            again = outputs[event.outputs.index(value)]
        return again.shape == value.array.shape and badness(again[position]) == self._result.badness
