"""The verdict card's content, which `card_text` and `card_html` lay out.

Every string and list is cut to size here, so that no recording can make a card large.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nbtfdbg.advice.edits.edit import Edit
from nbtfdbg.diagnosis.analysis import Analysis, Curve
from nbtfdbg.diagnosis.findings import (
    LOUD_KINDS,
    RISK,
    ElementValue,
    Finding,
    Growth,
    Link,
    whereabouts,
)
from nbtfdbg.diagnosis.report import Report, Status
from nbtfdbg.diagnosis.training.graph_model import loss_of
from nbtfdbg.graph.faults import format_number, format_position
from nbtfdbg.graph.source import SourceLine
from nbtfdbg.graph.wording import counted
from nbtfdbg.runs.jobs import TRAINING
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.views.tried import ChangedLine, Curves, changed_lines, curves_of

_MOST_FINDINGS = 5
_MOST_SENTENCES = 12
_MOST_DETAILS = 4
_MOST_LINKS = 40
_MOST_ELEMENTS = 4
_MOST_CALLERS = 2
_LONGEST_SENTENCE = 700
_LONGEST_LINE = 240
_LONGEST_NAME = 80
# Control characters could drive a terminal, and lone surrogates cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class Line(NamedTuple):
    """A line of the user's program, and where it is: `In[4]:9`."""

    place: str
    text: str


class Plot(NamedTuple):
    """A number over steps or iterations. `mark` is where the fault happened."""

    caption: str
    over: str
    positions: np.ndarray
    values: np.ndarray
    mark: int | None


class Diff(NamedTuple):
    filename: str
    lines: list[ChangedLine]
    unlisted: int


@dataclass(frozen=True)
class Account:
    """One finding. In a chain, a number stands for that many links that are left out."""

    kind: str  # of a silent fault, which the user may want to ignore
    when: str
    message: str
    fix: str
    lines: list[Line]  # the op's own, then its callers
    gradient: str  # for an op of a gradient, what it has to do with the line
    chain: list[Link | int]
    whole_chain: list[Link | int]  # empty if `chain` leaves nothing out
    chain_length: int
    details: list[str]
    elements: list[str]
    inputs: list[str]
    growth: Plot | None
    tried: str
    curves: Curves | None
    diff: Diff | None


@dataclass(frozen=True)
class Card:
    """`summary` is the verdict if there are no accounts, and else tells how the cell ended."""

    status: Status
    summary: str
    accounts: list[Account]
    unlisted: int  # findings beyond the accounts
    loss: Plot | None
    notes: list[str]
    note_count: int
    caveats: list[str]
    risks: list[Account]
    risk_count: int

    def without_plots(self) -> Card:
        accounts = [replace(account, growth=None, curves=None) for account in self.accounts]
        return replace(self, accounts=accounts, loss=None)


def card_of(recording: Analysis, report: Report | None = None) -> Card:
    """`report` stands in for the recording's own."""
    report = report or recording.report()
    findings, notes = report.findings, report.notes
    risks = report.risks if report.shows_risks else ()
    return Card(
        status=report.status,
        summary=_summary(report),
        accounts=[_account(finding) for finding in findings[:_MOST_FINDINGS]],
        unlisted=len(findings[_MOST_FINDINGS:]),
        loss=loss_plot(recording, findings[0].run if findings else None),
        notes=_sentences([str(note) for note in notes]),
        note_count=len(notes),
        caveats=_sentences(report.caveats),
        risks=[_account(risk) for risk in risks[:_MOST_FINDINGS]],
        risk_count=len(risks),
    )


def card_with_risks(recording: Analysis) -> Card:
    """Seeks them first, if the card would show them."""
    report = recording.report()
    return card_of(recording, recording.with_risks() if report.shows_risks else report)


def risk_line(card: Card) -> str:
    """All that is seen of the risks until they are unfolded."""
    first, count = card.risks[0], counted(card.risk_count, "risk")
    place = f" ({first.lines[0].place})" if first.lines else ""
    return f"{count}{', the likeliest' if card.risk_count > 1 else ''}{place}: {first.message}"


def _summary(report: Report) -> str:
    stop, runs = report.stop, counted(report.runs, "run")
    ending = ""
    if stop is not None:
        how = f"raised {short_name(type(stop.error).__name__)}"
        how = "was interrupted" if isinstance(stop.error, KeyboardInterrupt) else how
        ending = f"The {stop.program} {how}"
    if report.findings and stop is not None and stop.program == TRAINING:
        return "Training was stopped early."
    if report.findings:
        is_told = stop is None or any(
            (each.kind, each.run.index) == ("error", stop.run) for each in report.findings
        )
        return "" if is_told else f"{ending} after {runs}."
    if not report.runs and stop is not None:
        return f"{ending} before any run, so nothing was checked."
    if not report.runs:
        return "Nothing was checked: no session, tf.function or eager op computed while recording."
    checked = "NaN, Inf or op error spoiled a fetch or variable"
    if report.checked_runs < report.runs:
        checked += f" in the {report.checked_runs:,} of {runs} that could be checked"
    elif stop is None:
        checked += f" in {runs}"
    if stop is not None:
        return f"{ending} after {runs}. Until then, no {checked}. {report.scope}"
    if not report.has_checked_values:
        return f"Nothing was checked: no value of a tensor was seen in {runs}."
    return f"No {checked}. {report.scope}"


def _account(finding: Finding) -> Account:
    sources = [finding.source, *finding.callers[:_MOST_CALLERS]] if finding.source else []
    links = [link._replace(tensor=short_name(link.tensor)) for link in finding.chain]
    origin = next((i for i, link in enumerate(links) if link.role == "origin"), 0)
    chain = _folded(links, origin + 2, 1)
    elements = [_element(each) for each in finding.elements[:_MOST_ELEMENTS]]
    if elements and finding.count > len(elements):
        elements.append(f"and {finding.count - len(elements):,} more")
    forward = finding.forward_op
    checked = [finding.confirmation] if finding.confirmation else []
    trial = finding.trial and finding.trial._replace(measure=short_name(finding.trial.measure))
    # A loud fault's edit was tried by the replay that confirmed it.
    tried = str(trial) if trial else checked.pop() if finding.edit and checked else ""
    since = "at" if finding.kind in (*LOUD_KINDS, RISK) else "from"
    return Account(
        kind="" if finding.kind in LOUD_KINDS else short_name(finding.kind),
        when=f"{since} step {finding.step} of {len(finding.run.series.runs)}"
        + printable(whereabouts(finding), _LONGEST_LINE),
        message=printable(finding.message),
        fix=printable(finding.fix),
        lines=[_line(source) for source in sources],
        gradient=f"{short_name(finding.op)} is in the gradient of {short_name(forward)}."
        if forward
        else "",
        chain=chain if len(chain) > 1 else [],
        whole_chain=_folded(links, _MOST_LINKS - 10, 10) if len(chain) < len(links) else [],
        chain_length=len(links),
        details=_sentences([*checked, *finding.details], _MOST_DETAILS + len(checked)),
        elements=elements,
        inputs=[_element(each) for each in finding.inputs[:_MOST_ELEMENTS]],
        growth=_growth(finding.growth) if finding.growth else None,
        tried=printable(tried),
        curves=trial and curves_of(trial),
        diff=finding.edit and _diff(finding.edit),
    )


def _diff(edit: Edit) -> Diff:
    lines, unlisted = changed_lines(edit.diff)
    shown = [
        ChangedLine(sign, number, (printable(before), printable(change), printable(after)))
        for sign, number, (before, change, after) in lines
    ]
    return Diff(short_name(edit.filename), shown, unlisted)


def how_to_ignore(account: Account) -> str:
    if not account.kind:
        return ""
    return f"If this is meant, use --ignore {account.kind}, or ignore= in record()."


def _folded(links: Sequence[Link], head: int, tail: int) -> list[Link | int]:
    hidden = len(links) - head - tail
    return [*links[:head], hidden, *links[-tail:]] if hidden > 1 else [*links]


def loss_plot(recording: Analysis, run: StoredRun | None) -> Plot | None:
    curve = recording.loss_curve(run)
    if curve is None or len(curve.steps) < 2 or not np.isfinite(curve.values).any():
        return None
    # The curve may be of other runs than the faulty one, and then counts other steps.
    mark = run.step if run is not None and loss_of(run.series) is not None else None
    return Plot(_course(curve), "step", curve.steps, curve.values, mark)


def _course(curve: Curve) -> str:
    """The first value, and either the last or the two around the first that is not finite."""
    bad = np.flatnonzero(~np.isfinite(curve.values))
    shown = (0, max(bad[0] - 1, 0), bad[0]) if bad.size else (0, len(curve.steps) - 1)
    points = (f"{format_number(curve.values[i])} at step {curve.steps[i]}" for i in shown)
    return f"{short_name(curve.tensor)} was {', '.join(dict.fromkeys(points))}"


def _growth(growth: Growth) -> Plot:
    caption = f"Largest magnitude in {short_name(growth.tensor)}"
    return Plot(caption, growth.over, np.array(growth.positions), np.array(growth.magnitudes), None)


def _line(source: SourceLine) -> Line:
    return Line(short_name(str(source)), printable(source.text, _LONGEST_LINE))


def _element(element: ElementValue) -> str:
    where = short_name(element.tensor) + format_position(element.position)
    return f"{where} = {format_number(element.value)}"


def _sentences(sentences: Sequence[str], most: int = _MOST_SENTENCES) -> list[str]:
    hidden = len(sentences[most:])
    shown = [*map(printable, sentences[:most])]
    return [*shown, f"And {hidden:,} more."] if hidden else shown


def short_name(name: str, longest: int = _LONGEST_NAME) -> str:
    return printable(name, longest)


def printable(text: str, longest: int = _LONGEST_SENTENCE) -> str:
    """Cuts from the middle, since the end of a name or a message says as much as its start."""
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[-longest // 2 :]}"
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
