"""Keeps a recording within its budget. Old runs lose their values first, and statistics last."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from nbtfdbg.debug.run import Run, Table
from nbtfdbg.graph.state import LookupTable
from nbtfdbg.runtime.observer import TableLayout

DEFAULT_BUDGET = 2**30
# Statistics may fill half of the budget, or this much if that is more.
_LEAST_FOR_STATISTICS = 64 * 2**20
_ONE_RUNS_SHARE = 0.125  # of that, for its loops. A replay of them takes many times as much.
_TABLE_OVERHEAD = 200  # bytes of Python objects around each table
_LOOKUP_ENTRY = 100  # bytes, roughly, of a key and its value in a dict
_WORTH_COMPARING = 4096  # bytes; smaller arrays are quicker to copy than to compare


class Droppable(Protocol):
    """Some consecutive runs' means of replay."""

    def drop(self) -> None:
        """Releases them, except for what pinned runs need."""


def lasting_copy(array: np.ndarray, earlier: np.ndarray | None) -> np.ndarray:
    """A copy of `array`, which is `earlier` if that has the same bits."""
    return earlier if earlier is not None and can_share(array, earlier) else array.copy()


def can_share(array: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether two arrays have the same bits, and are large enough for that to matter."""
    is_alike = (earlier.shape, earlier.dtype) == (array.shape, array.dtype)
    if array.nbytes < _WORTH_COMPARING or not is_alike or array.dtype.hasobject:
        return False
    word = np.uint8 if array.nbytes % 8 else np.uint64
    new, old = array.ravel().view(word), earlier.ravel().view(word)
    sample = slice(None, None, new.size // 64)
    return new[sample].tobytes() == old[sample].tobytes() and bool((new == old).all())


def _size(array: Any) -> int:
    if isinstance(array, LookupTable):
        return len(array.entries) * _LOOKUP_ENTRY
    if not isinstance(array, np.ndarray):
        return 0
    strings = (len(item) for item in array.flat if isinstance(item, bytes))
    return array.nbytes + (sum(strings) if array.dtype.hasobject else 0) + _TABLE_OVERHEAD


class Memory:
    """Counts the bytes that a recording holds. An array that many runs share counts once."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.value_bytes = 0
        self.dropped_runs = self.thinned_runs = self.cut_runs = 0
        self.spans: collections.deque[Droppable] = collections.deque()
        self._holders: dict[int, int] = {}
        self._statistics_bytes = 0
        self._statistics_budget = max(budget // 2, _LEAST_FOR_STATISTICS)
        self.room_for_loops = int(self._statistics_budget * _ONE_RUNS_SHARE)
        self._whole: collections.deque[Run] = collections.deque()
        self._thin_layouts: dict[tuple[Any, ...], TableLayout] = {}

    def hold(self, arrays: Iterable[Any]) -> None:
        for array in arrays:
            count = self._holders.get(id(array), 0)
            self._holders[id(array)] = count + 1
            if not count:
                self.value_bytes += _size(array)

    def release(self, arrays: Iterable[Any]) -> None:
        for array in arrays:
            self._holders[id(array)] -= 1
            if not self._holders[id(array)]:
                del self._holders[id(array)]
                self.value_bytes -= _size(array)

    def add_statistics(self, run: Run) -> None:
        self._whole.append(run)
        self._statistics_bytes += sum(map(table_bytes, run._tables))

    @property
    def is_exceeded(self) -> bool:
        return self._statistics_bytes > self._statistics_budget or self._has_too_many_values()

    def _has_too_many_values(self) -> bool:
        room = self.budget - min(self._statistics_bytes, self.budget // 2)
        return self.value_bytes > room and len(self.spans) > 1

    def shrink(self) -> None:
        """Pin the runs that matter first. The newest span stays, however large it is."""
        while self._has_too_many_values():
            self.spans.popleft().drop()
        if self._statistics_bytes > self._statistics_budget:
            while self._statistics_bytes > 0.9 * self._statistics_budget and len(self._whole) > 1:
                self._thin(self._whole.popleft())

    def _thin(self, run: Run) -> None:
        """Leaves a run the statistics of its fetches only."""
        self._statistics_bytes -= sum(map(table_bytes, run._tables))
        fetches = run._series.fetches
        rows = {tensor: row for tensor in fetches for _, row in run._rows_of(tensor)}
        shapes = tuple((tensor, run._shape_of(tensor)) for tensor in rows)
        if shapes not in self._thin_layouts:
            numbers = {tensor: number for number, tensor in enumerate(rows)}
            self._thin_layouts[shapes] = TableLayout(rows=numbers, shapes=dict(shapes))
        run._tables = [Table(self._thin_layouts[shapes], (), np.array([*rows.values()], ndmin=2))]
        run._is_thinned = True
        self.thinned_runs += 1


def table_bytes(table: Table) -> int:
    return table.rows.nbytes + _TABLE_OVERHEAD
