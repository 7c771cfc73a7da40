"""What a recording shows while it grows: the steps and the loss so far, and the first fault."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.analysis import Analysis, scalar_in
from nbtfdbg.diagnosis.findings import whereabouts
from nbtfdbg.diagnosis.report import Effort
from nbtfdbg.diagnosis.soundness import first_fault
from nbtfdbg.diagnosis.training.graph_model import loss_of
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.wording import counted
from nbtfdbg.runs.jobs import TRAINING
from nbtfdbg.runs.lookouts import BadResults
from nbtfdbg.runs.run import Series
from nbtfdbg.runs.sequence import Runs
from nbtfdbg.views.card import printable, short_name

_RUNS_BACK = 256  # among which the loop that is running is looked for
_MOST_POINTS = 96
_STEPS_TRIED = 64  # for each point: with `steps_per_execution`, few steps have their loss
_LONGEST_FAULT = 300
_WIDTH, _HEIGHT = 140, 20


class Reading(NamedTuple):
    """`losses` are evenly spaced, and `fault` is empty while there is none."""

    text: str
    losses: list[float]
    fault: str


def bundle_of(text: str, losses: Sequence[float] = (), fault: str = "") -> dict[str, str]:
    """A small, quiet line for a notebook, and below it the fault."""
    line = f'<span style="opacity:0.72">{escape(text)}</span>{_sparkline(losses)}'
    edge = "border-left:3px solid #cf222e;padding-left:8px;margin-top:4px"
    below = fault and f'<div style="{edge}">{escape(fault)}</div>'
    html = (
        '<div class="nbtfdbg-live tex2jax_ignore mathjax_ignore" '
        f'style="font-size:12px;line-height:{_HEIGHT}px;max-width:960px">{line}{below}</div>'
    )
    return {"text/plain": f"{text}\n{fault}".strip(), "text/html": html}


class Live:
    """Reads between two steps. It goes by what was checked anyway, so steps cost no more."""

    def __init__(self, recording: Analysis) -> None:
        self._recording = recording
        self._store = recording.store
        self._bad_results = BadResults()
        self._suspects = 0
        self._fault = ""
        self._loops: list[Series] = []
        self._losses: dict[Series, Tensor | None] = {}
        self._points: dict[Runs, dict[int, float]] = {}

    def fault(self, results: Mapping[Tensor, np.ndarray]) -> str:
        if self._fault:
            return self._fault
        is_new = self._bad_results.are_new(results)
        if is_new or len(self._store.screened().suspects) > self._suspects:
            recording = self._recording
            found = first_fault(recording.with_effort(Effort.LOUD, lambda: recording.findings))
            self._suspects = len(self._store.screened().suspects)
            if found is not None:
                message = printable(found.message, _LONGEST_FAULT)
                when = printable(f"step {found.step}{whereabouts(found)}")
                self._fault = f"FAILED at {when}: {message}"
        return self._fault

    def reading(self, results: Mapping[Tensor, np.ndarray], seconds: float) -> Reading:
        self._follow_loops()
        steps = len(self._loops[0].runs) if self._loops else 0
        text, losses = f"Recorded {counted(steps, 'step')} in {seconds:.0f} s", list[float]()
        for series in self._loops:
            if (loss := self._loss_of(series)) is not None:
                losses = self._course(series.runs, loss)
                newest = range(len(series.runs) - 1, -1, -1)[:_STEPS_TRIED]
                if loss in results:
                    losses.append(float(results[loss].ravel()[0]))
                elif (value := _first(series.runs, newest, loss)) is not None:
                    losses.append(value)
                if losses:
                    text += f"; {short_name(loss.op.name)} is {format_number(losses[-1])}"
                break
        return Reading(text, losses, self.fault(results))

    def _follow_loops(self) -> None:
        """The longest come first. Validation is only a pause in training."""
        recent = self._store.runs.recent[-_RUNS_BACK:]
        training = [run for run in recent if run.phase in (None, TRAINING)]
        if training or not self._loops:
            if training and training[-1].job:
                training = training[-1:]  # and not the `fit` before this one
            newest = {run.series.runs: run.series for run in training or recent}
            self._loops = sorted(newest.values(), key=lambda series: -len(series.runs))

    def _loss_of(self, series: Series) -> Tensor | None:
        if series not in self._losses:
            self._store.finalize()  # once, since a loss is known by its statistics
            self._losses[series] = loss_of(series)
        return self._losses[series]

    def _course(self, runs: Runs, loss: Tensor) -> list[float]:
        """The stride doubles as the loop grows, so most points are known from the last reading."""
        stride, known = 1 << (len(runs) // _MOST_POINTS).bit_length(), self._points.get(runs, {})
        points = self._points[runs] = {}
        for step in range(0, len(runs) - 1, stride):
            near = range(step, min(step + stride, len(runs)))[:_STEPS_TRIED]
            if (value := known[step] if step in known else _first(runs, near, loss)) is not None:
                points[step] = value
        return list(points.values())


def _first(runs: Runs, steps: range, loss: Tensor) -> float | None:
    return next((scalar_in(row) for step in steps for _, row in runs[step].rows_of(loss)), None)


def _sparkline(losses: Sequence[float]) -> str:
    """Of the finite losses, on a logarithmic scale if they are all positive."""
    values = np.array(losses, np.float64)
    places = np.flatnonzero(np.isfinite(values))
    if len(places) < 2:
        return ""
    values = np.log(values[places]) if (values[places] > 0).all() else values[places] / 2
    heights = (values - values.min()) / (np.ptp(values) or 1)
    xs, ys = places / (len(losses) - 1) * _WIDTH, 2 + (1 - heights) * (_HEIGHT - 4)
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys))
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="The loss so far" '
        f'style="width:{_WIDTH}px;height:{_HEIGHT}px;margin:0 0 0 10px;vertical-align:top">'
        f'<polyline points="{points}" fill="none" stroke="#3b82d6" stroke-width="1.5"/></svg>'
    )
