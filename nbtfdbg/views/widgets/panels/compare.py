"""The selected step beside another: where they part, and by how much in each tensor."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from nbtfdbg.experiments.comparing import Comparison, counterpart, label, layer_label
from nbtfdbg.experiments.measures import Key, signed_differences
from nbtfdbg.graph.faults import format_number
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.views import experiments
from nbtfdbg.views.queries.planes import choose_axes, plane_of, pooled
from nbtfdbg.views.stills import Still
from nbtfdbg.views.widgets.protocol import Panel
from nbtfdbg.views.widgets.subject import Selection, Subject

_MOST_ROWS = 5000
_MOST_LISTED = 12
_MOST_CELLS = 160  # along each side of the heatmap


def choices(subject: Subject, selection: Selection) -> dict[str, Any]:
    """The steps to compare with. Those that have values are listed if they are few of many."""
    runs = _partner(subject, subject.run_of(selection)).series.runs
    kept = (run.step for run in runs if run.has_values)
    few = list(itertools.islice(kept, _MOST_LISTED + 1))
    is_listed = len(few) <= _MOST_LISTED and len(few) < len(runs)
    return {"steps": len(runs), "kept": few if is_listed else [], "isOther": bool(subject.other)}


def overview(subject: Subject, selection: Selection, step: int | None = None) -> dict[str, Any]:
    """`step` is the other one's. Without it, that is the other recording's, or the last step
    before this one that has values."""
    comparison = _comparison(subject, selection, step)
    differing = [each for each in comparison.tensors if each.differs]
    report = comparison.summary()
    rows = [
        {"label": label(each), **each._asdict()}
        for each in (differing or comparison.tensors)[:_MOST_ROWS]
    ]
    caveats = list(report.caveats)
    if len(rows) == _MOST_ROWS:
        caveats.append(f"The first {_MOST_ROWS:,} are listed.")
    return {
        "step": comparison.b.step,
        "summary": report.headline,
        "caveats": caveats,
        "first": comparison.first and comparison.first._asdict(),
        "rows": rows,
        "layers": [
            {
                "label": layer_label(layer),
                "cells": [each and {"label": label(each), **each._asdict()} for each in layer[2:]],
            }
            for layer in comparison.layers
        ],
    }


def heatmap(
    subject: Subject, selection: Selection, step: int | None = None, is_update: bool = False
) -> dict[str, Any]:
    """The selected tensor less its namesake. A cell has the most extreme of its elements."""
    comparison = _comparison(subject, selection, step)
    found = [each for each in comparison.tensors if each.tensor == selection.tensor]
    if not found:
        raise LookupError("Click a tensor in the list to see where it differs.")
    chosen = max(
        found, key=lambda e: (e.iteration == selection.iteration, e.is_update == is_update)
    )
    key = Key(chosen.tensor, chosen.iteration, chosen.is_update)
    a, b = comparison.arrays(key)
    if a.shape != b.shape or not a.size:
        raise ValueError(f"{chosen.tensor} has shapes {list(a.shape)} and {list(b.shape)}.")
    worst = chosen.position if chosen.absolute else None
    roles = ["slider"] * (a.ndim - 2) + ["rows", "columns"] if a.ndim > 1 else None
    axes = choose_axes(a.shape, "", roles, worst)
    cells = plane_of(signed_differences(a, b), axes).cells[..., 0]
    cells = pooled(cells, [math.ceil(size / _MOST_CELLS) for size in cells.shape])
    return {
        "label": label(chosen),
        "slice": [str(axis.start) if axis.role == "slider" else ":" for axis in axes],
        "rows": len(cells),
        "cells": cells,
        "limit": np.abs(cells[np.isfinite(cells)]).max(initial=0),
        "worst": None
        if worst is None
        else {"index": worst, "values": [_shown(x[worst]) for x in (a, b)]},
    }


def still(subject: Subject, selection: Selection) -> Still:
    summary = _comparison(subject, selection, None).summary()
    return Still(experiments.as_text(summary), experiments.as_html(summary))


def _shown(element: Any) -> str:
    is_bad = isinstance(element, np.floating) and not np.isfinite(element)
    return format_number(element) if is_bad else f"{element!s:.40}"


def _comparison(subject: Subject, selection: Selection, step: int | None) -> Comparison:
    run = subject.run_of(selection)
    other = _other(subject, run, step)
    return subject.memo("comparison", (run, other), lambda: Comparison(run, other, None))


def _partner(subject: Subject, run: StoredRun) -> StoredRun:
    assert subject.recording is not None
    other = subject.other
    return run if other is None else counterpart(subject.recording.store, other.store, run)


def _other(subject: Subject, run: StoredRun, step: int | None) -> StoredRun:
    partner = _partner(subject, run)
    runs = partner.series.runs
    if step is None and subject.other is None:
        if len(runs) < 2:
            raise LookupError("There is nothing to compare with: this ran only once.")
        nearest_first = itertools.chain(range(run.step)[::-1], range(run.step + 1, len(runs)))
        kept = next((runs[each] for each in nearest_first if runs[each].has_values), None)
        if kept is None:
            raise LookupError("There is nothing to compare with: no other step has its values.")
        return kept
    if step is not None and not 0 <= step < len(runs):
        raise LookupError(f"There is no step {step}: they are 0 to {len(runs) - 1}.")
    return partner if step is None else runs[step]


PANEL = Panel(
    "compare", "Compare", [choices, overview, heatmap], still, ["choices", "overview", "heatmap"]
)
