"""Feeds a store from any number of sessions."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from nbtfdbg.engines.embedded.journal import EmbeddedJournal
from nbtfdbg.graph.operation import Operation
from nbtfdbg.runs.feeds import FeedCopier
from nbtfdbg.runs.run import without_traceback
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runtime.executor import Executor
from nbtfdbg.runtime.observer import Observer, Request, Table


class Recorder:
    def __init__(self, store: RunStore) -> None:
        self.store = store
        self._copier = FeedCopier(store.memory.budget)  # for all, since it holds large blocks
        self._journals: weakref.WeakKeyDictionary[Executor, EmbeddedJournal] = (
            weakref.WeakKeyDictionary()
        )

    def observer(self) -> Observer:
        return RunRecorder(self)

    def journal_of(self, executor: Executor) -> EmbeddedJournal:
        if executor not in self._journals:
            self._journals[executor] = EmbeddedJournal(executor, self.store, self._copier)
        return self._journals[executor]


class RunRecorder(Observer):
    wants_statistics = True

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.store = recorder.store

    def admit(self, sentence: str) -> None:
        self.store.admit(sentence)

    def run_started(self, executor: Executor, request: Request) -> None:
        with self.store.lock:
            self._journal = self._recorder.journal_of(executor)
            self._entry = self._journal.begin(executor.state, request, executor.ending)

    def statistics(self, tables: Sequence[Table]) -> None:
        self._entry.tables.add(tables)

    def called_outside(self, op: Operation, outcome: list[Any] | BaseException) -> None:
        if not self._entry.tables.is_cut:
            kept = outcome if isinstance(outcome, list) else without_traceback(outcome)
            self._entry.outcomes.append((op, kept))

    def run_ended(self, results: Sequence[Any] | None, error: BaseException | None) -> None:
        with self.store.lock:
            self._journal.end(self._entry)
