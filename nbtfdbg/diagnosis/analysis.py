"""A `Recording`: the runs of a program, and the verdict on them."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.diagnosis.report import Effort, Report, Reporter
from nbtfdbg.graph.interrupts import keeping_settings
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.kernels.statistics import MEAN, NAN, NEG_INF, POS_INF, SIZE
from nbtfdbg.runs.run import Run, Series
from nbtfdbg.runs.store import RunStore

Result = TypeVar("Result")
_MOST_ARCHIVED_POINTS = 50_000

# Slot for the views: "text/plain" and "text/html" renderings of a recording.
renderers: dict[str, Callable[[Recording], str]] = {}
# Slot for the notebook: "show" displays a recording, and "widget" gives its debugger.
notebook: dict[str, Callable[[Recording], Any]] = {}


class Curve(NamedTuple):
    """A fetched scalar over the steps of a series, NaN and Inf included."""

    tensor: str
    steps: np.ndarray
    values: np.ndarray


class Recording:
    """What `record()` gives. It can be used while it grows, and after its sessions are closed."""

    def __init__(self, store: RunStore, reporter: Reporter) -> None:
        self._store = store
        self._reporter = reporter
        self._effort = Effort.FULL
        self._widget: Any = None

    @property
    def runs(self) -> Sequence[Run]:
        """One for each call, in order."""
        self._store.catch_up()
        return self._store.runs

    @property
    def status(self) -> str:
        """The card's badge, such as "HEALTHY" or "FAILED"."""
        return self._report().status.value

    @property
    def findings(self) -> list[Finding]:
        """What to act on, most important first. Empty for a healthy program."""
        return list(self._report().findings)

    @property
    def notes(self) -> list[Finding]:
        """Harmless oddities, such as a -Inf mask, and suspicions that the run does not bear out."""
        return list(self._report().notes)

    @property
    def caveats(self) -> list[str]:
        """What could not be checked or kept, in sentences."""
        return self._report().caveats

    @property
    def widget(self) -> Any:
        """The `widgets.Debugger` that was last displayed for this recording, or else a new one."""
        return notebook["widget"](self)

    def save(self, path: str | os.PathLike[str], *, whole_sources: bool = False) -> None:
        """Writes one file for `nbtfdbg.open`. An earlier file stays until the new one is whole.

        Of the program it holds only the statements that made ops, unless `whole_sources` is set.
        """
        from nbtfdbg.storage.writing import save  # which builds on this module

        save(self, Path(path).expanduser(), whole_sources)

    def assert_healthy(self) -> None:
        """Raises `AssertionError` with the verdict if there is a finding, or nothing was checked.

        What went unchecked is told in a warning.
        """
        __tracebackhide__ = True  # pytest then points at the caller
        report = self._report()
        if report.findings or (report.stop and report.stop.program == "script"):
            raise AssertionError(str(self))
        if not report.has_checked_values:
            reason = "Nothing was checked: no recorded run computed a tensor."
            raise AssertionError(" ".join([reason, *report.caveats]))
        for sentence in report.unchecked:
            warnings.warn(sentence, RuntimeWarning, stacklevel=2)

    def __str__(self) -> str:
        return renderers["text/plain"](self)

    def __repr__(self) -> str:
        findings = len(self.findings)
        return (
            f"<Recording of {len(self.runs)} runs, with {findings} finding{'s'[: findings != 1]}>"
        )

    def _ipython_display_(self) -> None:
        notebook["show"](self)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {kind: render(self) for kind, render in renderers.items()}

    # The rest serves the debugger itself.

    @keeping_settings
    def _report(self) -> Report:
        with self._store.lock:
            return self._reporter.report(self._effort)

    def _with_effort(self, effort: Effort, function: Callable[[], Result]) -> Result:
        """Within `function`, the verdict goes no further. Other threads wait."""
        with self._store.lock:
            try:
                self._effort = effort
                return function()
            finally:
                self._effort = Effort.FULL

    def _marked_steps(self, series: Series) -> list[int]:
        return [each.step for each in self.findings if each.run._series.runs is series.runs]

    def _loss_curve(self, run: Run | None = None) -> Curve | None:
        """The likeliest loss of the series of `run`, or else of the longest series with one."""
        longest_first = sorted(self._store.series.values(), key=lambda series: -len(series.runs))
        for series in longest_first if run is None else [run._series, *longest_first]:
            if (loss := loss_of(series)) is not None:
                runs = series.runs.overview(_MOST_ARCHIVED_POINTS)
                rows = {each.step: row for each in runs for _, row in each._rows_of(loss)}
                values = np.array([_scalar(row) for row in rows.values()])
                return Curve(loss.name, np.array(list(rows)), values)
        return None


def loss_of(series: Series) -> Tensor | None:
    """The fetched scalar that is named like a loss, or else the first."""
    measured = (run for run in series.runs if any(any(run._rows_of(t)) for t in series.fetches))
    first = next((run for run in measured if run.error is None), None) if series.fetches else None
    scalars = [
        tensor
        for tensor in series.fetches
        if first and tensor.dtype.is_floating
        if any(row[SIZE] == 1 for _, row in first._rows_of(tensor))
    ]
    named = (t for t in scalars if any(word in t.name.lower() for word in ("loss", "cost")))
    return next(named, scalars[0] if scalars else None)


def _scalar(row: np.ndarray) -> float:
    return (
        np.nan if row[NAN] else np.inf if row[POS_INF] else -np.inf if row[NEG_INF] else row[MEAN]
    )
