"""The one way up from `api`: a handle displays itself, and the views build on handles."""

from __future__ import annotations

import importlib
from typing import Any, Protocol, cast

from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.experiments.summaries import Summary


class Views(Protocol):
    def as_text(self, subject: Analysis | Summary) -> str: ...

    def risks_as_text(self, recording: Analysis) -> str: ...

    def as_html(self, subject: Analysis | Summary) -> str: ...

    def show(self, recording: Analysis) -> None: ...

    def widget_of(self, recording: Analysis) -> Any: ...


def views() -> Views:
    return cast(Views, importlib.import_module("nbtfdbg.views.display"))


def mimebundle(subject: Analysis | Summary) -> dict[str, str]:
    return {"text/plain": views().as_text(subject), "text/html": views().as_html(subject)}
