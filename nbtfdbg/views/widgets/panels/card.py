"""The verdict card, with the place that each of its parts leads to."""

from __future__ import annotations

from typing import Any

from nbtfdbg.advice.edits.edit import Edit
from nbtfdbg.api.restoring import can_restore_in_place, restore_in_place
from nbtfdbg.diagnosis.findings import Finding, Link, as_traced
from nbtfdbg.runs.jobs import TRAINING
from nbtfdbg.views import card_html, card_text
from nbtfdbg.views.card import Account, card_of, how_to_ignore, risk_line
from nbtfdbg.views.card_html import split_code
from nbtfdbg.views.card_text import growth_text
from nbtfdbg.views.queries.places import Place, name_in, place_of, place_of_link
from nbtfdbg.views.stills import Still
from nbtfdbg.views.widgets.protocol import Panel
from nbtfdbg.views.widgets.subject import Selection, Subject


def verdict(subject: Subject, _: Selection) -> dict[str, Any]:
    """Prose comes as pieces, of which every second one is code."""
    assert subject.recording is not None
    card = card_of(subject.recording)
    accounts = zip(card.accounts, subject.recording.findings)
    risks = zip(card.risks, subject.recording.report().risks, subject.witnesses)
    return {
        "status": card.status.value,
        "summary": card.summary,
        "accounts": [_account(subject, *pair) for pair in accounts],
        "unlisted": card.unlisted,
        "risks": [_account(subject, *each) for each in risks],
        "riskLine": split_code(risk_line(card)) if card.risks else None,
        "notes": [*map(split_code, card.notes)],
        "noteCount": card.note_count,
        "caveats": [*map(split_code, card.caveats)],
        "canRestore": can_restore_in_place(subject.recording),
    }


def restore(subject: Subject, _: Selection) -> str:
    assert subject.recording is not None
    run = restore_in_place(subject.recording)
    known = {"in": None if run.phase == TRAINING else run.phase, **(run.position or {})}
    where = "".join(f", {word} {value}" for word, value in known.items() if value is not None)
    return (
        f"The weights and the optimizer are back as they were before step {run.step}{where}. "
        "So is a learning rate that is kept in a variable, as in Keras."
    )


def still(subject: Subject, _: Selection) -> Still:
    assert subject.recording is not None
    card = card_of(subject.recording)
    return Still(card_text.render(card), card_html.render(card))


def _account(
    subject: Subject, account: Account, finding: Finding, series: int | None = None
) -> dict[str, Any]:
    """A risk's places are in the `series` that has its witness."""
    traced = as_traced(finding)
    op = name_in(traced.run.graph, finding.op)

    def selecting(place: Place) -> Selection:
        selection = subject.selecting(place)
        return selection if series is None else selection._replace(series=series)

    def linked(chain: list[Link | int]) -> list[Any]:
        """The card's names may be cut, so the places come from the finding's own links."""
        number, links = 0, list[Any]()
        for link in chain:
            if isinstance(link, int):
                links.append(link)
            else:
                place = place_of_link(finding, number)
                links.append({**link._asdict(), "to": place.tensor and selecting(place)})
            number += link if isinstance(link, int) else 1
        return links

    growth = growth_text(account.growth) if account.growth else ""
    details = [account.gradient, *account.details, growth, how_to_ignore(account)]
    return {
        "when": account.when,
        "message": split_code(account.message),
        "fix": split_code(account.fix) if account.fix else None,
        "tried": split_code(account.tried) if account.tried else None,
        "curves": account.curves,
        "edit": account.diff and finding.edit and account.diff._asdict() | _to_take(finding.edit),
        "lines": account.lines,
        "chain": linked(account.chain),
        "wholeChain": linked(account.whole_chain),
        "details": [split_code(sentence) for sentence in details if sentence],
        "place": selecting(place_of(finding)),
        "op": selecting(Place(traced.run, op)) if op else None,
    }


def _to_take(edit: Edit) -> dict[str, str | None]:
    """A notebook may be saved with its widgets, so no whole file is sent."""
    text, original = (edit.text, edit.original) if edit.is_cell else (None, None)
    return {"diff": edit.diff, "text": text, "original": original}


PANEL = Panel("card", "Verdict", [verdict, restore], still, first=["verdict"])
