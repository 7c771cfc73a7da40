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
from nbtfdbg.magics.words import evaluated, words_of
from nbtfdbg.runtime.model import load
from nbtfdbg.storage.container import is_recording
from nbtfdbg.views import model_summary
from nbtfdbg.views.notebook import show_widget
from nbtfdbg.views.widgets.explorer import GraphExplorer

_TENSOR_NAME = re.compile(r"[\w./>-]+:\d+")
_PATH = re.compile(r"[^()\[\]]*[/\\][^()\[\]]*|.*\.(pb|pbtxt|meta|index|nbtfdbg|ckpt[\w-]*)")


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
    show_widget(explorer)


def show_model(
    shell: InteractiveShell,
    path: str,
    output: str | None,
    checkpoint: str | None,
    tags: list[str] | None,
) -> None:
    try:
        if is_recording(Path(path).expanduser()):
            raise ValueError(f"{path} is a saved recording, not a model. Open it with %tfdump")
        model = load(path, checkpoint, tags)
    except (OSError, ValueError) as error:
        raise UsageError(f"%tfload: {error}") from None
    if output:
        shell.user_ns[output] = model
    summary = model_summary.summary_of(model, path)
    text, html = model_summary.as_text(summary), model_summary.as_html(summary)
    display({"text/plain": f"{text}\n", "text/html": html}, raw=True)
    show_widget(GraphExplorer(model))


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
        return evaluated(shell.user_ns, "%tfgraph: there is no such file, and as Python", text)
    except UsageError:
        if _PATH.fullmatch(path):
            return Path(path)
        raise
