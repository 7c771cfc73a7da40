"""The step timeline: the loss, the findings, and the selected tensor's range."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from nbtfdbg.diagnosis.layers.sampling import PORTION, QUICK
from nbtfdbg.diagnosis.training.graph_model import loss_of
from nbtfdbg.runs.run import Series
from nbtfdbg.views import plots
from nbtfdbg.views.card import loss_plot
from nbtfdbg.views.queries.places import telling_tensor
from nbtfdbg.views.queries.planes import reduced
from nbtfdbg.views.queries.timelines import Extent, extent_from, extent_of
from nbtfdbg.views.stills import Still, section
from nbtfdbg.views.widgets.protocol import Panel
from nbtfdbg.views.widgets.subject import Selection, Subject

_MOST_POINTS = 1000
_MOST_SERIES = 200
_NOT_COMPUTED = "None of the steps that can be replayed computed this tensor."


def course(subject: Subject, selection: Selection) -> dict[str, Any]:
    """Each point stands for `stride` steps, and has their extremes."""
    assert subject.recording is not None
    series = subject.series_of(selection)
    runs, loss = series.runs[:], loss_of(series)
    stride = _stride(len(runs))

    def lane(name: str) -> dict[str, Any]:
        extent = extent_of(runs, name)
        is_unmeasured = extent.is_empty and runs[0].is_recomputed and len(runs) > 1
        return samples(subject, selection, name, 0) if is_unmeasured else _lane(name, extent)

    tensor = selection.tensor or ""
    return {
        "count": len(runs),
        "stride": stride,
        "loss": None if loss is None else lane(loss.name),
        "tensor": lane(tensor) if ":" in tensor and (loss is None or tensor != loss.name) else None,
        "kept": reduced(np.logical_or, np.array([run.has_values for run in runs]), stride),
        "marks": subject.recording.marked_steps(series),
        "series": _menu(subject, series),
    }


def _menu(subject: Subject, selected: Series) -> list[dict[str, Any]]:
    """No two entries read the same."""
    listed = {
        number: each
        for number, each in enumerate(subject.all_series)
        if each.runs and (number < _MOST_SERIES or each is selected)
    }
    labels = {number: _label(each) for number, each in listed.items()}
    repeats = Counter(labels.values())
    for number, label in labels.items():
        if repeats[label] > 1:
            labels[number] = f"From run {listed[number].runs[0].index}: {label}"
    for number, call in subject.map_calls.items():
        listed[number] = call.series
        labels[number] = f"Input pipeline, finding {-number}: {_label(call.series)}"
    for count, (number, witness) in enumerate(subject.witnesses.items(), 1):
        listed[number] = witness.run.series
        labels[number] = f"Risk {count}, with step {witness.run.step} changed"
    return [{"number": n, "label": labels[n], "count": len(listed[n].runs)} for n in listed]


def _label(series: Series) -> str:
    return series.runs[0].phase or ", ".join(series.names)[:80]


def still(subject: Subject, selection: Selection) -> Still:
    assert subject.recording is not None
    run = subject.run_of(selection)
    if (plot := loss_plot(subject.recording, run)) is None:
        return Still(f"Step {run.step} of {len(run.series.runs):,}")
    image = plots.image_html(plots.png_of(plot._replace(mark=None)), plot.caption)
    return Still(plot.caption, section(plot.caption, image))


def samples(
    subject: Subject, selection: Selection, name: str, work: float = PORTION
) -> dict[str, Any]:
    """A tensor that was not measured as it ran, on the steps replayed so far and a few more.

    The browser asks for the `pending` ones unbidden only if that `isQuick`.
    """
    assert subject.recording is not None
    series = subject.series_of(selection)
    survey = subject.recording.surveys.of(series)
    survey.advance(work)
    extent, pending = extent_from(list(survey.ranges(name)), len(series.runs)), survey.pending
    sampled = {"pending": pending, "isQuick": survey.step_work <= QUICK}
    note = _NOT_COMPUTED if extent.is_empty and not pending else None
    return {**_lane(name, extent), "sampled": sampled, "note": note}


def _lane(name: str, extent: Extent) -> dict[str, Any]:
    functions, stride = (np.fmin, np.fmax, np.logical_or), _stride(len(extent.low))
    parts = (reduced(function, part, stride) for function, part in zip(functions, extent))
    return {"name": name, **Extent(*parts)._asdict()}


def _stride(count: int) -> int:
    return -(-count // _MOST_POINTS)


def entry(subject: Subject, _: Selection, series: int) -> Selection:
    """Where to begin in another series."""
    witness = subject.witnesses.get(series) if series < 0 else None
    run = witness.replayed if witness else subject.series_of(Selection(series=series)).runs[-1]
    return subject.at(run, tensor=telling_tensor(run))


PANEL = Panel("steps", "Steps", [course, samples, entry], still, first=["course"])
