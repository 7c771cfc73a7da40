"""Opening a graph that was saved to a file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nbtfdbg.formats.graph_files import read_graph_def
from nbtfdbg.formats.graph_import import import_graph
from nbtfdbg.graph.graph import Graph
from nbtfdbg.runtime.session import Session


@dataclass(frozen=True)
class Model:
    """A loaded graph and a session on it. A GraphDef has no signatures."""

    graph: Graph
    session: Session
    signatures: Mapping[str, Any] = field(default_factory=dict)


def load(
    path: str | os.PathLike[str],
    checkpoint: str | os.PathLike[str] | None = None,
    tags: Iterable[str] | None = None,
) -> Model:
    """Opens a binary or text GraphDef. Ops that nbtfdbg lacks matter only if a run needs them."""
    file = Path(path).expanduser()
    if checkpoint is not None or tags is not None or file.is_dir():
        raise NotImplementedError(
            f"Cannot open {file}: only a GraphDef file opens, not a checkpoint or a SavedModel."
        )
    graph = Graph()
    try:
        import_graph(graph, read_graph_def(file))
    except ValueError as error:
        raise ValueError(f"Cannot open {file}: {error}.") from None
    return Model(graph, Session(graph=graph))
