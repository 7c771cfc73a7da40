"""The debugger widget: every panel, on one selection."""

from __future__ import annotations

from typing import Any

from nbtfdbg.api.recording import Recording
from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.runs.handles import held
from nbtfdbg.views.queries.places import first_place
from nbtfdbg.views.widgets.explorer import WithGraph
from nbtfdbg.views.widgets.panels import card, compare, graph, source, steps, tensors, trace, value
from nbtfdbg.views.widgets.protocol import Panel
from nbtfdbg.views.widgets.subject import opened

# In the order of the tabs.
TABS = [value.PANEL, graph.PANEL, trace.PANEL, source.PANEL, compare.PANEL]
_AROUND = [Panel("debugger", "Debugger", []), card.PANEL, steps.PANEL, tensors.PANEL]


class Debugger(WithGraph):
    """The verdict, the steps, the tensors and the tabs, as `%%tfrun` shows them.

    It opens on the first finding, or at `place`, which takes the arguments of `select`.
    """

    def __init__(self, recording: Recording | Analysis, **place: Any) -> None:
        super().__init__(*opened(recording, place), [*_AROUND, *TABS], [*_AROUND, TABS[0]])


def catch_up(debugger: Debugger) -> None:
    """Shows the full verdict in place of a preliminary one, and goes to its first finding."""
    responder = held(debugger)
    subject = responder.subject
    assert subject.recording is not None
    selection = subject.checked(subject.selecting(first_place(subject.recording)))
    with debugger.hold_sync():
        debugger.set_trait("_first", responder.first_screen(selection))
        debugger.selection = selection
