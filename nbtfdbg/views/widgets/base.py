"""The widget that carries panels to the browser, and their requests back."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import anywidget
import traitlets
from IPython.display import display

from nbtfdbg.api.handles import Run, handle_of
from nbtfdbg.runs.handles import Handle
from nbtfdbg.views.stills import kernel_shell, new_mark
from nbtfdbg.views.widgets import assets
from nbtfdbg.views.widgets.protocol import Panel, Responder
from nbtfdbg.views.widgets.subject import Selection, Subject, selection_from_json


class _Blank(anywidget.AnyWidget):
    _esm = "export default {}"


@functools.cache
def wake_browser() -> anywidget.AnyWidget:
    """A page fetches the widget libraries when it first hears of a widget, even an unseen one."""
    return _Blank()


class PanelWidget(Handle[Responder], anywidget.AnyWidget):
    """Mounts the first of `panels`, which may mount the others.

    `shown` are those on the first screen. A subclass may add synced traits, which its panel
    reaches through `panel.model`.
    """

    _esm = assets.script()
    _css = assets.style_sheet()
    _panels: traitlets.List[dict[str, str]] = traitlets.List().tag(sync=True)
    _first = traitlets.Dict().tag(sync=True)
    # While the widget is on a page, it hides the elements of that page that have this class.
    _hides = traitlets.Unicode().tag(sync=True)
    # The browser sets this when it takes the widget's last view off the page.
    _has_left = traitlets.Bool().tag(sync=True)

    selection = traitlets.Instance(Selection, ()).tag(
        sync=True,
        to_json=lambda selection, _: selection._asdict(),
        from_json=lambda fields, _: selection_from_json(fields),
    )

    def __init__(
        self,
        subject: Subject,
        selection: Selection,
        panels: Sequence[Panel],
        shown: Sequence[Panel] | None = None,
        **traits: Any,
    ) -> None:
        Handle.__init__(self, Responder(subject, panels, shown or panels))
        selection = subject.checked(selection)
        anywidget.AnyWidget.__init__(
            self,
            selection=selection,
            _panels=[{"name": panel.name, "title": panel.title} for panel in panels],
            _first=self._held.first_screen(selection),
            **traits,
        )
        self.on_msg(PanelWidget._answer)

    @property
    def run(self) -> Run:
        """The selected run."""
        return handle_of(self._held.subject.run_of(self.selection))

    def select(self, run: Run | None = None, **changes: Any) -> None:
        """Changes some fields of `selection`. A `run` sets both its step and its series."""
        self.selection = self._held.subject.changed(self.selection, run, **changes)

    def close(self) -> None:
        """Removes the widget from the page, and lets go of its recording."""
        super().close()
        if hasattr(self, "_held"):  # `__del__` also closes one whose arguments were refused
            self._held.close()

    @traitlets.validate("selection")
    def _check_selection(self, proposal: Any) -> Selection:
        # The browser may step to a dumped run that lacks the tensor. Its panels then say so.
        is_from_browser = "selection" in self._property_lock
        selection = proposal["value"]
        return selection if is_from_browser else self._held.subject.checked(selection)

    def _answer(self, requests: list[dict[str, Any]], _buffers: Any) -> None:
        self.send(*self._held.answer(requests))

    def _ipython_display_(self) -> None:
        if self._held.is_closed or kernel_shell() is None:
            display(self._repr_mimebundle_(), raw=True)
        else:
            mark = self._hides or new_mark()
            display(self._held.still(self.selection).bundle(mark), raw=True)
            display_live(self, mark)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        if self._held.is_closed or kernel_shell() is None:
            return {"text/plain": self._held.still(self.selection).text}
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return {**data, "text/plain": ""}, metadata


def display_live(widget: PanelWidget, mark: str) -> None:
    """Displays it without its still. That was displayed just before, and has the class `mark`."""
    widget.set_trait("_hides", mark)
    data, metadata = widget._repr_mimebundle_()
    display(data, metadata=metadata, raw=True)
