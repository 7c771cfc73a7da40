"""The result of a comparison, a precision check or a what-if, as text and as static HTML."""

from __future__ import annotations

from nbtfdbg.experiments.summaries import Summary
from nbtfdbg.graph.faults import format_number
from nbtfdbg.views import card_html
from nbtfdbg.views.card import printable

_MOST_ROWS = 12
_LONGEST_CELL = 70


def as_text(summary: Summary) -> str:
    table = _table(summary)
    widths = [max(map(len, column)) for column in zip(*table)]
    rows = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n".join([printable(summary.headline), *rows, *_footnotes(summary)])


def as_html(summary: Summary) -> str:
    headline = printable(summary.headline)
    return card_html.tabulated(headline, summary.is_alarming, _table(summary), _footnotes(summary))


def _table(summary: Summary) -> list[list[str]]:
    rows = [
        [
            printable(cell, _LONGEST_CELL) if isinstance(cell, str) else format_number(cell)
            for cell in row
        ]
        for row in summary.rows[:_MOST_ROWS]
    ]
    return [list(summary.columns), *rows] if rows else []


def _footnotes(summary: Summary) -> list[str]:
    hidden = len(summary.rows[_MOST_ROWS:])
    caveats = [printable(each) for each in summary.caveats]
    return [f"And {hidden:,} more.", *caveats] if hidden else caveats
