"""What the results of experiments have in common: they are shown as sentences and a table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nbtfdbg.runs.trace import Trace


class Report(NamedTuple):
    """`is_alarming` says whether the experiment found something."""

    summary: str
    is_alarming: bool
    columns: Sequence[str]
    rows: Sequence[Sequence[str | float]]
    caveats: Sequence[str]


# Slot for the views: "text/plain" and "text/html" renderings of a report.
renderers: dict[str, Callable[[Report], str]] = {}


class Reported:
    """A result that prints, and shows in a notebook, as its report."""

    def _report(self) -> Report:
        raise NotImplementedError

    def __repr__(self) -> str:
        report = self._report()
        return renderers["text/plain"](report) if renderers else report.summary

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        report = self._report()
        return {kind: render(report) for kind, render in renderers.items()}


def doubts(*traces: Trace) -> list[str]:
    told = (f"These values may not be the program's: {t.doubt}." for t in traces if t.doubt)
    return list(dict.fromkeys(told))
