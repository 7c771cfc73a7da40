"""Finds, from statistics alone, the few runs that are worth a replay."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.debug.run import Run, Table
from nbtfdbg.graph.errors import OutOfRangeError
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.kernels.statistics import NAN, NEG_INF, POS_INF
from nbtfdbg.runtime.observer import TableLayout

NONFINITE = slice(NAN, NEG_INF + 1)
_MOST_REPEATS = 4  # runs examined for a fault that went away and came back


class Sink(NamedTuple):
    """A fetch or a variable that holds NaN, or that holds Inf."""

    holder: Tensor | Operation
    is_nan: bool


class Suspect(NamedTuple):
    run: Run
    sinks: list[Sink]


class Screen:
    """Looks at each run once, in order.

    `oddities` has the first run in which each tensor was not finite and yet did no harm.
    """

    def __init__(self) -> None:
        self.suspects: list[Suspect] = []
        self.unexamined = 0
        self.oddities: dict[Tensor, Run] = {}
        self._repeats = 0
        self._ever: set[Any] = set()
        self._bad: dict[Any, set[bool]] = {}
        self._odd_rows: dict[TableLayout, bytes] = {}

    def look(self, run: Run) -> None:
        has_nonfinite = any(np.count_nonzero(table.rows[:, NONFINITE]) for table in run._tables)
        appeared = self._newly_bad(run) if has_nonfinite or self._bad else []
        signs: list[Any] = list(appeared)
        if is_failure(run.error):
            signs.append((type(run.error), getattr(run.error, "op", None)))
        if not signs:
            if not self._bad or not any(self._sinks(run)):
                self._note_oddities(run, has_nonfinite)
            return
        if self._ever.issuperset(signs):
            self._repeats += 1
            if self._repeats > _MOST_REPEATS:
                self.unexamined += 1
                return
        self._ever.update(signs)
        self.suspects.append(Suspect(run, appeared))
        run._pin()

    def _holders(self, run: Run) -> Iterator[tuple[Any, Tensor | Operation, np.ndarray]]:
        """A fetch is followed within its series, and a variable through all runs."""
        for tensor in run._outcomes() if run.error is None else ():
            for _, row in run._rows_of(tensor):
                yield (run._series, tensor), tensor, row
        for variable, row in run._variable_rows().items():
            yield run._identity(variable), variable, row

    def _sinks(self, run: Run) -> Iterator[Sink]:
        for _, holder, row in self._holders(run):
            yield from _sinks_in(holder, row)

    def _newly_bad(self, run: Run) -> list[Sink]:
        appeared: list[Sink] = []
        for key, holder, row in self._holders(run):
            before = self._bad.pop(key, set())
            if sinks := _sinks_in(holder, row):
                self._bad[key] = {sink.is_nan for sink in sinks}
                appeared += [sink for sink in sinks if sink.is_nan not in before]
        return appeared

    def _note_oddities(self, run: Run, has_nonfinite: bool) -> None:
        for table in run._tables:
            odd_rows = table.rows[:, NONFINITE].any(axis=1).tobytes() if has_nonfinite else b""
            if self._odd_rows.get(table.layout) != odd_rows:
                self._odd_rows[table.layout] = odd_rows
                for tensor in _nonfinite_tensors(table):
                    self.oddities.setdefault(tensor, run)


def is_failure(error: BaseException | None) -> bool:
    """An interrupt, or the end of the data, is no fault, whichever engine raised it."""
    return isinstance(error, Exception) and type(error).__name__ != OutOfRangeError.__name__


def _sinks_in(holder: Tensor | Operation, row: np.ndarray) -> list[Sink]:
    counts = ((True, row[NAN]), (False, row[POS_INF] + row[NEG_INF]))
    return [Sink(holder, is_nan) for is_nan, count in counts if count]


def _nonfinite_tensors(table: Table) -> list[Tensor]:
    layout, is_odd = table.layout, table.rows[:, NONFINITE].sum(axis=1)
    fixed = [tensor for tensor, row in layout.fixed.items() if row[NONFINITE].any()]
    return fixed + [tensor for tensor, row in layout.rows.items() if is_odd[row]]
