"""The step timeline: the loss, the findings, and the selected tensor's range."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.diagnosis.training.graph_model import loss_of
from nbtfdbg.views.queries.places import telling_tensor
from nbtfdbg.views.queries.planes import reduced
from nbtfdbg.views.queries.timelines import Extent, extent_of
from nbtfdbg.views.widgets.protocol import Panel
from nbtfdbg.views.widgets.subject import Selection, Subject

_MOST_POINTS = 1000
_MOST_SERIES = 200
_NOT_MEASURED = "No range by step: on TensorFlow, only a step's inputs and results are measured."


def course(subject: Subject, selection: Selection) -> dict[str, Any]:
    """Each point stands for `stride` steps, and has their extremes."""
    assert subject.recording is not None
    series = subject.series_of(selection)
    runs, loss = series.runs[:], loss_of(series)
    stride = -(-len(runs) // _MOST_POINTS)

    def lane(name: str) -> dict[str, Any]:
        functions = np.fmin, np.fmax, np.logical_or
        extent = extent_of(runs, name)
        parts = (reduced(f, part, stride) for f, part in zip(functions, extent))
        is_empty = np.isnan(extent.low).all() and not extent.is_bad.any()
        note = _NOT_MEASURED if is_empty and runs[0].is_recomputed else None
        return {"name": name, "note": note, **Extent(*parts)._asdict()}

    tensor = selection.tensor or ""
    return {
        "count": len(runs),
        "stride": stride,
        "loss": None if loss is None else lane(loss.name),
        "tensor": lane(tensor) if ":" in tensor and (loss is None or tensor != loss.name) else None,
        "kept": reduced(np.logical_or, np.array([run.has_values for run in runs]), stride),
        "marks": subject.recording.marked_steps(series),
        "series": [
            {"number": number, "label": ", ".join(each.names)[:80], "count": len(each.runs)}
            for number, each in enumerate(subject.all_series)
            if each.runs and (number < _MOST_SERIES or each is series)
        ],
    }


def entry(subject: Subject, _: Selection, series: int) -> Selection:
    """Where to begin in another series."""
    run = subject.series_of(Selection(series=series)).runs[-1]
    return subject.at(run, tensor=telling_tensor(run))


PANEL = Panel("steps", "Steps", [course, entry], first=["course"])
