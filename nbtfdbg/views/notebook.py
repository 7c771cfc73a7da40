"""Displays a recording in a notebook: a static output, and after it the widget, which hides it.

They are two outputs because a front end that has lost the widget does not fall back on the rest
of the same one.
"""

from __future__ import annotations

import importlib
import uuid
from collections.abc import Callable
from html import escape
from typing import TYPE_CHECKING, Any

from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.diagnosis.report import Effort
from nbtfdbg.graph.collector import pausing_collection
from nbtfdbg.graph.interrupts import keeping_settings
from nbtfdbg.runs.handles import held
from nbtfdbg.runtime.guard import guard, warn
from nbtfdbg.views import card_html, card_text
from nbtfdbg.views.card import Card, card_of

if TYPE_CHECKING:
    from nbtfdbg.views.widgets.base import PanelWidget

# On a new kernel, Jupyter would say where the widget was that its model is not found.
_JUPYTERS_OUTPUT = ":is(.jp-OutputArea-child, .output_area)"
_HIDE_LOST_WIDGET = (
    f"<style>{_JUPYTERS_OUTPUT}:has(.nbtfdbg-static) + "
    f"{_JUPYTERS_OUTPUT}:not(:has(.nbtfdbg)) {{display: none !important}}</style>"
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


def show(recording: Analysis) -> None:
    """A terminal gets the card's text alone."""
    Output().show_whole(recording)


class Output:
    """What stands under a cell: a static card, which a later one replaces, and the widget."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._is_done = False
        self._mark = _new_mark()

    def show_at_once(self, recording: Analysis) -> None:
        """For when Ctrl-C has cut `show_whole` short: a card of what is known with no replay."""
        if not self._is_done:
            with guard("The verdict could not be shown", warn):
                card = recording.with_effort(Effort.STATISTICS, lambda: card_of(recording))
                self._finish(card.without_plots())

    @keeping_settings
    def show_whole(self, recording: Analysis) -> None:
        """The widget comes first. The check for silent faults and Matplotlib's plots follow."""
        if _kernel_shell() is None or not recording.runs:
            self._finish(card_of(recording))
            return

        from nbtfdbg.views.widgets.debugger import Debugger, catch_up

        # A view that fails must neither fail a cell that worked, nor hide its error.
        failures: list[str] = []
        viewing = guard("Only the verdict could be shown", failures.append)

        def first_screen() -> tuple[Card, bool]:
            card = card_of(recording).without_plots()
            with viewing:
                recording.widget = Debugger(recording)
            return card, recording.report().is_preliminary

        card, is_preliminary = recording.with_effort(Effort.LOUD, first_screen)
        # With no text yet, since text that was printed cannot be taken back.
        self._display({"text/html": _marked(card_html.render(card), self._mark)}, may_change=True)
        if not failures:
            with viewing:
                _show_widget(recording.widget, self._mark)
                if is_preliminary:
                    catch_up(recording.widget)

        from nbtfdbg.views.evidence import evidence_html

        card = card_of(recording)
        html = card_html.render(card.without_plots())
        if not failures:
            with viewing:
                html = _static(card_html.render(card) + evidence_html(recording), self._mark)
        self._finish(card, html + "".join(f"<div>{escape(each)}</div>" for each in failures))

    def _finish(self, card: Card, html: str | None = None) -> None:
        bundle = {"text/plain": card_text.render(card)}
        if _kernel_shell() is not None:
            bundle["text/html"] = html or card_html.render(card)
        self._display(bundle)
        self._is_done = True

    def _display(self, bundle: dict[str, str], may_change: bool = False) -> None:
        from IPython.display import display

        if self._handle is None:
            self._handle = display(bundle, raw=True, display_id=may_change or None)
        else:
            self._handle.update(bundle, raw=True)


def show_with_text(text: str, make_widget: Callable[[], PanelWidget], html: str = "") -> None:
    """Displays a widget, with `html` or else `text` for when it is gone. A terminal gets `text`."""
    from IPython.display import display

    if _kernel_shell() is None:
        display({"text/plain": text}, raw=True)
        return
    html = html or f'<pre class="tex2jax_ignore mathjax_ignore">{escape(text)}</pre>'
    with pausing_collection():  # for its imports
        widget = make_widget()
    mark = _new_mark()
    display({"text/plain": text, "text/html": _static(html, mark)}, raw=True)
    _show_widget(widget, mark)


def _new_mark() -> str:
    """A class by which a widget finds its own static output, however a front end nests them."""
    return f"nbtfdbg-static-{uuid.uuid4().hex}"


def _marked(html: str, mark: str) -> str:
    return f'<div class="nbtfdbg-static {mark}">{html}</div>'


def _static(html: str, mark: str) -> str:
    return _marked(html + _HIDE_LOST_WIDGET, mark)


def _kernel_shell() -> Any:
    # A script that only records need not import IPython.
    from IPython.core.getipython import get_ipython

    return get_ipython() if hasattr(get_ipython(), "kernel") else None


def _show_widget(widget: PanelWidget, mark: str) -> None:
    """Displays a widget until its cell is run again. ipywidgets would keep its data for ever."""
    from IPython.display import display

    request = _kernel_shell().get_parent()
    metadata = request.get("metadata", {})
    if cell := metadata.get("cellId") or metadata.get("colab", {}).get("cell_id"):
        earlier, widgets = _displayed.get(cell, ("", []))
        while widgets and earlier != request["header"]["msg_id"]:
            widgets.pop().close()
        _displayed[cell] = request["header"]["msg_id"], [*widgets, widget]
    else:  # Notebook 6 does not say which cell it runs, but it clears that cell's output.
        widget.observe(lambda change: change.owner.close(), "_has_left")
    widget.set_trait("_hides", mark)
    display(widget)


def widget_of(recording: Analysis) -> PanelWidget:
    from nbtfdbg.views.widgets.debugger import Debugger

    if recording.widget is None or held(recording.widget).is_closed:
        recording.widget = Debugger(recording)
    return recording.widget
