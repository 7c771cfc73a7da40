"""How the browser asks, and the kernel answers. `static/kernel.js` is the other end.

A message is a list of requests, each `{id, method, selection, params}`. The method "value.view"
calls the handler `view` of the panel "value" as `view(subject, selection, **params)`. The answer
lists `{id, result}` or `{id, error}` for each. A result is made of dicts, lists, named tuples,
dataclasses, strings, numbers (NaN and Inf too) and arrays, which travel as binary buffers and
arrive as flat typed arrays.
"""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.views.stills import Still
from nbtfdbg.views.widgets.subject import Selection, Subject, selection_from_json

Handler = Callable[..., Any]
_TYPED_ARRAYS = ("uint8", "int32", "uint32", "float32", "float64")


class Panel(NamedTuple):
    """`first` names the handlers whose results, with no params, make the panel's first screen.

    These are sent with the widget, since requests wait while a later cell runs. `still` is what a
    saved notebook keeps of the panel as a widget of its own.
    """

    name: str
    title: str
    handlers: Sequence[Handler]
    still: Callable[[Subject, Selection], Still]
    first: Sequence[str] = ()


class Responder:
    """Answers for one widget's `panels`, of which `shown` are on its first screen."""

    def __init__(self, subject: Subject, panels: Sequence[Panel], shown: Sequence[Panel]) -> None:
        self._subject: Subject | None = subject
        self._handlers = {f"{p.name}.{each.__name__}": each for p in panels for each in p.handlers}
        self._shown, self._top = shown, panels[0]

    @property
    def subject(self) -> Subject:
        if self._subject is None:
            raise ValueError("This widget is closed.")
        return self._subject

    @property
    def is_closed(self) -> bool:
        return self._subject is None

    def close(self) -> None:
        self._subject = None

    def first_screen(self, selection: Selection) -> dict[str, Any]:
        place = selection._asdict()
        methods = [f"{panel.name}.{name}" for panel in self._shown for name in panel.first]
        requests = [{"id": m, "method": m, "selection": place, "params": {}} for m in methods]
        replies, buffers = self.answer(requests)
        return {"selection": place, "replies": replies, "buffers": buffers}

    def still(self, selection: Selection) -> Still:
        try:
            with np.errstate(all="ignore"):
                return self._top.still(self.subject, selection)
        except (LookupError, ValueError) as refusal:
            return Still(reason(refusal))

    def answer(
        self, requests: Sequence[Mapping[str, Any]]
    ) -> tuple[list[dict[str, Any]], list[bytes]]:
        """The replies, and the buffers that they refer to."""
        subject = self.subject
        replies: list[dict[str, Any]] = []
        buffers: list[bytes] = []
        for request in requests:
            try:
                if request["method"] not in self._handlers:
                    raise LookupError(f"This widget has no method {request['method']!r}.")
                selection = selection_from_json(request["selection"])
                with np.errstate(all="ignore"):
                    handler = self._handlers[request["method"]]
                    result = handler(subject, selection, **request["params"])
                replies.append({"id": request["id"], "result": _encoded(result, buffers)})
            except Exception as error:  # Nobody would see a traceback, so the panel says why.
                replies.append({"id": request["id"], "error": _encoded(reason(error), buffers)})
        return replies, buffers


def reason(error: Exception) -> str:
    """A handler explains itself by a `LookupError` or a `ValueError`. Others keep their names."""
    text = str(error.args[0] if isinstance(error, KeyError) and error.args else error)
    is_meant = isinstance(error, LookupError | ValueError)
    return text if is_meant else f"{type(error).__name__}: {text}"


def _encoded(value: Any, buffers: list[bytes]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$number": json.dumps(value)}  # JavaScript's names: NaN, Infinity and -Infinity
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, np.ndarray):
        kind = "uint8" if value.dtype == bool else value.dtype.name
        kind = kind if kind in _TYPED_ARRAYS else "float64"
        buffers.append(np.asarray(value, kind).tobytes())
        return {"$array": kind, "buffer": len(buffers) - 1}
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        return {key: _encoded(item, buffers) for key, item in value.items()}
    return [_encoded(item, buffers) for item in value]
