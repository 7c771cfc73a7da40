"""The `Views` through which the handles in `api` display themselves."""

from __future__ import annotations

from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.experiments.summaries import Summary
from nbtfdbg.views import card_html, card_text, experiments
from nbtfdbg.views.card import card_with_risks
from nbtfdbg.views.notebook import show, widget_of

__all__ = ["as_html", "as_text", "risks_as_text", "show", "widget_of"]


def as_text(subject: Analysis | Summary) -> str:
    if isinstance(subject, Summary):
        return experiments.as_text(subject)
    return card_text.render(card_with_risks(subject))


def risks_as_text(recording: Analysis) -> str:
    """The card with its risks unfolded, for a check that fails on them."""
    return card_text.render(card_with_risks(recording), is_unfolded=True)


def as_html(subject: Analysis | Summary) -> str:
    if isinstance(subject, Summary):
        return experiments.as_html(subject)
    return card_html.render(card_with_risks(subject))
