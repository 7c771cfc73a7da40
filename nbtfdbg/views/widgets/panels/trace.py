"""The heatmap of ops by steps, and the timeline of one step's ops."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.runs.run import Series
from nbtfdbg.views import evidence
from nbtfdbg.views.queries.listing import selectable
from nbtfdbg.views.queries.timelines import JUMP, METRICS, Grid, grid_of
from nbtfdbg.views.stills import Still
from nbtfdbg.views.widgets.protocol import Panel
from nbtfdbg.views.widgets.subject import Selection, Subject


def heatmap(
    subject: Subject, selection: Selection, metric: str | None = None, near: bool = False
) -> dict[str, Any]:
    """`near` asks for consecutive steps around the selected one, rather than for all."""
    assert subject.recording is not None
    series, grid = subject.series_of(selection), subject.traced
    metric = metric or (grid.metric if grid else METRICS[0])
    if grid is None or near or grid.metric != metric or not _is_of(grid, series):
        marked = subject.recording.marked_steps(series)
        grid = grid_of(series.runs[:], metric, marked, selection.step if near else None)
    return {
        **grid._asdict(),
        "is_known": grid.is_known,
        "is_jump": grid.jumps() > 0,
        "jump": JUMP,
        "count": len(series.runs),
        "metrics": METRICS,
    }


def _is_of(grid: Grid, series: Series) -> bool:
    """The tracer does not say which fetches its steps had."""
    graph = series.runs[0].graph
    has_steps = 0 < len(series.runs) - grid.steps[-1] <= grid.span
    return has_steps and all(graph.has_op(name.partition(":")[0]) for name in grid.names)


def still(subject: Subject, selection: Selection) -> Still:
    assert subject.recording is not None
    return evidence.heatmap(subject.recording, subject.run_of(selection))


def timeline(subject: Subject, selection: Selection) -> dict[str, Any]:
    """Each call of an op in order. `ops` gives its place in `names` and `types`."""
    profile = subject.profile(selection)
    calls = [call for call in profile.calls if call.op.type != "Const"]
    numbers = {op: n for n, op in enumerate(dict.fromkeys(call.op for call in calls))}
    return {
        "names": [*map(selectable, numbers)],
        "types": [op.type for op in numbers],
        "ops": np.array([numbers[call.op] for call in calls], np.int32),
        "seconds": np.array([call.duration_ns / 1e9 for call in calls]),
        "bytes": np.array([call.nbytes for call in calls], float),
        "compileSeconds": profile.compile_seconds,
    }


PANEL = Panel("trace", "Trace", [heatmap, timeline], still, first=["heatmap", "timeline"])
