"""Replays the sampled steps of each loop when someone asks, and keeps what they showed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.layers import sampling
from nbtfdbg.diagnosis.layers.history import NOTHING, QUANTITIES, Loop
from nbtfdbg.diagnosis.layers.measuring import Reading, ranges_in, reading_of
from nbtfdbg.diagnosis.layers.parts import keras_parts
from nbtfdbg.diagnosis.training.sample import Sample
from nbtfdbg.diagnosis.training.structure import has_gradients, needed_by
from nbtfdbg.graph.interrupts import keeping_settings
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.jobs import TRAINING, VALIDATION
from nbtfdbg.runs.run import Series, StoredRun
from nbtfdbg.runs.sequence import Runs
from nbtfdbg.runs.store import RunStore

_MOST_LOOPS = 8


class _Replay(NamedTuple):
    """`ranges` are kept if the run did not measure its tensors itself."""

    work: float
    reading: Reading | None
    ranges: dict[str, np.ndarray]
    doubt: str | None


class Survey:
    """Of one loop. Each step is measured aside and kept by one assignment, so it can be left off
    at any point and taken up again."""

    def __init__(self, store: RunStore, series: Series) -> None:
        self._store, self._series = store, series
        self._trains = trains(series)
        self._replays: dict[StoredRun, _Replay] = {}
        self._basis: object = None
        self._runs: Sequence[StoredRun] = ()  # those with values
        self._lead_up: Sequence[StoredRun] = ()
        self._plan: Sequence[StoredRun] | None = None

    @property
    def pending(self) -> int:
        """How many steps are still to be replayed, as far as is known."""
        return sum(run not in self._replays for run in self._planned())

    @property
    def step_work(self) -> float:
        """0 until a step has been replayed."""
        return max((each.work for each in self._replays.values()), default=0)

    @keeping_settings
    def advance(self, work: float = math.inf) -> None:
        """Replays steps until that much `work` is done."""
        with self._store.lock, np.errstate(all="ignore"):
            while work > 0 and self.pending:
                run = next(each for each in self._planned() if each not in self._replays)
                replay = self._replays[run] = self._replay(run)
                work -= replay.work

    def ranges(self, tensor: str) -> Iterator[tuple[int, np.ndarray]]:
        """Steps, each with the tensor's statistics."""
        for run, replay in self._done():
            if tensor in replay.ranges:
                yield run.step, replay.ranges[tensor]

    def loop(self) -> Loop:
        """What has been measured so far."""
        done = self._done()
        readings = {run.step: each.reading for run, each in done if each.reading is not None}
        known = [part.layer for part in keras_parts(self._series.runs[-1].graph)]
        layers = {each.name: each for each in known if self._trains}
        for reading in readings.values():
            layers |= {each.name: each for each in reading.layers}
        numbers = {name: number for number, name in enumerate(layers)}
        rows = np.tile(NOTHING, (len(layers), len(readings), len(QUANTITIES), 1))
        for column, reading in enumerate(readings.values()):
            rows[[numbers[each.name] for each in reading.layers], column] = reading.rows
        steps = [run.step for run in self._lead_up]
        lead_up = range(steps[0], steps[-1] + 1) if steps else range(0)
        doubts = (f"Step {run.step}: {each.doubt}" for run, each in done if each.doubt)
        found = list(layers.values())
        return Loop(self._series, found, list(readings), rows, lead_up, next(doubts, None))

    def _done(self) -> list[tuple[StoredRun, _Replay]]:
        runs = sorted(self._planned(), key=lambda run: run.step)
        return [(run, self._replays[run]) for run in runs if run in self._replays]

    def _planned(self) -> Sequence[StoredRun]:
        """The first is the step that the debugger opens on. It tells what a replay costs."""
        with self._store.lock:
            self._catch_up()
            if self._plan is None:
                probe = (self._lead_up or self._runs)[-1:]
                if not probe or probe[0] not in self._replays:
                    return probe
                runs = sampling.chosen(self._runs, self._lead_up, self._replays[probe[0]].work)
                self._replays = {run: self._replays[run] for run in runs if run in self._replays}
                self._plan = runs
            return self._plan

    def _catch_up(self) -> None:
        store, own = self._store, self._series.runs
        store.finalize()
        if self._basis != (basis := (len(store.runs), store.memory.dropped_runs)):
            runs = (run for run in store.runs_with_values() if run.series.runs is own)
            self._plan = None
            self._runs = [run for run in runs if run.has_every_tensor and not run.was_interrupted]
            self._lead_up = sampling.lead_up_in(self._runs, fault_of(store, self._series))
            self._basis = basis

    def _replay(self, run: StoredRun) -> _Replay:
        try:
            trace = run.trace()
        except NotKeptError as error:
            return _Replay(sampling.BUDGET, None, {}, str(error))
        is_step = self._trains and run.phase in (None, TRAINING)
        reading = reading_of(Sample(run, trace)) if is_step else None
        ranges = ranges_in(trace) if run.is_recomputed else {}
        return _Replay(sampling.work_of(trace), reading, ranges, trace.doubt and f"{trace.doubt}.")


class Surveys:
    """Those of a recording. A file may come with `saved` loops, whose steps it need not have."""

    def __init__(self, store: RunStore) -> None:
        self.saved: Sequence[Loop] | None = None
        self._store = store
        self._surveys: dict[Runs, Survey] = {}

    def of(self, series: Series) -> Survey:
        if series.runs not in self._surveys:
            self._surveys[series.runs] = Survey(self._store, series)
        return self._surveys[series.runs]

    def training(self) -> list[Series]:
        """One for each training loop: any with a fault, and then the longest and the latest."""
        if self.saved is not None:
            return [loop.series for loop in self.saved]
        store = self._store
        with store.lock:
            store.finalize()
            loops = {each.runs: each for each in store.series.values() if each.runs}.values()
            ranked = sorted(
                filter(trains, reversed(loops)),
                key=lambda each: (fault_of(store, each) is None, -len(each.runs)),
            )
        return ranked[:_MOST_LOOPS]

    def loop(self, series: Series, work: float = math.inf) -> tuple[Loop, int]:
        """After that much more `work`, with the count of steps that are still to be measured."""
        for loop in self.saved or ():
            if loop.series.runs is series.runs:
                return loop, 0
        survey = self.of(series)
        survey.advance(work)
        return survey.loop(), survey.pending

    def loops(self) -> list[Loop]:
        return [self.loop(series)[0] for series in self.training()]


def trains(series: Series) -> bool:
    run = series.runs[-1]
    if run.phase is not None or not run.has_every_tensor:
        return run.phase == TRAINING
    ops = run.graph.get_operations()  # first, since that finds which of them are gradients
    return has_gradients(needed_by(series) if series.function is None else ops)


def fault_of(store: RunStore, series: Series) -> StoredRun | None:
    """The first in a loop's program, or in a validation right after one of its steps."""
    start, end = series.runs[0].index, series.runs[-1].index
    for run in (each.run for each in store.screened().suspects if not each.feeds):
        is_between = start < run.index and run.index - run.step - 1 <= end
        if run.series.program is series.program or (run.phase == VALIDATION and is_between):
            return run
    return None
