"""What `%tfgraph` and `%tfload` do once their options are read."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display

from nbtfdbg.graph.graph import get_default_graph
from nbtfdbg.magics.words import words_of
from nbtfdbg.runs.handles import held
from nbtfdbg.runtime.model import load
from nbtfdbg.views import model_summary
from nbtfdbg.views.graphs.drawing import image_of
from nbtfdbg.views.graphs.outline import outline_of
from nbtfdbg.views.notebook import show_with_text
from nbtfdbg.views.widgets.explorer import GraphExplorer
from nbtfdbg.views.widgets.panels import graph as graph_panel

_TENSOR_NAME = re.compile(r"[\w./>-]+:\d+")
_PATH = re.compile(r"[^()\[\]]*[/\\][^()\[\]]*|.*\.(pb|pbtxt|meta|index|ckpt[\w-]*)")
_LARGEST_STATIC_PICTURE = 140_000  # characters; as an image it is a third larger


def show_graph(shell: InteractiveShell, text: str, output: str | None, svg: str | None) -> None:
    source = _source(shell, text)
    try:
        explorer = GraphExplorer(source)
        if svg:
            explorer.svg(svg)
    except (LookupError, OSError, TypeError, ValueError) as error:
        raise UsageError(f"%tfgraph: {error}") from None
    if output:
        shell.user_ns[output] = explorer
    _display(explorer)


def show_model(
    shell: InteractiveShell,
    path: str,
    output: str | None,
    checkpoint: str | None,
    tags: list[str] | None,
) -> None:
    try:
        model = load(path, checkpoint, tags)
    except (OSError, ValueError) as error:
        raise UsageError(f"%tfload: {error}") from None
    if output:
        shell.user_ns[output] = model
    summary = model_summary.summary_of(model, path)
    text, html = model_summary.as_text(summary), model_summary.as_html(summary)
    display({"text/plain": f"{text}\n", "text/html": html}, raw=True)
    _display(GraphExplorer(model))


def _source(shell: InteractiveShell, text: str) -> Any:
    """A variable, a file, a tensor's name in the default graph, or else any Python."""
    text = text.strip()
    if not text or text in shell.user_ns:
        return shell.user_ns.get(text)
    if _TENSOR_NAME.fullmatch(name := text.strip("'\"")):
        try:
            return get_default_graph().get_tensor_by_name(name)
        except KeyError as error:
            raise UsageError(f"%tfgraph: {error.args[0]}") from None
    path = " ".join(words_of(shell.user_ns, "%tfgraph", text))
    where = os.path.expanduser(path)
    if text[0] in "${" or os.path.exists(where) or os.path.exists(f"{where}.index"):
        return Path(path)
    try:
        return shell.ev(text)
    except (AttributeError, NameError, SyntaxError, TypeError) as error:
        if _PATH.fullmatch(path):
            return Path(path)
        raise UsageError(f"%tfgraph: there is no such file, and as Python: {error}") from None


def _display(explorer: GraphExplorer) -> None:
    place = held(explorer).subject, explorer.selection
    picture = graph_panel.export(*place, has_paper=False)
    html = image_of(picture, "The graph") if len(picture) <= _LARGEST_STATIC_PICTURE else ""
    show_with_text(outline_of(graph_panel.explored(*place)), lambda: explorer, html)
