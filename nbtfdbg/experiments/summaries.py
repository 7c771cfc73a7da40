"""What the results of experiments have in common: they are shown as sentences and a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nbtfdbg.runs.trace import Trace


class Summary(NamedTuple):
    """`is_alarming` says whether the experiment found something."""

    headline: str
    is_alarming: bool
    columns: Sequence[str]
    rows: Sequence[Sequence[str | float]]
    caveats: Sequence[str]


def doubts(*traces: Trace) -> list[str]:
    reasons = filter(None, (trace.doubt or trace.drift for trace in traces))
    told = (f"These values may not be the program's: {reason}." for reason in reasons)
    return list(dict.fromkeys(told))
