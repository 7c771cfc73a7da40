"""Each panel as a widget of its own. `place` takes the arguments of `select`."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from nbtfdbg.api import handles
from nbtfdbg.api.recording import Recording
from nbtfdbg.runs.handles import held
from nbtfdbg.views.queries.planes import viewable
from nbtfdbg.views.widgets.base import PanelWidget
from nbtfdbg.views.widgets.panels import card, compare, layers, source, steps, tensors, trace, value
from nbtfdbg.views.widgets.protocol import Panel
from nbtfdbg.views.widgets.subject import Selection, Subject, opened


class _Single(PanelWidget):
    _panel: Panel

    def __init__(self, recording: Recording, **place: Any) -> None:
        super().__init__(*opened(recording, place), [self._panel])


class VerdictCard(_Single):
    """The findings. A click on a part of one selects it."""

    _panel = card.PANEL


class StepTimeline(_Single):
    """The loss and the selected tensor's range, by step."""

    _panel = steps.PANEL


class TensorList(_Single):
    """The tensors of one step, with their statistics."""

    _panel = tensors.PANEL


class TraceHeatmap(_Single):
    """Ops by steps, above the timeline of the selected step's ops."""

    _panel = trace.PANEL


class LayersView(_Single):
    """Each layer's output, gradient, weights and update over the run."""

    _panel = layers.PANEL


class SourceView(_Single):
    """The lines that made the selected op."""

    _panel = source.PANEL


class CompareView(PanelWidget):
    """A step beside another. Given two recordings, it opens where they first differ."""

    def __init__(self, recording: Recording, other: Recording | None = None, **place: Any) -> None:
        if other is not None and not place:
            found = handles.compare(recording, other)
            place = {"run": found.a, "tensor": (found.first or found.tensors[0]).tensor}
        subject, selection = opened(recording, place)
        subject.other = None if other is None else held(other)
        super().__init__(subject, selection, [compare.PANEL])


class TensorViewer(PanelWidget):
    """The elements of an array, or of a recording's selected tensor."""

    def __init__(self, source: Recording | ArrayLike, **place: Any) -> None:
        if isinstance(source, Recording):
            subject, selection = opened(source, place)
        else:
            # A copy, so that what is shown does not change with the caller's array.
            subject, selection = Subject(array=viewable(source).copy()), Selection(**place)
        super().__init__(subject, selection, [value.PANEL])
