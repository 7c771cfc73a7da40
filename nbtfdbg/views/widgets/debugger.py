"""The debugger widget: every panel, on one selection."""

from __future__ import annotations

from typing import Any

import traitlets

from nbtfdbg.api.recording import Recording
from nbtfdbg.diagnosis.layers.survey import trains
from nbtfdbg.runs.handles import held
from nbtfdbg.views.evidence import evidence_html
from nbtfdbg.views.queries.places import first_place
from nbtfdbg.views.stills import Still
from nbtfdbg.views.widgets.explorer import WithGraph
from nbtfdbg.views.widgets.panels import (
    card,
    compare,
    graph,
    layers,
    source,
    steps,
    tensors,
    trace,
    value,
)
from nbtfdbg.views.widgets.protocol import Panel
from nbtfdbg.views.widgets.subject import Selection, Subject, opened


def _still(subject: Subject, selection: Selection) -> Still:
    assert subject.recording is not None
    text, html = card.still(subject, selection)
    return Still(text, html + evidence_html(subject.recording))


# In the order of the tabs.
TABS = [value.PANEL, graph.PANEL, trace.PANEL, source.PANEL, compare.PANEL, layers.PANEL]
_AROUND = [Panel("debugger", "Debugger", [], _still), card.PANEL, steps.PANEL, tensors.PANEL]


class Debugger(WithGraph):
    """The verdict, the steps, the tensors and the tabs, as `%%tfrun` shows them.

    It opens on the first finding, or at `place`, which takes the arguments of `select`. A Keras
    model that trained without a finding opens on its layers.
    """

    _tab = traitlets.Unicode().tag(sync=True)

    def __init__(self, recording: Recording | Subject, **place: Any) -> None:
        subject, selection = opened(recording, place)
        tab = value.PANEL if place else _first_tab(subject)
        shown = [*_AROUND, value.PANEL, *([] if tab is value.PANEL else [tab])]
        super().__init__(subject, selection, [*_AROUND, *TABS], shown, _tab=tab.name)


def _first_tab(subject: Subject) -> Panel:
    if subject.traced is not None:
        return trace.PANEL
    if subject.recording is None or subject.recording.findings:
        return value.PANEL
    for series in subject.all_series:
        model = series.runs[-1].graph.model if len(series.runs) > 1 else None
        if model and model.layers and trains(series):
            return layers.PANEL
    return value.PANEL


def catch_up(debugger: Debugger) -> None:
    """Shows the full verdict in place of a preliminary one, and goes to its first finding."""
    responder = held(debugger)
    subject = responder.subject
    assert subject.recording is not None
    selection = subject.checked(subject.selecting(first_place(subject.recording)))
    with debugger.hold_sync():
        debugger.set_trait("_first", responder.first_screen(selection))
        debugger.selection = selection
        debugger.set_trait("_tab", _first_tab(subject).name)


def revise(debugger: Debugger) -> None:
    """Shows what has been found since, and stays where the user is."""
    debugger.set_trait("_first", held(debugger).first_screen(debugger.selection))
