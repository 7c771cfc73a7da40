"""The graph explorer as a widget of its own, and what it adds to the debugger in Python."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import traitlets

from nbtfdbg.graph.operation import Operation
from nbtfdbg.views.graphs.sources import ops_in
from nbtfdbg.views.widgets.base import PanelWidget
from nbtfdbg.views.widgets.panels import graph


class WithGraph(PanelWidget):
    """A widget that has the Graph panel."""

    _graph_edits = traitlets.Int().tag(sync=True)  # Each view redraws when this changes.

    @property
    def ops(self) -> list[Operation]:
        """The ops in the graph panel, folded ones and constants included, in the graph's order.

        Assign ops, tensors or names to show those instead.
        """
        return graph.explored(self._held.subject, self.selection).ops

    @ops.setter
    def ops(self, elements: Any) -> None:
        exploration = graph.explored(self._held.subject, self.selection)
        exploration.show_ops(ops_in(exploration.graph, elements))
        self._graph_edits += 1

    def svg(self, path: str | os.PathLike[str] | None = None) -> str:
        """The graph panel's picture as an SVG document, which is also written to `path`."""
        document = graph.export(self._held.subject, self.selection)
        if path is not None:
            Path(path).expanduser().write_text(document, "utf-8")
        return document


class GraphExplorer(WithGraph):
    """Explores a graph, tensors or ops, a function, a model or its path, or a recording.

    One tensor or op opens on its neighbourhood, and several on just those. With no `source`, it
    is the default graph. Graphs, tensors and functions may also be TensorFlow's own, and a model
    may be a Keras model or layer. `place` takes the arguments of `select`.
    """

    def __init__(self, source: Any = None, **place: Any) -> None:
        super().__init__(*graph.opened_on(source, place), [graph.PANEL])
