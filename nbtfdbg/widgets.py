"""The debugger and each of its panels, as ipywidgets."""

from nbtfdbg.views.widgets.debugger import Debugger
from nbtfdbg.views.widgets.explorer import GraphExplorer
from nbtfdbg.views.widgets.single import (
    CompareView,
    LayersView,
    SourceView,
    StepTimeline,
    TensorList,
    TensorViewer,
    TraceHeatmap,
    VerdictCard,
)
from nbtfdbg.views.widgets.subject import Selection

__all__ = [
    "CompareView",
    "Debugger",
    "GraphExplorer",
    "LayersView",
    "Selection",
    "SourceView",
    "StepTimeline",
    "TensorList",
    "TensorViewer",
    "TraceHeatmap",
    "VerdictCard",
]
