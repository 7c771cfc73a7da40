"""Displays a recording in a notebook: a static output, and after it the widget, which hides it."""

from __future__ import annotations

import importlib
from html import escape
from typing import TYPE_CHECKING, Any

from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.diagnosis.report import Effort
from nbtfdbg.graph.collector import pausing_collection
from nbtfdbg.graph.interrupts import keeping_settings
from nbtfdbg.runs.handles import held
from nbtfdbg.runtime.guard import guard, warn
from nbtfdbg.views import card_html, card_text
from nbtfdbg.views.card import Card, card_of, card_with_risks
from nbtfdbg.views.stills import before_widget, kernel_shell, marked, new_mark

if TYPE_CHECKING:
    from nbtfdbg.views.queries.timelines import Grid
    from nbtfdbg.views.widgets.base import PanelWidget

# By cell: the request that ran it last, and the widgets that it displayed then.
_displayed: dict[str, tuple[str, list[PanelWidget]]] = {}


def prepare() -> None:
    """Has the kernel and the browser load their widget code, which `show` would wait for."""
    if kernel_shell() is not None:
        with pausing_collection():
            importlib.import_module("nbtfdbg.views.widgets.debugger")
        from nbtfdbg.views.widgets.base import wake_browser

        wake_browser()


def show(recording: Analysis) -> None:
    """A terminal gets the card's text alone."""
    Output().show_whole(recording)


class Output:
    """What stands under a cell: a static card, which a later one replaces, and the widget.

    The widget hides what has the class `mark`. With `traced`, it opens on that heatmap.
    """

    def __init__(self) -> None:
        self._handle: Any = None
        self._is_done = False
        self.mark = new_mark()
        self.traced: Grid | None = None

    def show_at_once(self, recording: Analysis) -> None:
        """For when Ctrl-C has cut `show_whole` short: a card of what is known with no replay."""
        if not self._is_done:
            with guard("The verdict could not be shown", warn):
                card = recording.with_effort(Effort.STATISTICS, lambda: card_of(recording))
                self._finish(card.without_plots())

    @keeping_settings
    def show_whole(self, recording: Analysis) -> None:
        """The widget comes first. Silent faults, risks and Matplotlib's plots follow."""
        if kernel_shell() is None or not recording.runs:
            self._finish(card_with_risks(recording))
            return

        from nbtfdbg.views.widgets.base import display_live
        from nbtfdbg.views.widgets.debugger import Debugger, catch_up, revise
        from nbtfdbg.views.widgets.subject import Subject

        # A view that fails must neither fail a cell that worked, nor hide its error.
        failures: list[str] = []
        viewing = guard("Only the verdict could be shown", failures.append)

        def first_screen() -> tuple[Card, bool]:
            card = card_of(recording).without_plots()
            with viewing:
                recording.widget = Debugger(Subject(recording, traced=self.traced))
            return card, recording.report().is_preliminary

        def update() -> bool:
            catch_up(recording.widget)
            return recording.report().is_preliminary

        card, is_preliminary = recording.with_effort(Effort.LOUD, first_screen)
        # With no text yet, since text that was printed cannot be taken back.
        self._display({"text/html": marked(card_html.render(card), self.mark)}, may_change=True)
        if not failures:
            with viewing:
                _close_with_cell(recording.widget)
                display_live(recording.widget, self.mark)
                for effort in Effort.FULL, Effort.TRIALS:
                    is_preliminary = is_preliminary and recording.with_effort(effort, update)
                known, card = card_of(recording), card_with_risks(recording)
                if card.risks or card.caveats != known.caveats:
                    revise(recording.widget)

        from nbtfdbg.views.evidence import evidence_html

        card = card_of(recording)
        html = card_html.render(card.without_plots())
        if not failures:
            with viewing:
                html = before_widget(card_html.render(card) + evidence_html(recording), self.mark)
        self._finish(card, html + "".join(f"<div>{escape(each)}</div>" for each in failures))

    def _finish(self, card: Card, html: str | None = None) -> None:
        bundle = {"text/plain": card_text.render(card)}
        if kernel_shell() is not None:
            bundle["text/html"] = html or card_html.render(card)
        self._display(bundle)
        self._is_done = True

    def _display(self, bundle: dict[str, str], may_change: bool = False) -> None:
        from IPython.display import display

        if self._handle is None:
            self._handle = display(bundle, raw=True, display_id=may_change or None)
        else:
            self._handle.update(bundle, raw=True)


def show_widget(widget: PanelWidget) -> None:
    """For a magic: the widget lasts until its cell is run again."""
    from IPython.display import display

    if kernel_shell() is not None:
        _close_with_cell(widget)
    display(widget)


def _close_with_cell(widget: PanelWidget) -> None:
    """Or else ipywidgets would keep its data for ever."""
    request = kernel_shell().get_parent()
    metadata = request.get("metadata", {})
    if cell := metadata.get("cellId") or metadata.get("colab", {}).get("cell_id"):
        earlier, widgets = _displayed.get(cell, ("", []))
        while widgets and earlier != request["header"]["msg_id"]:
            widgets.pop().close()
        _displayed[cell] = request["header"]["msg_id"], [*widgets, widget]
    else:  # Notebook 6 does not say which cell it runs, but it clears that cell's output.
        widget.observe(lambda change: change.owner.close(), "_has_left")


def widget_of(recording: Analysis) -> PanelWidget:
    from nbtfdbg.views.widgets.debugger import Debugger
    from nbtfdbg.views.widgets.subject import Subject

    if recording.widget is None or held(recording.widget).is_closed:
        recording.widget = Debugger(Subject(recording))
    return recording.widget
