"""The verdict card as plain text. Long lines are left for the terminal to wrap."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nbtfdbg.diagnosis.findings import Link
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.wording import counted
from nbtfdbg.views.card import Account, Card, Diff, Plot, how_to_ignore, risk_line

_LABEL_WIDTH = 10
_GROWTH_POINTS = 6


def render(card: Card, is_unfolded: bool = False) -> str:
    """Risks take one line, unless the card `is_unfolded`."""
    return "\n".join(_lines(card, is_unfolded))


def _lines(card: Card, is_unfolded: bool) -> Iterator[str]:
    if not card.accounts:
        notes = f" ({counted(card.note_count, 'note')} in .notes)" if card.notes else ""
        yield f"{card.status.value}: {card.summary}{notes}"
    else:
        first, *further = card.accounts
        yield from _account(card.status.value, first)
        yield from _row("Loss", [card.loss.caption] if card.loss else [])
        for account in further:
            yield from _account("ALSO", account)
        if card.unlisted:
            yield f"ALSO {counted(card.unlisted, 'more finding')}, in .findings"
        yield from _row("Notes", card.notes)
        yield from _row("Ending", [card.summary])
    if card.risks and not is_unfolded:
        yield f"  {risk_line(card)} See .risks."
    yield from _row("Caveats", card.caveats)
    for risk in card.risks if is_unfolded else ():
        yield from _account("RISK", risk)


def _account(heading: str, account: Account) -> Iterator[str]:
    yield f"{heading} {account.when}: {account.message}"
    lines = [
        f"{'called from ' if depth else ''}{line.place}  {line.text}".rstrip()
        for depth, line in enumerate(account.lines)
    ]
    yield from _row("Where", [*lines, account.gradient])
    yield from _row("Try", [account.fix])
    yield from _row("Tried", [account.tried])
    yield from _row("Edit", _diff(account.diff) if account.diff else [])
    yield from _row("Context", account.details)
    yield from _row("Path", [" > ".join(map(_link, account.chain))])
    yield from _row("Elements", [", ".join(account.elements)])
    yield from _row("Inputs", [", ".join(account.inputs)])
    yield from _row("Growth", [growth_text(account.growth)] if account.growth else [])
    yield from _row("Ignore", [how_to_ignore(account)])


def _row(label: str, entries: Sequence[str]) -> Iterator[str]:
    for line in "\n".join(filter(None, entries)).splitlines():
        yield f"  {label:<{_LABEL_WIDTH}}{line}"
        label = ""


def _diff(diff: Diff) -> list[str]:
    width = max((len(str(line.number)) for line in diff.lines), default=0)
    lines = (f"{line.number:>{width}} {line.sign} {''.join(line.pieces)}" for line in diff.lines)
    more = f"and {counted(diff.unlisted, 'more line')}" if diff.unlisted else ""
    return [diff.filename, *lines, more]


def _link(link: Link | int) -> str:
    if isinstance(link, int):
        return f"{link:,} more"
    text = f"{link.tensor} ({link.summary})"
    return f"[{text}]" if link.role == "origin" else text


def growth_text(plot: Plot) -> str:
    points = list(zip(plot.positions, plot.values))[-_GROWTH_POINTS:]
    sizes = ", ".join(f"{format_number(size)} ({at})" for at, size in points)
    return f"{plot.caption}, by {plot.over}: {sizes}"
