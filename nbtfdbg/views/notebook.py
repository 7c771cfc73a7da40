"""Displays a recording in a notebook: a static output, and after it the widget, which hides it.

They are two outputs because a front end that has lost the widget does not fall back on the rest
of the same one.
"""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Iterator
from html import escape
from typing import TYPE_CHECKING, Any

from nbtfdbg.debug.recording import Recording
from nbtfdbg.graph.collector import pausing_collection
from nbtfdbg.views import card_html, card_text
from nbtfdbg.views.card import Card, card_of

if TYPE_CHECKING:
    from nbtfdbg.views.widgets.base import PanelWidget

# A trusted notebook on a new kernel would show "model not found" where the widget was.
_HIDE_LOST_WIDGET = (
    "<style>.jp-OutputArea-child:has(.nbtfdbg-static) + "
    ".jp-OutputArea-child:not(:has(.nbtfdbg)) {display: none}</style>"
)
# By cell: the request that ran it last, and the widgets that it displayed then.
_displayed: dict[str, tuple[str, list[PanelWidget]]] = {}


def prepare() -> None:
    """Has the kernel and the browser load their widget code, which `show` would wait for."""
    if _kernel_shell() is not None:
        with pausing_collection():
            importlib.import_module("nbtfdbg.views.widgets.debugger")
        from nbtfdbg.views.widgets.base import wake_browser

        wake_browser()


def show(recording: Recording, error: BaseException | None = None) -> None:
    """`error` is what ended the recorded cell early. A terminal gets the card's text alone.

    The widget comes first. The check for silent faults and Matplotlib's plots follow as updates.
    """
    from IPython.display import display

    if _kernel_shell() is None:
        display({"text/plain": card_text.render(card_of(recording, error))}, raw=True)
        return
    if not recording.runs:
        card = card_of(recording, error)
        display(_bundle(card, card_html.render(card)), raw=True)
        return

    from nbtfdbg.views.widgets.debugger import Debugger

    failures: list[Exception] = []
    with recording._hurrying():
        card = card_of(recording, error).without_plots()
        with _noting(failures):
            recording._widget = Debugger(recording, _error=error)
    # With no text yet, since text that was printed cannot be taken back.
    static = display({"text/html": _marked(card_html.render(card))}, raw=True, display_id=True)
    if not failures:
        with _noting(failures):
            _show_widget(recording._widget)
            if recording._verdict.is_preliminary:
                recording._widget._catch_up()

    from nbtfdbg.views.evidence import evidence_html

    card = card_of(recording, error)
    html = card_html.render(card)
    if not failures:
        with _noting(failures):
            html = _static(html + evidence_html(recording))
    for failure in failures:
        html += f"<div>Only the verdict could be shown: {escape(repr(failure))}</div>"
    static.update(_bundle(card, html), raw=True)


@contextlib.contextmanager
def _noting(failures: list[Exception]) -> Iterator[None]:
    """A view that fails must neither fail a cell that worked, nor hide its error."""
    try:
        yield
    except Exception as failure:
        failures.append(failure)


def _bundle(card: Card, html: str) -> dict[str, str]:
    return {"text/plain": card_text.render(card), "text/html": html}


def show_with_text(text: str, make_widget: Callable[[], PanelWidget], html: str = "") -> None:
    """Displays a widget, with `html` or else `text` for when it is gone. A terminal gets `text`."""
    from IPython.display import display

    if _kernel_shell() is None:
        display({"text/plain": text}, raw=True)
        return
    html = html or f'<pre class="tex2jax_ignore mathjax_ignore">{escape(text)}</pre>'
    with pausing_collection():  # for its imports
        widget = make_widget()
    display({"text/plain": text, "text/html": _static(html)}, raw=True)
    _show_widget(widget)


def _marked(html: str) -> str:
    """The widget hides what has this mark."""
    return f'<div class="nbtfdbg-static">{html}</div>'


def _static(html: str) -> str:
    return _marked(html + _HIDE_LOST_WIDGET)


def _kernel_shell() -> Any:
    # A script that only records need not import IPython.
    from IPython.core.getipython import get_ipython

    return get_ipython() if hasattr(get_ipython(), "kernel") else None


def _show_widget(widget: PanelWidget) -> None:
    """Displays a widget until its cell is run again. ipywidgets would keep its data for ever."""
    from IPython.display import display

    request = _kernel_shell().get_parent()
    if cell := request.get("metadata", {}).get("cellId"):
        earlier, widgets = _displayed.get(cell, ("", []))
        while widgets and earlier != request["header"]["msg_id"]:
            widgets.pop().close()
        _displayed[cell] = request["header"]["msg_id"], [*widgets, widget]
    display(widget)


def widget_of(recording: Recording) -> PanelWidget:
    from nbtfdbg.views.widgets.debugger import Debugger

    if recording._widget is None or recording._widget._subject is None:
        recording._widget = Debugger(recording)
    return recording._widget
