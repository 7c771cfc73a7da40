"""Each layer's output, gradient, weights and update over the run, as the model was written."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.diagnosis.layers.history import Loop, levels
from nbtfdbg.diagnosis.layers.measuring import value_behind
from nbtfdbg.diagnosis.layers.outliers import outliers
from nbtfdbg.diagnosis.layers.sampling import PORTION
from nbtfdbg.diagnosis.training.sample import Sample
from nbtfdbg.graph.faults import format_number
from nbtfdbg.views.card import short_name
from nbtfdbg.views.queries.layers import Node, account_of, outline
from nbtfdbg.views.queries.listing import name_of
from nbtfdbg.views.stills import Still, tabulated
from nbtfdbg.views.widgets.protocol import Panel
from nbtfdbg.views.widgets.subject import Selection, Subject

_NO_LOOP = "No step of this recording trains a model."
_OF_A_DUMP = "A dump lacks the updates by which layers are measured. Run the program under %%tfrun."
_NO_LAYERS = "This graph has no Keras layers, and no name scopes in its forward pass."


def table(subject: Subject, selection: Selection, measure: bool = False) -> dict[str, Any]:
    """What is known so far, after a portion more if asked to `measure`. The browser asks again
    while steps are `pending`. `levels` is [rows, steps, 4], and the first row is the whole."""
    loop, pending = _loop(subject, selection, PORTION if measure else 0)
    if loop is None or not (loop.layers or pending):
        return {"absent": _why_absent(subject, selection, loop)}
    nodes = _nodes(loop)
    places = {node.members[0]: n for n, (_, node) in enumerate(nodes) if len(node.members) == 1}
    marks = [
        {
            **each._asdict(),
            "row": places[each.layer],
            "name": loop.layers[each.layer].name,
            "text": account_of(each, loop),
        }
        for each in (outliers(loop) if loop.steps and not pending else ())
    ]
    return {
        "series": subject.at(loop.series.runs[0]).series,
        "count": len(loop.series.runs),
        "steps": list(loop.steps),
        "leadUp": loop.lead_up[0] if loop.lead_up else None,
        "pending": pending,
        "doubt": loop.doubt,
        "rows": [
            {"label": node.label, "kind": node.kind, "depth": depth, "isOpen": node.is_open}
            for depth, node in nodes
        ],
        "levels": np.array([levels(node.rows(loop)) for _, node in nodes if node.members]),
        "marks": marks,
    }


def place(subject: Subject, selection: Selection, row: int, quantity: int, step: int) -> Selection:
    """The tensor behind a point of a plot."""
    loop, _ = _loop(subject, selection, 0)
    if loop is None:
        raise LookupError(_NO_LOOP)
    node, run = _nodes(loop)[row][1], loop.series.runs[step]
    names = {loop.layers[member].name for member in node.members}
    value = value_behind(sample := Sample(run, run.trace()), names, quantity)
    if value is None:
        raise LookupError(f"{node.label} has no such tensor in step {sample.run.step}.")
    iteration = value.event.iteration if value.event else ()
    return subject.at(run, tensor=name_of(value), iteration=iteration or None)


def still(subject: Subject, selection: Selection) -> Still:
    """The outermost layers, on the last of the steps that are measured by now."""
    loop, _ = _loop(subject, selection, PORTION)
    if loop is None or not (loop.layers and loop.steps):
        return Still(_why_absent(subject, selection, loop))
    rows = [["layer", "output", "gradient", "weights", "update ÷ weights", "NaN or Inf from"]]
    for node in outline(loop).children:
        found = levels(node.rows(loop))
        bad = [f"step {step}" for step, each in zip(loop.steps, found) if np.isinf(each).any()]
        last = (format_number(level) if np.isfinite(level) else "-" for level in found[-1])
        rows.append([short_name(node.label), *last, next(iter(bad), "")])
    return tabulated(f"Root mean square at step {loop.steps[-1]}", rows)


def _why_absent(subject: Subject, selection: Selection, loop: Loop | None) -> str:
    if loop is not None:
        return loop.doubt or _NO_LAYERS
    return _NO_LOOP if subject.run_of(selection).has_every_tensor else _OF_A_DUMP


def _loop(subject: Subject, selection: Selection, work: float) -> tuple[Loop | None, int]:
    """The selected one if that trains, or else the main one."""
    assert subject.recording is not None
    surveys, runs = subject.recording.surveys, subject.series_of(selection).runs
    for series in sorted(surveys.training(), key=lambda each: each.runs is not runs):
        return surveys.loop(series, work)
    return None, 0


def _nodes(loop: Loop) -> list[tuple[int, Node]]:
    return list(outline(loop).walk())


PANEL = Panel("layers", "Layers", [table, place], still, first=["table"])
