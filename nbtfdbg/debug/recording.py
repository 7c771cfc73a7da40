"""A `Recording`: the runs of a program, and the verdict on them."""

from __future__ import annotations

import contextlib
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.debug.diagnosis.ignoring import Ignored
from nbtfdbg.debug.diagnosis.verdict import Verdict
from nbtfdbg.debug.findings import Finding
from nbtfdbg.debug.memory import Memory
from nbtfdbg.debug.run import Run, Series
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.kernels.statistics import MEAN, NAN, NEG_INF, POS_INF, SIZE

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

    def __init__(self, memory: Memory, ignored: Ignored | None = None) -> None:
        self._memory = memory
        self._lock = threading.RLock()
        self._runs: list[Run] = []
        self._widget: Any = None
        self._series: dict[Any, Series] = {}
        self._verdict = Verdict(self._runs, ignored or Ignored())
        # An engine that checks its runs in batches leaves here what makes it catch up.
        self._settlers: list[Callable[[], None]] = []
        self._blind_spots: dict[str, None] = {}  # sentences on what ran unchecked
        self._script_error: BaseException | None = None  # what ended `nbtfdbg run`'s script

    @property
    def runs(self) -> Sequence[Run]:
        """One for each call, in order."""
        return self._runs

    @property
    def findings(self) -> list[Finding]:
        """What to act on, most important first. Empty for a healthy program."""
        return self._diagnosed().findings

    @property
    def notes(self) -> list[Finding]:
        """Harmless oddities, such as a -Inf mask, and suspicions that the run does not bear out."""
        return self._diagnosed().notes()

    @property
    def caveats(self) -> list[str]:
        """What could not be checked or kept, in sentences."""
        caveats, memory = [*self._blind_spots, *self._diagnosed().caveats], self._memory
        if memory.dropped_runs:
            caveats.append(
                f"To stay within {memory.budget / 2**20:,.4g} MiB, the values of "
                f"{memory.dropped_runs:,} early runs were dropped."
            )
        if memory.thinned_runs:
            caveats.append(
                f"The first {memory.thinned_runs:,} runs keep statistics of their fetches only."
            )
        if memory.cut_runs:
            caveats.append(
                f"Loops ran too long for the memory budget in {memory.cut_runs:,} of the runs. "
                "These have no values, and statistics of their first and last passes only."
            )
        return caveats

    @property
    def widget(self) -> Any:
        """The `widgets.Debugger` that was last displayed for this recording, or else a new one."""
        return notebook["widget"](self)

    def save(self, path: str | os.PathLike[str], *, whole_sources: bool = False) -> None:
        """Writes one file for `nbtfdbg.open`. An earlier file stays until the new one is whole.

        Of the program it holds only the statements that made ops, unless `whole_sources` is set.
        """
        from nbtfdbg.debug.saving.writing import save  # which builds on this module

        save(self, Path(path).expanduser(), whole_sources)

    def assert_healthy(self) -> None:
        """Raises `AssertionError` with the verdict if there is a finding, or nothing was checked.

        What ran unchecked beside the runs is told in a warning.
        """
        __tracebackhide__ = True  # pytest then points at the caller
        if self.findings or self._script_error:
            raise AssertionError(renderers["text/plain"](self))
        tables = (table for run in self._runs if run.error is None for table in run._tables)
        if not any(table.rows.size or table.layout.fixed for table in tables):
            reason = "Nothing was checked: no recorded run computed a tensor."
            raise AssertionError(" ".join([reason, *self.caveats]))
        for sentence in self._blind_spots:
            warnings.warn(sentence, RuntimeWarning, stacklevel=2)

    def __repr__(self) -> str:
        findings = len(self.findings)
        return (
            f"<Recording of {len(self._runs)} runs, with {findings} finding{'s'[: findings != 1]}>"
        )

    def _ipython_display_(self) -> None:
        notebook["show"](self)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {kind: render(self) for kind, render in renderers.items()}

    # The rest serves the debugger itself.

    def _diagnosed(self) -> Verdict:
        with self._lock:
            self._settle()
            self._verdict.update()
        return self._verdict

    @contextlib.contextmanager
    def _hurrying(self) -> Iterator[None]:
        """Within it, the verdict puts off the check for silent faults. Other threads wait."""
        with self._lock:
            self._verdict.is_hurried = True
            try:
                yield
            finally:
                self._verdict.is_hurried = False

    def _settle(self) -> None:
        with self._lock:
            for settle in self._settlers:
                settle()

    def _series_for(
        self,
        graph: Graph,
        fetches: tuple[Tensor, ...],
        targets: tuple[Operation, ...],
        callers: frozenset[Tensor | Operation] | None = None,
    ) -> Series:
        """What hooks add to the `callers` own fetches joins the series, and starts no new one."""
        key = graph, frozenset(fetches + targets) if callers is None else callers
        if key not in self._series:
            self._series[key] = Series(graph, fetches, targets)
        series = self._series[key]
        if callers is not None:
            series.fetches = tuple(dict.fromkeys(series.fetches + fetches))
        return series

    def _number(self, run: Run) -> None:
        run.index, run.step = len(self._runs), len(run._series.runs)
        self._runs.append(run)
        run._series.runs.append(run)

    def _add(self, run: Run) -> None:
        self._number(run)
        if run._is_settled:
            self._memory.add_statistics(run)
        if self._memory.is_exceeded:
            if run._is_settled:
                self._settle()
            self._verdict.screen()
            self._memory.shrink()

    def _marked_steps(self, series: Series) -> list[int]:
        return [each.step for each in self.findings if each.run._series.runs is series.runs]

    def _loss_curve(self, run: Run | None = None) -> Curve | None:
        """The likeliest loss of the series of `run`, or else of the longest series with one."""
        longest_first = sorted(self._series.values(), key=lambda series: -len(series.runs))
        for series in longest_first if run is None else [run._series, *longest_first]:
            if (loss := loss_of(series)) is not None:
                rows = {r.step: row for r in tuple(series.runs) for _, row in r._rows_of(loss)}
                values = np.array([_scalar(row) for row in rows.values()])
                return Curve(loss.name, np.array(list(rows)), values)
        return None


def loss_of(series: Series) -> Tensor | None:
    """The fetched scalar that is named like a loss, or else the first."""
    first = next((run for run in series.runs if run.error is None), None)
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
