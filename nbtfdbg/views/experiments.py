"""The result of a comparison, a precision check or a what-if, as text and as static HTML."""

from __future__ import annotations

from nbtfdbg.experiments.summaries import Report
from nbtfdbg.graph.faults import format_number
from nbtfdbg.views import card_html
from nbtfdbg.views.card import printable

_MOST_ROWS = 12
_LONGEST_CELL = 70


def as_text(report: Report) -> str:
    table = _table(report)
    widths = [max(map(len, column)) for column in zip(*table)]
    rows = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n".join([printable(report.summary), *rows, *_footnotes(report)])


def as_html(report: Report) -> str:
    summary = printable(report.summary)
    return card_html.tabulated(summary, report.is_alarming, _table(report), _footnotes(report))


def _table(report: Report) -> list[list[str]]:
    rows = [
        [
            printable(cell, _LONGEST_CELL) if isinstance(cell, str) else format_number(cell)
            for cell in row
        ]
        for row in report.rows[:_MOST_ROWS]
    ]
    return [list(report.columns), *rows] if rows else []


def _footnotes(report: Report) -> list[str]:
    hidden = len(report.rows[_MOST_ROWS:])
    return [f"And {hidden:,} more."] * bool(hidden) + [printable(each) for each in report.caveats]
