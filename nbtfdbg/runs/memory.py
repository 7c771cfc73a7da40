"""The count of the bytes that a recording holds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.state import LookupTable
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.trace import Trace
from nbtfdbg.runtime.observer import Table

if TYPE_CHECKING:
    from nbtfdbg.runs.calls import Call, Keyframe

DEFAULT_BUDGET = 2**30
# Statistics may fill half of the budget, or this much if that is more.
_LEAST_FOR_STATISTICS = 64 * 2**20
_ONE_RUNS_SHARE = 0.125  # of that, for its loops. A replay of them takes many times as much.
# Bytes of Python objects, roughly.
_ARRAY_OVERHEAD = 200
_RUN_OVERHEAD = 300
_OP_OVERHEAD = 1500
_LOOKUP_ENTRY = 100
WORTH_COMPARING = 4096  # bytes; smaller arrays are quicker to copy than to compare


def can_share(array: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether two arrays have the same bits, and are large enough for that to matter."""
    is_alike = (earlier.shape, earlier.dtype) == (array.shape, array.dtype)
    if array.nbytes < WORTH_COMPARING or not is_alike or array.dtype.hasobject:
        return False
    one, other = array.item(array.size // 2), earlier.item(array.size // 2)
    if one != other and one == one:  # which tells most batches apart, several times sooner
        return False
    word = np.uint8 if array.nbytes % 8 else np.uint64
    new, old = array.ravel().view(word), earlier.ravel().view(word)
    sample = slice(None, None, new.size // 64)
    return new[sample].tobytes() == old[sample].tobytes() and bool((new == old).all())


def size_of(value: object) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes + _ARRAY_OVERHEAD + (_text_bytes(value) if value.dtype.hasobject else 0)
    if isinstance(value, LookupTable):
        return len(value.entries) * _LOOKUP_ENTRY
    return getattr(value, "nbytes", 0)


def _text_bytes(array: np.ndarray) -> int:
    return sum(_LOOKUP_ENTRY // 2 + len(item) for item in array.flat if isinstance(item, bytes))


def table_bytes(table: Table) -> int:
    return table.rows.nbytes + _ARRAY_OVERHEAD


def run_bytes(run: StoredRun) -> int:
    return _RUN_OVERHEAD + sum(map(table_bytes, run.tables))


def graph_bytes(graph: Graph) -> int:
    ops = graph.get_operations()
    constants = (op.attrs["value"] for op in ops if op.type == "Const")
    return _OP_OVERHEAD * len(ops) + sum(size_of(x) for x in constants if any(x.strides))


class Waypoint(NamedTuple):
    """The state before the call `first` of a span, from a replay. `calls` begin there."""

    span: object
    first: int
    keyframe: Keyframe
    calls: Sequence[Call]


class Memory:
    """Values are what replays need. An array that many runs share counts once."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.value_bytes = self.statistics_bytes = self.graph_bytes = 0
        self.dropped_runs = self.cut_runs = 0
        self.statistics_budget = max(budget // 2, _LEAST_FOR_STATISTICS)
        self.room_for_loops = int(self.statistics_budget * _ONE_RUNS_SHARE)
        self.traced: tuple[object, Trace] | None = None  # with its call; outside the budget
        self.waypoint: Waypoint | None = None  # the latest; likewise
        self._holders: dict[int, int] = {}

    @property
    def room_for_values(self) -> int:
        return self.budget - min(self.statistics_bytes + self.graph_bytes, self.budget // 2)

    def hold(self, arrays: Iterable[object], overhead: int = 0) -> int:
        """Gives the bytes that this adds."""
        added = overhead
        for array in arrays:
            count = self._holders.get(id(array), 0)
            self._holders[id(array)] = count + 1
            if not count:
                added += size_of(array)
        self.value_bytes += added
        return added

    def release(self, arrays: Iterable[object], overhead: int = 0) -> None:
        self.value_bytes -= overhead
        for array in arrays:
            if (count := self._holders.pop(id(array), 0)) > 1:
                self._holders[id(array)] = count - 1
            elif count:
                self.value_bytes -= size_of(array)

    def release_all(self) -> None:
        self._holders, self.value_bytes = {}, 0
