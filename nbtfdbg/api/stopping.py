"""`record(stop_on_fault=True)`: ends training at a NaN or Inf that the verdict calls a fault."""

from __future__ import annotations

import time

from nbtfdbg.api.handles import Finding, with_handle
from nbtfdbg.diagnosis import findings
from nbtfdbg.diagnosis.verdict import Verdict
from nbtfdbg.engines.keras.training import fit_around
from nbtfdbg.graph.interrupts import keeping_settings
from nbtfdbg.kernels.statistics import NAN
from nbtfdbg.runs.jobs import TRAINING
from nbtfdbg.runs.lookouts import BadResults, Results
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.sequence import Runs
from nbtfdbg.runs.store import RunStore

# TensorFlow's variables are checked this often, unless that takes more than a share of the time.
_INTERVAL = 0.5
_MOST_TIME = 0.2


class FaultError(RuntimeError):
    """Ends a loop under `record(stop_on_fault=True)`. `finding` tells what went wrong."""

    finding: Finding


def new_faults(verdict: Verdict, since: int) -> list[findings.Finding]:
    """Those from a run's index on. An error was raised to the caller, who chose to go on."""
    found = verdict.loud_findings()
    return [each for each in found if each.run.index >= since and each.run.error is None]


class Stopper:
    """A `Lookout`. A loop that was stopped is stopped again if it goes on with NaN, although the
    verdict tells of each cause only once."""

    def __init__(self, store: RunStore, verdict: Verdict) -> None:
        self._store = store
        self._verdict = verdict
        self._results = BadResults()
        self._due = time.monotonic() + _INTERVAL
        self._last_cost = 0.0
        self._judged = 0  # runs
        self._stopped: dict[Runs, findings.Finding] = {}

    def __call__(self, results: Results) -> FaultError | None:
        store, are_new = self._store, self._results.are_new(results())
        if not store.runs:
            return None
        if not (are_new or store.runs[-1].is_final or time.monotonic() >= self._due):
            return None
        self._check_variables()
        for run, finding in self._spoiled():
            if (fit := fit_around(run.job)) is None:
                return _error_for(finding)
            if fit.stop():
                store.note_stop(_error_for(finding), TRAINING)
        return None

    def _check_variables(self) -> None:
        started = time.monotonic()
        self._store.finalize()
        now = time.monotonic()
        # One check may be slow by chance, or because it took the steps again.
        cost, self._last_cost = min(now - started, self._last_cost), now - started
        self._due = now + max(_INTERVAL, cost / _MOST_TIME)

    @keeping_settings
    def _spoiled(self) -> list[tuple[StoredRun, findings.Finding]]:
        """The runs to stop for, each with the finding to tell."""
        since, stopped = self._judged, self._stopped
        found = [(fault.run, fault) for fault in new_faults(self._verdict, since)]
        self._judged = self._store.screened().count
        if stopped:
            first = next(iter(stopped.values()))
            found += (
                (run, stopped.get(run.series.runs, first))
                for run in self._store.runs[since : self._judged]
                if (run.series.runs in stopped or run.phase == TRAINING) and _has_nan(run)
            )
            found = [(run, fault) for run, fault in found if not _only_looks(run)]
        for run, fault in found:
            stopped.setdefault(run.series.runs, fault)
        return found


def _error_for(finding: findings.Finding) -> FaultError:
    error = FaultError(str(finding))
    error.finding = with_handle(finding)
    return error


def _only_looks(run: StoredRun) -> bool:
    """As `evaluate` and `predict` do, with which a user examines the model that was stopped."""
    return run.phase not in (None, TRAINING) and fit_around(run.job) is None


def _has_nan(run: StoredRun) -> bool:
    rows = (row for tensor in run.outcomes() for _, row in run.rows_of(tensor))
    return run.is_aftermath or any(row[NAN] for row in (*rows, *run.variable_rows().values()))
