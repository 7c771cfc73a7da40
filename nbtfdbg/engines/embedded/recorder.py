"""`record()`: watches every session's runs, and keeps what is needed to replay them."""

from __future__ import annotations

import contextlib
import numbers
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from nbtfdbg.diagnosis.analysis import Recording
from nbtfdbg.diagnosis.ignoring import Ignored
from nbtfdbg.diagnosis.verdict import Verdict
from nbtfdbg.engines.embedded.journal import History
from nbtfdbg.graph.interrupts import despite_interrupts
from nbtfdbg.graph.operation import Operation
from nbtfdbg.runs.memory import DEFAULT_BUDGET
from nbtfdbg.runs.run import Table, without_traceback
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runtime.executor import Executor
from nbtfdbg.runtime.guard import guard
from nbtfdbg.runtime.observer import Iteration, Observer, Request, TableLayout, watchers


class Watch(Protocol):
    """Adds one engine's runs to a store."""

    def start(self) -> None: ...

    def stop(self) -> None:
        """Undoes as much of `start` as was done. It may be called again."""


# Slot for the bridge: the engines other than ours.
other_engines: list[Callable[[RunStore], Watch]] = []


@contextlib.contextmanager
def record(*, memory_budget: int = DEFAULT_BUDGET, ignore: Any = ()) -> Iterator[Recording]:
    """Gives a `Recording` of every run made inside the block, on any session and thread.

    Past `memory_budget` bytes, old runs lose their values and keep their statistics.
    The first faulty run is never dropped. `ignore` lists kinds of finding, ops and name scopes
    that the verdict should leave out.
    """
    recorder = Recorder(memory_budget, ignore)
    store = recorder.store
    watches: list[Watch] = [recorder, *(engine(store) for engine in other_engines)]
    try:
        for watch in watches:
            with guard("Some runs could not be watched", store.admit):
                watch.start()
        yield recorder.recording
    except (Exception, KeyboardInterrupt) as error:
        with guard("The error that ended the program was not kept", store.admit):
            store.note_stop(error)
        raise
    finally:
        try:
            # While the engines are still watched, so that the variables are as runs left them.
            with guard("The last runs were not checked", store.admit), store.lock:
                store.settle()
                store.make_room()
        finally:
            try:
                _stop(watches, store)
            finally:
                despite_interrupts(lambda: _stop(watches, store))


def _stop(watches: Sequence[Watch], store: RunStore) -> None:
    for watch in watches:
        with guard("An engine was not put back as it was", store.admit):
            watch.stop()


class Recorder:
    """The embedded runtime's `Watch`. It feeds one recording from any number of executors."""

    def __init__(self, memory_budget: int, ignore: Any = ()) -> None:
        if not isinstance(memory_budget, numbers.Real) or not 0 <= memory_budget < 2**63:
            raise ValueError(f"memory_budget must be a number of bytes, not {memory_budget!r}.")
        self.store: RunStore = RunStore(int(memory_budget))
        self.verdict: Verdict = Verdict(self.store, Ignored(ignore))
        self.recording: Recording = Recording(self.store, self.verdict)
        self._histories: weakref.WeakKeyDictionary[Executor, History] = weakref.WeakKeyDictionary()

    def start(self) -> None:
        watchers.append(self.observer)

    def stop(self) -> None:
        if self.observer in watchers:
            watchers.remove(self.observer)

    def observer(self) -> Observer:
        return RunRecorder(self)

    def history_of(self, executor: Executor) -> History:
        if executor not in self._histories:
            self._histories[executor] = History(executor.graph, executor.provider, self.store)
        return self._histories[executor]


class RunRecorder(Observer):
    wants_statistics = True

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.store = recorder.store

    def admit(self, sentence: str) -> None:
        self.store.admit(sentence)

    def run_started(self, executor: Executor, request: Request) -> None:
        with self.store.lock:
            self._history = self._recorder.history_of(executor)
            self._entry = self._history.begin(executor.state, request, executor.ending)

    def statistics(self, layout: TableLayout, iteration: Iteration, table: np.ndarray) -> None:
        self._entry.tables.add(Table(layout, iteration, table))

    def called_outside(self, op: Operation, outcome: list[Any] | BaseException) -> None:
        if not self._entry.tables.is_cut:
            kept = outcome if isinstance(outcome, list) else without_traceback(outcome)
            self._entry.outcomes.append((op, kept))

    def run_ended(self, results: Sequence[Any] | None, error: BaseException | None) -> None:
        with self.store.lock:
            self._history.end(self._entry)
