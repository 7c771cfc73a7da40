"""The heatmap of ops by steps, and the timeline of one step's ops."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.views.queries.listing import selectable
from nbtfdbg.views.queries.timelines import METRICS, grid_of
from nbtfdbg.views.widgets.protocol import Panel
from nbtfdbg.views.widgets.subject import Selection, Subject


def heatmap(
    subject: Subject, selection: Selection, metric: str = METRICS[0], near: bool = False
) -> dict[str, Any]:
    """`near` asks for consecutive steps around the selected one, rather than a spread of all."""
    assert subject.recording is not None
    series = subject.series_of(selection)
    marked = subject.recording.marked_steps(series)
    grid = grid_of(series.runs[:], metric, marked, selection.step if near else None)
    return {**grid._asdict(), "count": len(series.runs), "metrics": METRICS}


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


PANEL = Panel("trace", "Trace", [heatmap, timeline], first=["heatmap", "timeline"])
