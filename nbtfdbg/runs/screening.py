"""Finds, from statistics alone, the few runs that are worth a replay."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph.errors import OutOfRangeError
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.kernels.statistics import NAN, NEG_INF, POS_INF
from nbtfdbg.runs.extremes import Extremes
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runtime.observer import Table, TableLayout

NONFINITE = slice(NAN, NEG_INF + 1)
MakerOf = Callable[[int], StoredRun | None]  # of a tensor, by its number
_MOST_REPEATS = 4  # runs examined for a fault that went away and came back
_MOST_LAYOUTS = 4096


class Sink(NamedTuple):
    """A fetch or a variable that holds NaN, or that holds Inf."""

    holder: Tensor | Operation
    is_nan: bool


class Suspect(NamedTuple):
    """`feeds` have NaN for the first time, although no fetch or variable does. `makers` has, for
    each bad feed that an earlier run made, that run. The program has `seen` a value of this one."""

    run: StoredRun
    sinks: list[Sink]
    feeds: Sequence[Tensor] = ()
    makers: Mapping[Tensor, StoredRun] = {}
    seen: np.ndarray | None = None


class Screen:
    """Looks at each run once, in order. `count` runs were looked at, and `checked` of them whole.

    `oddities` has the first run in which each tensor was not finite and yet did no harm.
    """

    def __init__(self) -> None:
        self.count = self.checked = self.unexamined = self.sightings = 0
        self.has_checked_values = False
        self.first_interrupted: int | None = None
        self.suspects: list[Suspect] = []
        self.oddities: dict[Tensor, StoredRun] = {}
        self.extremes = Extremes()
        self._repeats = 0
        self._ever: frozenset[Any] = frozenset()
        self._bad: dict[Any, set[bool]] = {}
        self._odd_rows: dict[TableLayout, bytes] = {}

    def copy(self) -> Screen:
        """One to go on with. The two share `oddities`, which looking twice does not change."""
        other = copy.copy(self)
        copies = {name: vars(self)[name].copy() for name in ("suspects", "extremes", "_bad")}
        vars(other).update(copies)
        return other

    def wanted(self) -> set[StoredRun]:
        """The runs that the verdict will replay, whose values must outlast the memory budget."""
        makers = (run for each in self.suspects for run in each.makers.values())
        return {
            *(each.run for each in self.suspects),
            *makers,
            *(r[-1] for r in self.extremes.records()),
        }

    def pass_over(self, runs: Sequence[StoredRun]) -> bool:
        """Counts the runs as checked, if it is plain that `look` would find nothing in any."""
        if self._bad or not self.has_checked_values:
            return False
        if not all(
            x.is_checked and x.lasting_error is None and not x.series.index_feeds for x in runs
        ):
            return False
        tables = [table for run in runs for table in run.tables]
        if any(self._odd_rows.get(layout) != b"" for layout in {each.layout for each in tables}):
            return False
        if tables and np.concatenate([each.rows for each in tables])[:, NONFINITE].any():
            return False
        self.count, self.checked = self.count + len(runs), self.checked + len(runs)
        return True

    def look(self, run: StoredRun, maker_of: MakerOf) -> None:
        for identity in run.variables_reset():
            self._bad.pop(identity, None)
        has_nonfinite = any(np.count_nonzero(table.rows[:, NONFINITE]) for table in run.tables)
        is_odd = has_nonfinite or self._bad or _fetches_bad_constant(run)
        appeared = self._newly_bad(run) if is_odd else []
        signs: list[Any] = [(run.series.program, x.holder.name, x.is_nan) for x in appeared]
        if is_failure(run.error):
            signs.append((type(run.error), getattr(run.error, "op", None)))
        badness = self._badness_of(run) if self._bad else ()
        if signs:
            self._suspect(run, appeared, signs, maker_of)
        elif True in badness:
            run.is_aftermath = True
        elif run.error is None:  # an Inf may be meant, as a best loss so far is, and stay for good
            if not badness:
                self._note_oddities(run, has_nonfinite)
            if feeds := has_nonfinite and self._newly_fed_nan(run):
                self._ever = self._ever.union((run.series.program, each.name) for each in feeds)
                self.suspects.append(Suspect(run, [], feeds, _makers(run, maker_of)))
            self.extremes.note(run)
        if run.is_checked:
            self.checked += 1
            self.has_checked_values = self.has_checked_values or has_computed(run)
        elif run.was_interrupted and self.first_interrupted is None:
            self.first_interrupted = run.index

    def _suspect(
        self, run: StoredRun, sinks: list[Sink], signs: list[Any], maker_of: MakerOf
    ) -> None:
        if self._ever.issuperset(signs):
            self._repeats += 1
            if self._repeats > _MOST_REPEATS:
                self.unexamined += 1
                return
        self._ever = self._ever.union(signs)
        self.suspects.append(Suspect(run, sinks, makers=_makers(run, maker_of)))

    def sight(self, run: StoredRun, array: np.ndarray) -> None:
        is_told = run.is_aftermath or any(each.run is run and each.sinks for each in self.suspects)
        if not is_told:
            self.suspects.append(Suspect(run, [], seen=array))
        self.sightings += 1

    def _newly_fed_nan(self, run: StoredRun) -> list[Tensor]:
        rows = ((t, rows[n]) for layout, _, rows in run.tables for t, n in layout.rows.items())
        fed = (tensor for tensor, row in rows if tensor.op.type == "Placeholder" and row[NAN])
        return [each for each in fed if (run.series.program, each.name) not in self._ever]

    def _holders(self, run: StoredRun) -> Iterator[tuple[Any, Tensor | Operation, np.ndarray]]:
        """A fetch is followed within its series, and a variable through all runs."""
        for tensor in run.outcomes() if run.error is None else ():
            for _, row in run.rows_of(tensor):
                yield (run.series.runs, tensor.name), tensor, row
        for variable, row in run.variable_rows().items():
            yield run.identity(variable), variable, row

    def _badness_of(self, run: StoredRun) -> set[bool]:
        """Whether any of its fetches and variables has NaN (True), and Inf (False)."""
        keys = [*((run.series.runs, t.name) for t in run.outcomes()), *run.variables_used()]
        return set().union(*(self._bad.get(key, ()) for key in keys))

    def _newly_bad(self, run: StoredRun) -> list[Sink]:
        appeared: list[Sink] = []
        for key, holder, row in self._holders(run):
            before = self._bad.pop(key, set())
            if sinks := _sinks_in(holder, row):
                self._bad[key] = {sink.is_nan for sink in sinks}
                appeared += [sink for sink in sinks if sink.is_nan not in before]
        return appeared

    def _note_oddities(self, run: StoredRun, has_nonfinite: bool) -> None:
        for table in run.tables:
            odd_rows = table.rows[:, NONFINITE].any(axis=1).tobytes() if has_nonfinite else b""
            if self._odd_rows.get(table.layout) != odd_rows:
                for tensor in _nonfinite_tensors(table):
                    self.oddities.setdefault(tensor, run)
                if len(self._odd_rows) > _MOST_LAYOUTS:
                    self._odd_rows.clear()
                self._odd_rows[table.layout] = odd_rows


def _makers(run: StoredRun, maker_of: MakerOf) -> dict[Tensor, StoredRun]:
    fed = run.feed_numbers().items()
    bad = (pair for pair in fed if any(row[NONFINITE].any() for _, row in run.rows_of(pair[0])))
    found = ((tensor, maker_of(number)) for tensor, number in bad)
    return {tensor: maker for tensor, maker in found if maker and maker.index < run.index}


def _fetches_bad_constant(run: StoredRun) -> bool:
    """A fetch that depends on no feed and no variable is worked out once, and is in no table."""
    fixed = [table.layout.fixed for table in run.tables if table.layout.fixed]
    rows = (each[tensor] for each in fixed for tensor in run.series.fetches if tensor in each)
    return any(row[NONFINITE].any() for row in rows)


def has_computed(run: StoredRun) -> bool:
    has_rows = any(table.rows.size or table.layout.fixed for table in run.tables)
    return run.error is None and (has_rows or bool(run.variables_used()))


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
