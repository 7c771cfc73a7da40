"""Records the runs of one embedded session, and decides where its spans begin."""

from __future__ import annotations

import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbtfdbg.engines.embedded.run_tables import RunTables
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.state import State
from nbtfdbg.graph.walks import upstream
from nbtfdbg.kernels.statistics import FIELDS, statistics_row
from nbtfdbg.ops.control.control_flow import has_loops
from nbtfdbg.replay.fork import ExecutorFork
from nbtfdbg.replay.replayer import Replayer
from nbtfdbg.runs.calls import Call, Keyframe, Outcome
from nbtfdbg.runs.feeds import FeedCopier
from nbtfdbg.runs.run import Series, without_traceback
from nbtfdbg.runs.spans import ReplayedRun, Span
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runtime.executor import Executor
from nbtfdbg.runtime.guard import guard
from nbtfdbg.runtime.observer import Ending, Request, Table, TableLayout

_SHORTEST_SPAN, _QUICK_TO_REPLAY = 0.1, 0.15  # seconds
_LEAST_KEYFRAME_SHARE, _MOST_KEYFRAME_SHARE = 0.02, 0.1  # of the time


def _longest_span(keyframe_seconds: float) -> float:
    """Longer spans make recording cheaper, and shorter ones make browsing quicker."""
    cheap = min(keyframe_seconds / _LEAST_KEYFRAME_SHARE, _QUICK_TO_REPLAY)
    return max(_SHORTEST_SPAN, cheap, keyframe_seconds / _MOST_KEYFRAME_SHARE)


class EmbeddedRun(ReplayedRun):
    __slots__ = ("executor",)
    executor: weakref.ref[Executor]  # which lasts until its session is closed


@dataclass(eq=False, slots=True)
class Entry:
    """A run from its start until the store has it."""

    state: State
    span: Span
    call: Call
    callers: frozenset[Tensor | Operation] | None
    ending: Ending
    tables: RunTables
    version: int  # of the state, at its start
    started: float
    outcomes: list[Outcome] = field(default_factory=list)
    run: ReplayedRun | None = None


class EmbeddedJournal:
    def __init__(self, executor: Executor, store: RunStore, copier: FeedCopier) -> None:
        graph, provider = executor.graph, executor.provider
        self._executor = weakref.ref(executor)
        self._graph = graph
        self._replayer = Replayer(lambda: ExecutorFork(graph, provider))
        self._store = store
        self._span: Span | None = None
        self._longest = 0.0
        self._version: int | None = None  # of the state, if the span's calls alone led to it
        self._entries: list[Entry] = []
        self._overlapped = False
        self._copier = copier
        # Runs share these, since every full garbage collection walks all that each run holds.
        self._wanted: dict[Any, tuple[tuple[Tensor, ...], tuple[Operation, ...]]] = {}

    def begin(self, state: State, request: Request, ending: Ending) -> Entry:
        if self._entries:
            self.flush()
        span, memory = self._span, self._store.memory
        if span is None or state.version != self._version or span.is_over(self._longest):
            started = time.perf_counter()
            keyframe = Keyframe.of(state, span.keyframe if span else None)
            self._longest = _longest_span(time.perf_counter() - started)
            span = self._span = Span(self._replayer, keyframe, memory)
        # A second run can begin while the first waits for the user's code.
        self._overlapped, self._version = bool(self._entries), None
        self._copier.make_lasting(feeds := dict(request.feeds))
        wanted = request.fetches, request.targets
        refusal: Any = request.refusal and without_traceback(request.refusal)
        call = Call(Request(*self._wanted.setdefault(wanted, wanted), feeds, refusal))
        tables, now = RunTables(memory.room_for_loops), time.perf_counter()
        entry = Entry(state, span, call, request.callers, ending, tables, state.version, now)
        self._store.journals[self] = None
        self._entries.append(entry)
        return entry

    def end(self, entry: Entry) -> None:
        state = entry.state
        entry.call.changed_state = state.version != entry.version
        if entry.call.changed_state:
            entry.span.seconds += time.perf_counter() - entry.started
        self.flush()
        if entry.run and entry.run.has_values and not (entry.ending.error or self._overlapped):
            self._version = state.version
        self._store.make_room()
        entry.ending.objection = self._store.after_step() or entry.ending.objection

    def flush(self) -> None:
        for entry in [each for each in self._entries if each.ending.is_over]:
            with guard("A run was not recorded", self._store.admit):
                self._publish(entry)
            self._entries.remove(entry)
        if not self._entries:
            self._store.journals.pop(self, None)

    finalize = flush  # a run is measured as it goes

    def _publish(self, entry: Entry) -> None:
        call, tables = entry.call, entry.tables
        if entry.run is None:
            call.outcomes = tuple(entry.outcomes)
            series = self._series_for(call.request.fetches, call.request.targets, entry.callers)
            run = EmbeddedRun(series, tables.in_order(), entry.ending.error)
            run.executor = self._executor
            if run.was_interrupted:
                run.tables = [*run.tables, _variables_left(entry.state, call.request)]
            entry.run = run
            self._store.memory.cut_runs += tables.is_cut
        # A replay would go on past the interrupt, in a loop that may never end.
        is_lost = tables.is_cut or (entry.run.was_interrupted and has_loops(self._graph))
        self._store.add(entry.run, None if is_lost else entry.span, call)

    def _series_for(
        self,
        fetches: tuple[Tensor, ...],
        targets: Sequence[Operation],
        callers: frozenset[Tensor | Operation] | None,
    ) -> Series:
        """What hooks add to the `callers` own fetches joins the series, and starts no new one."""
        key = self._graph, frozenset((*fetches, *targets)) if callers is None else callers
        series = self._store.series.get(key)
        if series is None:
            series = self._store.add_series(key, Series(self._graph, fetches, tuple(targets)))
        if callers is not None:
            series.fetches = tuple(dict.fromkeys(series.fetches + fetches))
        return series


def _variables_left(state: State, request: Request) -> Table:
    """An interrupt can come between an update and the report of its statistics."""
    ops = upstream([*(tensor.op for tensor in request.fetches), *request.targets], True)
    arrays = {
        b.op: b.array for b in state.variables.values() if b.op in ops and b.array is not None
    }
    rows = np.array(list(map(statistics_row, arrays.values()))).reshape(-1, len(FIELDS))
    return Table(TableLayout(variables={op: n for n, op in enumerate(arrays)}), (), rows)
