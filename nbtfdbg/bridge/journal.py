"""The calls that share some variables: a session's, or all of eager TensorFlow's.

Checking every variable on every step would cost a third of the step. So a step only keeps its
inputs and outputs. At the end of a span they are measured together with the variables, and if
something went bad, the span is gone through again to find the step.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nbtfdbg.bridge.activation import this_thread
from nbtfdbg.bridge.replay import Call, Replayer, Snapshot, Values
from nbtfdbg.bridge.steps import Step
from nbtfdbg.debug import replay
from nbtfdbg.debug.blocks import PreparedBlocks
from nbtfdbg.debug.history import ReplayedRun, Span, longest_span
from nbtfdbg.debug.memory import can_share
from nbtfdbg.debug.recording import Recording
from nbtfdbg.debug.run import IterationChoice, Table
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.kernels.statistics import NAN, NEG_INF, POS_INF, TensorStats, statistics_row
from nbtfdbg.ops.optionals import Optional
from nbtfdbg.runtime.observer import DEAD, Request, TableLayout

_FINITE = (False, False)
# Opening a step takes about this long anyway, so rolling forward to it may too.
_SHORTEST_SPAN = 0.5
# TensorFlow copies each variable that a keyframe holds to fresh memory, within the next step.
_COPIED_BYTES_PER_SECOND = 1e9
_BLOCKS_IN_BUDGET = 32  # a run that outlasts its span keeps the block that its feeds are in


class TensorFlowRun(ReplayedRun):
    """It has statistics of its inputs and outputs. All else is recomputed."""

    __slots__ = ("_is_settled", "_position", "_settle", "_step", "_variables")
    _is_recomputed = True

    def __init__(self, call: Call, error: BaseException | None, settle: Callable[[], None]) -> None:
        super().__init__(call.step.series, [], error)
        self._is_thinned, self._is_settled = True, False
        self._position = this_thread.position
        self._step, self._variables, self._settle = call.step, call.variables, settle

    @property
    def graph(self) -> Graph:
        return self._step.translation.annotated

    def stats(self, name: Any, iteration: IterationChoice = None) -> TensorStats:
        if not self._is_settled:
            self._settle()
        return super().stats(name, iteration)

    def _identity(self, variable: Operation) -> Any:
        return self._variables.get(variable, variable)

    def _portable(self) -> tuple[replay.Keyframe, replay.Call]:
        """An op that we lack or cannot repeat has its results kept. Opaque ones become None."""
        start: Any = super()._portable()[0]
        values = ((op, start.variables.get(key)) for op, key in self._variables.items())
        variables = {op: value for op, value in values if value is not None}
        outside = set(self._step.outside)
        outcomes = [
            (event.op, [x if isinstance(x, np.ndarray | Optional) else None for x in results])
            for event in self._trace().events
            if event.op in outside or event.op.definition is None
            for results in [[value.array for value in event.outputs]]
            if len(results) == len(event.op.outputs) and not any(x is DEAD for x in results)
        ]
        request = Request(self._series.fetches, self._series.targets, self._feeds())
        return replay.Keyframe(variables, {}, {}, 0), replay.Call(request, outcomes)


class Journal:
    """`read(variables)` gives their present values."""

    def __init__(self, recording: Recording, read: Callable[[Collection[Any]], Values]) -> None:
        self._recording = recording
        self._read = read
        self._replayer = Replayer()
        self._span: Span | None = None
        self._longest = _SHORTEST_SPAN
        self._reading_seconds = 0.0  # what it last took to read and check the variables
        self._implied: set[Any] = set()  # the variables whose values a replay of the span gives
        self._latest: Values = {}  # those read at the last span's end, if unchanged since
        self._unsettled: list[tuple[TensorFlowRun, Call, Sequence[Any]]] = []
        self._badness: dict[Any, tuple[bool, bool]] = {}
        self._layouts: dict[tuple[Any, ...], TableLayout] = {}
        self._feeds: dict[Tensor, np.ndarray] = {}
        self._blocks = PreparedBlocks(recording._memory.budget // _BLOCKS_IN_BUDGET)
        self._running = 0
        self._is_broken = False  # what follows cannot be reached by rolling the span forward
        recording._settlers.append(self.settle)

    def note_write(self, variable: Any) -> None:
        """Something other than a recorded call has changed a variable."""
        self._implied.discard(variable)
        self._latest.pop(variable, None)

    @contextlib.contextmanager
    def recording_call(
        self, step: Step, feeds: Mapping[Tensor, Any], variables: dict[Operation, Any]
    ) -> Iterator[tuple[Call, list[Any]]]:
        """Around TensorFlow's work. Put the value of each fetch into the list that it gives."""
        with self._recording._lock:
            span, call = self._begin(step, feeds, variables)
        outputs: list[Any] = []
        error, started = None, time.perf_counter()
        try:
            yield call, outputs
        except BaseException as raised:
            error = raised
            raise
        finally:
            span.seconds += time.perf_counter() - started
            with self._recording._lock:
                self._end(span, call, outputs, error)

    def _begin(
        self, step: Step, feeds: Mapping[Tensor, Any], variables: dict[Operation, Any]
    ) -> tuple[Span, Call]:
        span = self._span
        if span is not None and (self._is_broken or self._running or span.is_over(self._longest)):
            self.settle()
            self._span = span = None
        if span is None:
            self._implied = set(self._latest)
        arrivals: Values = {}
        if not self._implied.issuperset(variables.values()):
            arrivals = self._read([key for key in variables.values() if key not in self._implied])
            self._implied.update(arrivals)
        if span is None:
            keyframe = Snapshot(self._latest | arrivals)
            self._span = span = Span(self._replayer, keyframe, self._recording._memory)
            self._latest, arrivals, self._is_broken = {}, {}, self._running > 0
            cost = self._reading_seconds + keyframe.nbytes / _COPIED_BYTES_PER_SECOND
            self._longest = max(_SHORTEST_SPAN, longest_span(cost))
        self._running += 1
        kept = {tensor: self._lasting(tensor, value) for tensor, value in feeds.items()}
        self._feeds.update(kept)
        request = Request(step.series.fetches, step.series.targets, kept)
        return span, Call(step, request, variables, arrivals)

    def _lasting(self, tensor: Tensor, value: Any) -> Any:
        if not _is_array(value):
            return value
        earlier = self._feeds.get(tensor)
        is_same = earlier is not None and can_share(value, earlier)
        return earlier if is_same else self._blocks.copy(value)

    def _end(self, span: Span, call: Call, outputs: list[Any], error: BaseException | None) -> None:
        self._running -= 1
        step, run = call.step, TensorFlowRun(call, error, self._recording._settle)
        is_lost = error is not None or (step.writes and not step.can_advance)
        self._is_broken |= is_lost or span is not self._span
        if self._span is None:  # it was settled while this call ran
            self._latest = {}
        if not span.calls:
            self._recording._memory.spans.append(span)
        if not span.is_dropped:
            span.add(run, call)
        self._unsettled.append((run, call, outputs))
        self._recording._add(run)

    def settle(self) -> None:
        """Ends the span, and gives its runs their statistics."""
        unsettled, span = self._unsettled, self._span
        if not unsettled:
            return
        self._unsettled, self._span = [], None
        started = time.perf_counter()
        used = {key for _, call, _ in unsettled for key in call.variables.values()}
        before = span.keyframe.variables if span else {}
        now = self._read(used)
        self._latest = {key: _shared(value, before.get(key)) for key, value in now.items()}
        # One that was written after the last call says nothing about that call.
        left = {key: value for key, value in self._latest.items() if key in self._implied}
        is_news = any(_badness(value) != self._known(key) for key, value in left.items())
        self._reading_seconds = time.perf_counter() - started
        for run, call, outputs in unsettled:
            is_news |= self._measure(run, call, outputs)
        for run, call, _ in unsettled:
            if is_news:
                self._check_variables(run, call, left if run is unsettled[-1][0] else {})
            run._is_settled = True
            self._recording._memory.add_statistics(run)

    def _known(self, key: Any) -> tuple[bool, bool]:
        return self._badness.get(key, _FINITE)

    def _measure(self, run: TensorFlowRun, call: Call, outputs: Sequence[Any]) -> bool:
        """Tells whether a result has gone bad, or recovered."""
        results = {t: np.asarray(value) for t, value in zip(call.request.fetches, outputs)}
        arrays = {t: x for t, x in {**call.request.feeds, **results}.items() if _is_array(x)}
        shapes = tuple((tensor, array.shape) for tensor, array in arrays.items())
        if shapes not in self._layouts:
            numbers = {tensor: number for number, tensor in enumerate(arrays)}
            self._layouts[shapes] = TableLayout(rows=numbers, shapes=dict(shapes))
        rows = {tensor: statistics_row(array) for tensor, array in arrays.items()}
        if rows:
            run._tables.append(Table(self._layouts[shapes], (), np.array(list(rows.values()))))
        changes = {t: _badness_of_row(rows[t]) for t in results}
        is_news = any(badness != self._known(tensor) for tensor, badness in changes.items())
        self._badness.update(changes)
        return is_news

    def _check_variables(self, run: TensorFlowRun, call: Call, left: Values) -> None:
        """Gives a run the statistics of the variables that it left bad, or good again."""
        values, step = left, call.step
        can_replay = run.error is None and (step.can_advance or not step.writes)
        if run._place and can_replay and any(key not in left for key in call.variables.values()):
            span, number = run._place
            values = self._replayer.values_after(span.keyframe, span.calls, number + 1) | left
        layout = TableLayout()
        rows: list[np.ndarray] = []
        for op, key in call.variables.items():
            value = values.get(key)
            if value is not None and (badness := _badness(value)) != self._known(key):
                self._badness[key], layout.variables[op] = badness, len(rows)
                rows.append(statistics_row(value))
        if rows:
            run._tables.append(Table(layout, (), np.array(rows)))


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray)


def _shared(value: np.ndarray | None, earlier: np.ndarray | None) -> np.ndarray | None:
    return (
        earlier
        if value is not None and earlier is not None and can_share(value, earlier)
        else value
    )


def _badness(value: np.ndarray | None) -> tuple[bool, bool]:
    return _FINITE if value is None else _badness_of_row(statistics_row(value))


def _badness_of_row(row: np.ndarray) -> tuple[bool, bool]:
    return bool(row[NAN]), bool(row[POS_INF] or row[NEG_INF])
