"""The last state before a fault from which training can go on.

That is seldom the last finite one: training that diverges has useless weights long before they
overflow. The loss shows when that began. Where there is none, or it is bounded, the weights do.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Sequence

import numpy as np

from nbtfdbg.diagnosis.findings import LOUD_KINDS, Finding
from nbtfdbg.diagnosis.training.graph_model import loss_of
from nbtfdbg.kernels.statistics import MAX, MEAN, MIN, statistics_row
from nbtfdbg.ops.state.variables import DECLARATION_TYPES
from nbtfdbg.replay.states import variables_in
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.jobs import TRAINING
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.screening import NONFINITE
from nbtfdbg.runs.spans import ReplayedRun

_STEPS_BACK = 2000
# A loss has blown up if it is so many times the largest in the first half of the steps, or so many
# times the very first. Noise from batch to batch comes nowhere near either.
_OVER_FIRST_HALF, _OVER_FIRST = 20, 1e6
# Weights have blown up if they grew so much in the second half of the steps, and were already
# doing so if they grew the lesser amount. Healthy training at most doubles them in that time.
_EXPLODED, _EXPLODING = 100, 4
_CALM = 2


def first_fault(findings: Sequence[Finding]) -> Finding | None:
    """An error that the program caught spoils no weights, so a NaN after it comes first."""
    spoilers = (each for each in findings if each.kind in LOUD_KINDS and each.run.error is None)
    return next(spoilers, findings[0] if findings else None)


def last_sound_run(findings: Sequence[Finding], recent: Sequence[StoredRun]) -> ReplayedRun:
    """The run that began with that state, or else the latest before it that has its values."""
    fault = first_fault(findings)
    assert fault is not None
    last = _last_training_step(fault.run, recent)
    loop = last.series.runs
    lead_up = loop[max(last.step - _STEPS_BACK, 0) : last.step + 1]
    older = (run for run in loop.overview(_STEPS_BACK) if run.index < lead_up[0].index)
    runs = list(dict.fromkeys([*older, *lead_up, fault.run]))
    if spoiled := _spoiled_variable(findings, fault.run):
        runs.pop()
        if not runs:
            raise NotKeptError(f"No recorded state is sound: {spoiled.message}")
    limit = _before_loss_blew_up(lead_up) or runs[-1]
    earlier = (run for run in runs if run.index <= limit.index)
    kept = [run for run in earlier if isinstance(run, ReplayedRun) and run.has_values]
    if not kept:
        raise NotKeptError(
            f"The last sound state is that of run {limit.index} (step {limit.step}), and the "
            "recording has the values of neither that step nor an earlier one."
        )
    return _before_weights_blew_up(kept)


def has_training_to_undo(findings: Sequence[Finding], recent: Sequence[StoredRun]) -> bool:
    """Whether a NaN or Inf came in or after training that began sound. It costs no replay."""
    if (fault := first_fault(findings)) is None or fault.kind != "nonfinite":
        return False
    last = _last_training_step(fault.run, recent)
    began_spoiled = last is fault.run and not last.step and _spoiled_variable(findings, last)
    return last.phase in (None, TRAINING) and not began_spoiled


def _spoiled_variable(findings: Sequence[Finding], run: StoredRun) -> Finding | None:
    """The finding that a run began with NaN or Inf in a variable."""
    loud = (each for each in findings if each.run is run and each.kind in LOUD_KINDS)
    return next((x for x in loud if x.op_type in DECLARATION_TYPES and x.kind != "error"), None)


def _last_training_step(run: StoredRun, recent: Sequence[StoredRun]) -> StoredRun:
    if run.phase in (None, TRAINING):
        return run
    return next((x for x in reversed(recent) if x.index < run.index and x.phase == TRAINING), run)


def _before_loss_blew_up(steps: Sequence[StoredRun]) -> StoredRun | None:
    if (loss := loss_of(steps[-1].series)) is None:
        return None
    rows = [(run, row) for run in steps for _, row in run.rows_of(loss) if not row[NONFINITE].any()]
    sizes = np.abs([row[MEAN] for _, row in rows])
    peaks = np.maximum.accumulate(sizes)

    def has_blown_up(at: int) -> bool:
        bound = min(_OVER_FIRST_HALF * peaks[(at - 1) // 2], _OVER_FIRST * max(sizes[0], 1))
        return bool(sizes[at] > bound > 0)

    at = len(sizes) - 1
    if at < 1 or not has_blown_up(at):
        return None
    while at and (has_blown_up(at) or sizes[at] > _CALM * np.median(sizes[:at])):
        at -= 1
    # Keras gives the mean over the epoch so far, which rises long before it doubles.
    while at and sizes[at] > sizes[at - 1]:
        at -= 1
    return rows[at][0]


def _before_weights_blew_up(runs: Sequence[ReplayedRun]) -> ReplayedRun:
    size = functools.cache(lambda at: _largest_weight(runs[at]))
    at, growth = len(runs) - 1, _EXPLODED
    while at and size(at) > growth * (usual := max(size(half := at // 2), 1)):
        at = bisect.bisect(range(at), _CALM * usual, half, key=size) - 1
        growth = _EXPLODING
    return runs[at]


def _largest_weight(run: ReplayedRun) -> float:
    """Counters, a loss scale and the totals of metrics grow in healthy training too."""
    model, values = run.series.graph.model, run.starting_state().variables
    weights = {op for layer in model.layers for op in layer.weights} if model else ()
    ops = weights or variables_in(run)
    arrays = [x for op in ops if isinstance(x := values.get(run.identity(op)), np.ndarray)]
    floats = [x for x in arrays if x.dtype.kind not in "biuOSU"]
    rows = map(statistics_row, [x for x in floats if x.ndim] or floats)
    return float(np.fmax.reduce([0, *(x for row in rows for x in (-row[MIN], row[MAX]))]))
