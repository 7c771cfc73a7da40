"""One replayed step, read for what may differ in a later one: its data, weights and draws."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from nbtfdbg.diagnosis.examples import field_of, the_data
from nbtfdbg.diagnosis.training.values import ancestors, operands
from nbtfdbg.graph.operation import Operation
from nbtfdbg.ops.common.idioms import ADDITIONS
from nbtfdbg.ops.state.random import Random
from nbtfdbg.replay.causes import data_in
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.trace import Event, Value

_ELEMENTS_PER_OP = 20_000  # take about as long in a replay as to start one op


def is_numeric(value: Value) -> bool:
    array = value.array
    is_array = isinstance(array, np.ndarray) and array.size > 0
    return is_array and array.dtype.kind != "c" and (value.is_floating or array.dtype.kind in "biu")


def peak(value: Value) -> float:
    """The largest finite magnitude."""
    array = value.array[np.isfinite(value.array)] if value.has_nonfinite else value.array
    return max(abs(float(array.min(initial=0))), abs(float(array.max(initial=0))))


class ReplayedStep:
    """`data` are the arrays of the batch, and `sizes` the whole numbers fed alone, such as a
    length. Other feeds are settings, which stay as they are. `state` has the variables that the
    step computes with and writes, and `weights` those of them that it trains.

    `varying` is all that depends on data, weights or chance. `work` is what a replay costs, in ops.
    """

    def __init__(self, run: StoredRun) -> None:
        self.run, self.trace = run, run.trace()
        self.events = [e for e in self.trace.events if any(map(is_numeric, e.outputs))]
        self.events_of: dict[Operation, list[Event]] = defaultdict(list)
        for event in self.events:
            self.events_of[event.op].append(event)
        made = (value for event in self.events for value in event.outputs if is_numeric(value))
        self.work = len(self.trace.events) + sum(v.array.size for v in made) // _ELEMENTS_PER_OP

        outside = list(filter(is_numeric, data_in(self.trace)))
        self.data = self._batch_among([value for value in outside if value.array.ndim])
        self.sizes = [v for v in outside if not v.array.ndim and v.array.dtype.kind in "iu"]
        self.draws = [e.outputs[0] for e in self.events if isinstance(e.definition, Random)]

        differentiated = {event.op.forward for event in self.events}
        backward = [e for e in self.events if e.op.forward or e.op in differentiated]
        trained = [value for event in backward for value in event.outputs]
        fetched = [v for t in run.outcomes() for v in self.trace.values.get(t, {}).values()]
        self.state = self._written_among(ancestors([*trained, *fetched]))
        self.gradients = self.reached_from(v for e in backward if e.op.forward for v in e.outputs)
        written = self._written_among(ancestors(trained))
        self.weights = [value for value in written if self.after(value) in self.gradients]
        self.learned = self.reached_from(self.weights)
        self.varying = self.learned | self.reached_from([*self.data, *self.draws])
        # A model's input may also be noise, or data that is part of the graph and cannot change.
        tables = [e.outputs[0] for e in self.events if e.op.type == "Const" and not self.data]
        inputs = [*self.data, *self.draws, *(each for each in tables if each.array.ndim > 1)]
        self.from_data = self.reached_from(inputs)
        self._copies = self._copies_of_weights()

    def after(self, variable: Value) -> Value:
        """As the step left it."""
        assert variable.variable is not None
        return self.trace.variables[variable.variable]

    def inputs_of(self, op: Operation) -> list[Value]:
        """On the last pass of a loop. If the loss is not fetched, only an op's gradient may run."""
        if events := self.events_of.get(op):
            return events[-1].inputs
        passes = (self.trace.values.get(tensor, {}).values() for tensor in op.inputs)
        return [[*values][-1] for values in passes if values]

    def reached_from(self, seeds: Iterable[Value]) -> set[Value]:
        found = set(seeds)
        for event in self.trace.events if found else ():
            if not found.isdisjoint(operands(event)):
                found.update(value for value in event.outputs if value.variable is None)
                found.update(event.written.values())
        return found

    def name_of(self, data: Value) -> str:
        return the_data(self.run, data.tensor)

    def weights_in(self, event: Event) -> list[Value]:
        """Those that an op takes as they are, or only cast, reshaped or added to."""
        return [weight for value in event.inputs for weight in self._copies.get(value, ())]

    def is_product(self, event: Event) -> bool:
        """Whether an op multiplies what it is given by weights, or looks it up in them."""
        definition = event.definition
        mixes = definition is None or not (definition.is_elementwise or definition.is_monotone)
        is_lookup = not any(value.is_floating for value in event.inputs[1:])
        if definition is not None and definition.moves_elements and not is_lookup:
            return False
        meets_data = not self.from_data.isdisjoint(event.inputs)
        return (mixes or event.op.type == "Mul") and meets_data and bool(self.weights_in(event))

    def _copies_of_weights(self) -> dict[Value, list[Value]]:
        copies = {weight: [weight] for weight in self.weights}
        for event in self.events:
            moves = event.definition is not None and event.definition.moves_elements
            is_copy = moves or event.op.type in ("Cast", *ADDITIONS)
            if is_copy and self.from_data.isdisjoint(event.inputs):
                found = dict.fromkeys(w for value in operands(event) for w in copies.get(value, ()))
                copies.update((v, [*found]) for v in event.outputs if found and not v.variable)
        return copies

    def _written_among(self, values: Iterable[Value]) -> list[Value]:
        variables = (v for v in values if v.variable and v.event is None and v.is_floating)
        return [each for each in variables if self.after(each) is not each and is_numeric(each)]

    def _batch_among(self, arrays: list[Value]) -> list[Value]:
        """Keras says which they are. Otherwise they change from step to step, or have a row for
        each row of one that does."""
        if fields := [value for value in arrays if field_of(self.run, value.tensor)]:
            return fields
        changing = [value for value in arrays if value.event or self._has_changed(value)]
        # A program may train on one batch, or pick its rows from whole arrays by changing indices.
        if not any(value.is_floating or value.array.ndim > 1 for value in changing):
            changing += sorted(arrays, key=lambda value: value.array.size)[-1:]
        rows = {len(value.array) for value in changing}
        return [value for value in arrays if len(value.array) in rows]

    def _has_changed(self, feed: Value) -> bool:
        return any(
            not np.array_equal(earlier, feed.array, equal_nan=feed.is_floating)
            for earlier in self._earlier(feed)
        )

    def _earlier(self, feed: Value) -> Iterator[np.ndarray]:
        for run in self.run.series.runs[max(self.run.step - 2, 0) : self.run.step]:
            with contextlib.suppress(NotKeptError):
                yield from (x for t, x in run.fed_values().items() if t.name == feed.name)
