"""Where a recording keeps its runs, within its memory budget, whichever engine made them.

Ctrl-C can end any method here at any point. So each step is one that can be taken twice, and a
change that was cut short is finished by whoever comes next.
"""

from __future__ import annotations

import itertools
import operator
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, Protocol

from nbtfdbg.graph.graph import Graph
from nbtfdbg.runs.archive import Archive
from nbtfdbg.runs.calls import Call, Keyframe
from nbtfdbg.runs.lineage import Lineage
from nbtfdbg.runs.lookouts import Lookout, Results
from nbtfdbg.runs.memory import Memory, graph_bytes, run_bytes
from nbtfdbg.runs.retention import Retention
from nbtfdbg.runs.run import Series, StoredRun, without_traceback
from nbtfdbg.runs.screening import Screen
from nbtfdbg.runs.sequence import Runs
from nbtfdbg.runs.spans import LateRun, ReplayedRun, Span
from nbtfdbg.runs.supplies import Supplies
from nbtfdbg.runtime.guard import guard

_MOST_BLIND_SPOTS = 100
_MANY_GRAPH_BYTES = 2**25
# Shares of the budget for statistics.
_ARCHIVE_SHARE = 0.25
_LEAD_UP_SHARE = 0.125
_FREED_AT_ONCE = 0.1
_SCREENED_AT_ONCE = 64  # runs
_LONGEST_LEAD_UP = 2000  # runs; a finding looks no further back for growth
_NOT_CHECKED = "Some runs were not checked"
_is_final = operator.attrgetter("is_final")


class Journal(Protocol):
    """An engine's account of the calls that it has not yet handed over whole."""

    def flush(self) -> None:
        """Adds the calls that have ended to the store."""

    def finalize(self) -> None:
        """Also gives them all their statistics."""


class Stop(NamedTuple):
    """What ended the recorded program early. `run` is the index of the run that raised it."""

    error: BaseException
    program: str = "cell"
    run: int | None = None


def last_interrupt(runs: Sequence[StoredRun]) -> Stop | None:
    """An interrupt in the last run ended the program, even if the program caught it."""
    error = runs[-1].error if runs else None
    return Stop(error) if isinstance(error, KeyboardInterrupt) else None


class RunStore:
    """Hold `lock` around every change. `journals` are those that have something to finalize."""

    def __init__(self, budget: int) -> None:
        self.lock = threading.RLock()
        self.memory = Memory(budget)
        self.runs = Runs()
        self.series: dict[Hashable, Series] = {}
        self.archive = Archive(self.runs, int(self.memory.statistics_budget * _ARCHIVE_SHARE))
        self.journals: dict[Journal, None] = {}
        self.lookouts: list[Lookout] = []
        self.blind_spots: dict[str, None] = {}  # sentences on what went unchecked
        self.stop: Stop | None = None
        self.supplies = Supplies()
        self.lineage = Lineage()
        self._screen = Screen()
        self._graphs: set[Graph] = set()
        self._retention = Retention(self.memory, self.admit)
        self._spared: dict[StoredRun, None] = {}  # archived, but with all their statistics
        self._adding: tuple[StoredRun, Span | None, Call | None] | None = None
        self._is_torn = False
        self._publish: Callable[[], None] | None = None  # adds the runs that are put off
        self._count_with_backlog = 0

    @property
    def run_count(self) -> int:
        """With those that are put off. Any thread may ask, without the lock."""
        return max(len(self.runs), self._count_with_backlog)

    def put_off(self, publish: Callable[[], None], count: int) -> None:
        """A journal has `count` more runs, which `publish` adds. They come before any other's."""
        if publish != self._publish:
            self.publish_backlog()
            self._count_with_backlog = len(self.runs)
        self._publish, self._count_with_backlog = publish, self._count_with_backlog + count

    def publish_backlog(self) -> None:
        if self._publish is not None:
            with self.lock:
                publish, self._publish = self._publish, None
                if publish is not None:
                    publish()

    def admit(self, sentence: str) -> None:
        if len(self.blind_spots) < _MOST_BLIND_SPOTS:
            self.blind_spots[sentence] = None

    def note_stop(self, error: BaseException, program: str = "cell") -> None:
        with guard("The error that ended the program was not kept", self.admit):
            self.stop = Stop(without_traceback(error), program)
            self.catch_up()
            recent = reversed(self.runs.recent[-2:])
            raiser = next((run.index for run in recent if run.error is error), None)
            self.stop = self.stop._replace(run=raiser)

    def add_series(self, key: Hashable, series: Series) -> Series:
        if series.graph not in self._graphs:
            self.memory.graph_bytes += graph_bytes(series.graph)
            self._graphs.add(series.graph)
        return self.series.setdefault(key, series)

    def add(self, run: StoredRun, span: Span | None = None, call: Call | None = None) -> None:
        """Numbers a run, unless that is done. With a span and its call, it can be replayed."""
        self.publish_backlog()
        self._repair()
        if run.index < 0:
            self._is_torn, self._adding = True, (run, span, call)
            self._finish_adding(run, span, call)
            if run.is_final:
                self.memory.statistics_bytes += run_bytes(run)
            self._is_torn, self._adding = False, None

    def _finish_adding(self, run: StoredRun, span: Span | None, call: Call | None) -> None:
        self.number(run)
        if span is not None:
            assert isinstance(run, ReplayedRun) and call is not None
            self._retention.add(run, span, call)

    def number(self, run: StoredRun) -> None:
        """All that a run from a file needs, since it takes no part of the budget."""
        if run.index < 0:
            run.index, run.step = len(self.runs), len(run.series.runs)
        run.series.runs.put(run.step, run)
        self.runs.put(run.index, run)

    def mark_final(self, runs: Sequence[LateRun]) -> None:
        """Some runs that were added without their statistics have them now."""
        self._repair()
        self._is_torn = True
        for run in runs:
            if not run.is_final:
                run.is_final = True
                self.memory.statistics_bytes += run_bytes(run)
        self._is_torn = False

    def after_step(self, results: Results = dict) -> Exception | None:
        """A journal calls this as a call returns, and has the program get the error, if any."""
        error = None
        for lookout in self.lookouts:
            with guard("Faults were not looked for between steps", self.admit):
                error = lookout(results) or error
        return error

    def catch_up(self) -> None:
        """Adds the runs that an interrupt kept their engine from adding."""
        with self.lock:
            self._repair()
            for journal in list(self.journals):
                journal.flush()

    def finalize(self) -> None:
        """Makes every call that has ended a whole run."""
        with self.lock:
            self._repair()
            for journal in list(self.journals):
                journal.finalize()

    def screened(self) -> Screen:
        """What the statistics of the final runs show. It does not change afterwards."""
        with self.lock:
            sightings = self.lineage.sightings[self._screen.sightings :]
            if sightings or self._screen.count < len(self.runs):
                screen = self._screen.copy()
                runs = list(itertools.takewhile(_is_final, self.runs[screen.count :]))
                for start in range(0, len(runs), _SCREENED_AT_ONCE):
                    self._screen_all(screen, runs[start : start + _SCREENED_AT_ONCE])
                for index, array in itertools.takewhile(lambda x: x.run < screen.count, sightings):
                    screen.sight(self.runs[index], array)
                self._screen = screen
            return self._screen

    def _screen_all(self, screen: Screen, runs: Sequence[StoredRun]) -> None:
        with guard(_NOT_CHECKED, self.admit):
            runs = () if screen.pass_over(runs) else runs
        for run in runs:
            with guard(_NOT_CHECKED, self.admit):
                screen.look(run, self._maker_of)
            screen.count += 1

    def _maker_of(self, number: int) -> StoredRun | None:
        index = self.lineage.maker_of(number)
        return None if index is None else self.runs[index]

    def runs_with_values(self) -> list[StoredRun]:
        """In order. However long the recording is, no archived run is unpacked for this."""
        with self.lock:
            held = (run for span in self._retention for run in span.runs)
            runs = {run.index: run for run in (*held, *self.runs.recent) if run.has_values}
            return [runs[index] for index in sorted(runs)]

    def make_room(self, nbytes: int = 0) -> None:
        """Keeps to the budget, with `nbytes` to spare. Runs lose their values first."""
        memory = self.memory
        if self.supplies.has_finished:
            self.supplies.release_finished(self.screened(), len(self.runs))
        has_too_many_statistics = memory.statistics_bytes > memory.statistics_budget
        if has_too_many_statistics or self._retention.is_over_budget(nbytes):
            self.finalize()
            screen = self.screened()
            self._is_torn = True
            self._retention.make_room(screen, nbytes)
            if memory.statistics_bytes > memory.statistics_budget:
                self._archive_oldest(screen)
            self._is_torn = False

    def pin(self, run: ReplayedRun, start: Keyframe) -> None:
        """From now on the run's replays begin with `start`, if there is room for that."""
        self._repair()
        self._is_torn = True
        self._retention.pin(run, start)
        self._is_torn = False

    def _archive_oldest(self, screen: Screen) -> None:
        memory, archive, wanted = self.memory, self.archive, screen.wanted()
        lead_up = self._lead_up(screen)
        while memory.statistics_bytes > memory.statistics_budget:
            most = min(archive.next_size, screen.count - archive.end, len(self.runs.recent) - 1)
            runs = self.runs.recent[: max(most, 0)]
            sizes = list(map(run_bytes, runs))
            enough = _FREED_AT_ONCE * memory.statistics_budget
            count = sum(total < enough for total in itertools.accumulate(sizes[:-1], initial=0))
            if not (runs := runs[:count]):
                return
            self._spared.update((r, None) for r in runs if r in wanted or r.index in lead_up)
            before = archive.nbytes
            archive.take(runs)
            memory.statistics_bytes += archive.nbytes - before
            thinned = {run: size for run, size in zip(runs, sizes) if run not in self._spared}
            archive.thin(thinned)
            memory.statistics_bytes -= sum(thinned.values())

    def _lead_up(self, screen: Screen) -> range:
        """The runs before the first fault, whose statistics tell how it came about."""
        if not screen.suspects:
            return range(0)
        fault = screen.suspects[0].run
        count = int(self.memory.statistics_budget * _LEAD_UP_SHARE // run_bytes(fault))
        return range(fault.index - min(count, _LONGEST_LEAD_UP), fault.index)

    def _repair(self) -> None:
        """Finishes the change that an interrupt cut short, and counts all bytes again."""
        if not self._is_torn:
            return
        if self._adding is not None:
            self._finish_adding(*self._adding)
        self.archive.hand_over()
        self._retention.repair()
        self.archive.recount()
        whole = (run for run in (*self._spared, *self.runs.recent) if run.is_final)
        self.memory.statistics_bytes = self.archive.nbytes + sum(map(run_bytes, whole))
        self._is_torn, self._adding = False, None

    def remarks(self) -> Iterator[str]:
        """What the budget cost, in sentences."""
        memory, archive = self.memory, self.archive
        if memory.dropped_runs:
            yield (
                f"To stay within {memory.budget / 2**20:,.4g} MiB, the values of "
                f"{memory.dropped_runs:,} runs were dropped."
            )
        if archive.end:
            yield f"The first {archive.end:,} runs keep statistics of their fetches only."
        if archive.outlined_runs:
            yield f"Of the first {archive.outlined_runs:,} runs, only a few keep any statistics."
        if memory.graph_bytes > max(memory.budget // 2, _MANY_GRAPH_BYTES):
            yield (
                f"The {len(self._graphs):,} graphs that ran take about "
                f"{memory.graph_bytes // 2**20:,} MiB, and are kept whatever the budget. A loop "
                "that adds ops, or traces a function again, makes a new one each time."
            )
        if memory.cut_runs:
            yield (
                f"Loops ran too long for the memory budget in {memory.cut_runs:,} of the runs. "
                "These have no values, and statistics of their first and last passes only."
            )
