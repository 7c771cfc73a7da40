"""The debugger widget: every panel, on one selection."""

from __future__ import annotations

from nbtfdbg.debug.recording import Recording
from nbtfdbg.views.widgets.base import PanelWidget
from nbtfdbg.views.widgets.protocol import Panel
from nbtfdbg.views.widgets.subject import Subject

# In the order of the tabs: Value, Graph, Trace, Source, Compare.
TABS: list[Panel] = []
_AROUND = [Panel("debugger", "Debugger", [])]


class Debugger(PanelWidget):
    """The verdict, the steps, the tensors and the tabs, as `%%tfrun` shows them."""

    def __init__(self, recording: Recording) -> None:
        subject = Subject(recording)
        selection = subject.at(recording.runs[-1])
        super().__init__(subject, selection, [*_AROUND, *TABS], [*_AROUND, *TABS[:1]])
