"""What stands behind a `Recording`: a store of runs, and the verdict on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.diagnosis.layers.survey import Surveys
from nbtfdbg.diagnosis.report import Effort, Report, Reporter
from nbtfdbg.diagnosis.training.graph_model import loss_of
from nbtfdbg.graph.interrupts import keeping_settings
from nbtfdbg.kernels.statistics import MEAN, NAN, NEG_INF, POS_INF
from nbtfdbg.runs.run import Series, StoredRun
from nbtfdbg.runs.store import RunStore

Result = TypeVar("Result")
_MOST_ARCHIVED_POINTS = 50_000


class Curve(NamedTuple):
    """A fetched scalar over the steps of a series, NaN and Inf included."""

    tensor: str
    steps: np.ndarray
    values: np.ndarray


class Analysis:
    """The views and the storage read this. `widget` is the debugger that was last displayed."""

    def __init__(self, store: RunStore, reporter: Reporter) -> None:
        self.store = store
        self.surveys = Surveys(store)
        self._reporter = reporter
        self._effort = Effort.TRIALS
        self.widget: Any = None

    @property
    def runs(self) -> Sequence[StoredRun]:
        """One for each call, in order."""
        self.store.catch_up()
        return self.store.runs

    @property
    def findings(self) -> list[Finding]:
        """What to act on, most important first. Empty for a healthy program."""
        return list(self.report().findings)

    @property
    def risks(self) -> list[Finding]:
        """They need no check for silent faults."""
        return list(self.with_effort(Effort.LOUD, self.with_risks).risks)

    @keeping_settings
    def report(self) -> Report:
        with self.store.lock:
            return self._reporter.report(self._effort)

    @keeping_settings
    def with_risks(self) -> Report:
        """The report, with the risks, which no other use of a recording waits for."""
        with self.store.lock:
            self._reporter.seek_risks()
            return self.report()

    def with_effort(self, effort: Effort, function: Callable[[], Result]) -> Result:
        """Within `function`, the verdict goes no further. Other threads wait."""
        with self.store.lock:
            earlier = self._effort
            try:
                self._effort = min(effort, earlier)
                return function()
            finally:
                self._effort = earlier

    def marked_steps(self, series: Series) -> list[int]:
        return [each.step for each in self.findings if each.run.series.runs is series.runs]

    def loss_curve(self, run: StoredRun | None = None) -> Curve | None:
        """The likeliest loss of the series of `run`, or else of the longest series with one."""
        longest_first = sorted(self.store.series.values(), key=lambda series: -len(series.runs))
        for series in longest_first if run is None else [run.series, *longest_first]:
            if (loss := loss_of(series)) is not None:
                runs = series.runs.overview(_MOST_ARCHIVED_POINTS)
                rows = {each.step: row for each in runs for _, row in each.rows_of(loss)}
                values = np.array([scalar_in(row) for row in rows.values()])
                return Curve(loss.name, np.array(list(rows)), values)
        return None


def scalar_in(row: np.ndarray) -> float:
    return (
        np.nan if row[NAN] else np.inf if row[POS_INF] else -np.inf if row[NEG_INF] else row[MEAN]
    )
