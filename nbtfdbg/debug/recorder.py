"""`record()`: watches every session's runs, and keeps what is needed to replay them."""

from __future__ import annotations

import contextlib
import numbers
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nbtfdbg.debug.diagnosis.ignoring import Ignored
from nbtfdbg.debug.history import History, ReplayedRun
from nbtfdbg.debug.memory import DEFAULT_BUDGET, Memory
from nbtfdbg.debug.recording import Recording
from nbtfdbg.debug.replay import Outcome, Replayer
from nbtfdbg.debug.run import Table
from nbtfdbg.debug.run_tables import RunTables
from nbtfdbg.graph.operation import Operation
from nbtfdbg.ops.control_flow import has_loops
from nbtfdbg.runtime.executor import Executor
from nbtfdbg.runtime.observer import Iteration, Observer, Request, TableLayout, watchers

# Slot for the bridge: each adds to a recording the runs of an engine other than ours.
other_engines: list[Callable[[Recording], contextlib.AbstractContextManager[None]]] = []


@contextlib.contextmanager
def record(*, memory_budget: int = DEFAULT_BUDGET, ignore: Any = ()) -> Iterator[Recording]:
    """Gives a `Recording` of every run made inside the block, on any session and thread.

    Past `memory_budget` bytes, the oldest runs lose their values and keep their statistics.
    The first faulty run is never dropped. `ignore` lists kinds of finding, ops and name scopes
    that the verdict should leave out.
    """
    recorder = new_recorder(memory_budget, ignore)
    watchers.append(recorder.observer)
    try:
        with contextlib.ExitStack() as stack:
            for engine in other_engines:
                stack.enter_context(engine(recorder.recording))
            yield recorder.recording
    finally:
        watchers.remove(recorder.observer)


def new_recorder(memory_budget: int, ignore: Any = ()) -> Recorder:
    if not isinstance(memory_budget, numbers.Real) or not 0 <= memory_budget < 2**63:
        raise ValueError(f"memory_budget must be a number of bytes, not {memory_budget!r}.")
    return Recorder(Recording(Memory(int(memory_budget)), Ignored(ignore)))


class Recorder:
    """Feeds one recording from any number of executors."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self._histories: weakref.WeakKeyDictionary[Executor, History] = weakref.WeakKeyDictionary()

    def observer(self) -> Observer:
        return RunRecorder(self)

    def history_of(self, executor: Executor) -> History:
        history = self._histories.get(executor)
        if history is None:
            replayer = Replayer(executor.graph, executor.provider)
            history = self._histories[executor] = History(replayer, self.recording._memory)
        return history


class RunRecorder(Observer):
    wants_statistics = True

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.recording = recorder.recording
        self._tables = RunTables(self.recording._memory.room_for_loops)
        self._outcomes: list[Outcome] = []

    def run_started(self, executor: Executor, request: Request) -> None:
        self._executor = executor
        self._callers = request.callers
        with self._recorder.recording._lock:
            self._history = self._recorder.history_of(executor)
            self._span, self._call = self._history.begin(executor.state, request)
        self._version = executor.state.version
        self._started = time.perf_counter()

    def statistics(self, layout: TableLayout, iteration: Iteration, table: np.ndarray) -> None:
        self._tables.add(Table(layout, iteration, table))

    def called_outside(self, op: Operation, outcome: list[Any] | BaseException) -> None:
        if not self._tables.is_cut:
            self._outcomes.append((op, outcome))

    def run_ended(self, results: Sequence[Any] | None, error: BaseException | None) -> None:
        recording, state, call = self._recorder.recording, self._executor.state, self._call
        call.outcomes = tuple(self._outcomes)
        call.changed_state = state.version != self._version
        if call.changed_state:
            self._span.seconds += time.perf_counter() - self._started
        with recording._lock:
            graph, request = self._executor.graph, call.request
            series = recording._series_for(graph, request.fetches, request.targets, self._callers)
            run = ReplayedRun(series, self._tables.in_order(), error)
            # A replay would go on past the interrupt, in a loop that may never end.
            is_replayable = not (self._tables.is_cut or (run._was_interrupted and has_loops(graph)))
            self._history.end(state, self._span, run, call if is_replayable else None)
            recording._memory.cut_runs += self._tables.is_cut
            recording._add(run)
