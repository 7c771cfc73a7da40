"""The verdict card as static HTML.

An untrusted notebook loses `<style>`, SVG, CSS variables and many newer properties, so styles are
inline and plain. Text inherits the theme's colour and tints are translucent, which makes one card
right on light and dark pages.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from html import escape

from nbtfdbg.diagnosis.findings import Link
from nbtfdbg.diagnosis.report import Status
from nbtfdbg.graph.wording import counted
from nbtfdbg.views import plots
from nbtfdbg.views.card import Account, Card, Diff, Line, Plot, how_to_ignore, risk_line

_RED, _GREEN, _AMBER, _GREY = "211,47,47", "30,135,75", "180,100,0", "112,118,128"
_LOOKS = {
    Status.FAILED: (_RED, "✕"),
    Status.SILENT: (_AMBER, "!"),
    Status.HEALTHY: (_GREEN, "✓"),
    Status.PARTIAL: (_AMBER, "?"),
    Status.INTERRUPTED: (_AMBER, "■"),
    Status.STOPPED: (_AMBER, "■"),
    Status.EMPTY: (_GREY, "○"),
}
_MONO = "font-family:Menlo,Consolas,'DejaVu Sans Mono',monospace;font-size:12px"
_MUTED = "opacity:0.72"
_RULE = "1px solid rgba(128,128,128,0.3)"
_SHADE = "background-color:rgba(128,128,128,0.12)"
_CALL = r"\b(?:tf|keras|np)(?:\.\w+)+(?:\((?:[^()]|\([^()]*\))*\))?"
_TENSOR = r"\b[A-Za-z][\w./-]*:\d+(?:\[[\d,]*\])?"
_CODE = re.compile(f"(`[^`\n]+`|{_CALL}|{_TENSOR})")


def render(card: Card) -> str:
    body = _faulty(card) if card.accounts else _one_line(card)
    caveats = _section(_row("Caveats", _paragraphs(card.caveats), _MUTED))
    return _framed(_LOOKS[card.status][0], body + _risks(card) + caveats)


def tabulated(summary: str, is_alarming: bool, table: list[list[str]], notes: list[str]) -> str:
    """A sentence over a table whose first row has the headings, in the card's look."""
    colour, cell = _AMBER if is_alarming else _GREEN, "padding:1px 16px 1px 0;text-align:left"
    rows = "".join(
        _tag("tr", "", "".join(_tag(tag, f"{cell};{font}", escape(text)) for text in row))
        for tag, font, part in (("th", "", table[:1]), ("td", _MONO, table[1:]))
        for row in part
    )
    head = _tag("div", f"padding:9px 14px;background-color:rgba({colour},0.09)", _prose(summary))
    body = _tag("table", "margin:0;table-layout:auto", rows) + _tag(
        "div", _MUTED, _paragraphs(notes)
    )
    return _framed(colour, head + _tag("div", "padding:6px 14px", body))


def _framed(colour: str, content: str) -> str:
    frame = (
        f"max-width:960px;margin:6px 0;border:{_RULE};border-left:4px solid rgb({colour});"
        "border-radius:6px;overflow:hidden;font-size:13px;line-height:20px;text-align:left;"
        "word-wrap:break-word"
    )
    # The last two classes stop MathJax from typesetting the user's dollar signs.
    classes = "nbtfdbg-card tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}" style="{frame}">{content}</div>'


def _one_line(card: Card) -> str:
    style = f"padding:7px 14px;background-color:rgba({_LOOKS[card.status][0]},0.09)"
    line = _badge(card.status) + escape(card.summary)
    folded = _row("Loss", _figure(card.loss)) + _row("Notes", _paragraphs(card.notes))
    if not folded:
        return _tag("div", style, line)
    if card.notes:
        line += " " + _tag("span", f"{_MUTED};white-space:nowrap", counted(card.note_count, "note"))
    return _fold(line, _section(folded), style)


def _faulty(card: Card) -> str:
    first, *further = card.accounts
    colour, _ = _LOOKS[card.status]
    heading = _badge(card.status) + _tag("span", "font-weight:600", first.when)
    if card.summary:
        heading += _tag("span", f"{_MUTED};margin-left:12px", escape(card.summary))
    message = _tag(
        "div", "margin-top:7px;font-size:15px;line-height:23px", _prose(first.message, size=14)
    )
    parts = [
        _tag("div", f"padding:12px 14px;background-color:rgba({colour},0.09)", heading + message),
        _section(
            _evidence(first)
            + _row("Growth", _figure(first.growth))
            + _row("Loss", _figure(card.loss))
        ),
    ]
    footer = f"padding:6px 14px;border-top:{_RULE}"
    for account in further:
        title = _tag("b", "", f"Also {account.when}: ") + _prose(account.message)
        parts.append(_fold(title, _section(_evidence(account, is_brief=True)), footer))
    if card.unlisted:
        more = f"{counted(card.unlisted, 'more finding')}, in the recording's .findings"
        parts.append(_tag("div", f"{footer};{_MUTED}", more))
    if card.notes:
        title = _tag("span", _MUTED, counted(card.note_count, "note"))
        parts.append(_fold(title, _section(_paragraphs(card.notes)), footer))
    return "".join(parts)


def _risks(card: Card) -> str:
    if not card.risks:
        return ""
    # The first one's message is the folded line.
    titles = ["", *(_row("Also", _prose(risk.message)) for risk in card.risks[1:])]
    parts = [_section(t + _evidence(risk, is_brief=True)) for t, risk in zip(titles, card.risks)]
    if unlisted := card.risk_count - len(card.risks):
        more = f"{counted(unlisted, 'more risk')}, in the recording's .risks"
        parts.append(_section(_tag("div", _MUTED, more)))
    title = _tag("span", _MUTED, _prose(risk_line(card)))
    return _fold(title, "".join(parts), f"padding:6px 14px;border-top:{_RULE}")


def _evidence(account: Account, is_brief: bool = False) -> str:
    where = "".join(_source(line, bool(depth)) for depth, line in enumerate(account.lines))
    where += _tag("div", f"{_MUTED};margin-top:3px", escape(account.gradient))
    advice = f"padding:4px 10px;border-radius:4px;background-color:rgba({_GREEN},0.14)"
    path = "".join(_chip(link, bool(number)) for number, link in enumerate(account.chain))
    if account.whole_chain and not is_brief:
        title = _tag("span", f"{_MUTED};font-size:12px", f"All {account.chain_length:,} ops")
        path += _fold(title, "".join(map(_listed, account.whole_chain)), "")
    return "".join(
        [
            _row("Where", where, inset=4),
            _row("Try", _tag("div", advice, _prose(account.fix)), inset=4),
            _row("Tried", _tried(account)),
            _row("Edit", _diff(account.diff) if account.diff else "", inset=2),
            _row("Context", _paragraphs(account.details)),
            _row("Path", path, inset=4),
            _row("Elements", _values(account.elements)),
            _row("Inputs", _values(account.inputs)),
            _row("Ignore", escape(how_to_ignore(account)), _MUTED),
        ]
    )


def _tried(account: Account) -> str:
    sentence = _tag("div", "", _prose(account.tried))
    if account.curves is None:
        return sentence
    return sentence + plots.image_html(plots.png_of_curves(account.curves), account.tried)


def _diff(diff: Diff) -> str:
    more = f", and {counted(diff.unlisted, 'more line')}" if diff.unlisted else ""
    rows = [_tag("div", f"padding:2px 10px;{_MUTED}", escape(diff.filename) + more)]
    for sign, number, (before, change, after) in diff.lines:
        colour = {"-": _RED, "+": _GREEN}.get(sign, _GREY)
        marked = _tag("span", f"background-color:rgba({colour},0.3)", escape(change))
        margin = _tag("span", _MUTED, f"{number:<4}") + f" {sign} "
        look = f"padding:1px 10px;white-space:pre-wrap;background-color:rgba({colour},0.1)"
        rows.append(_tag("div", look, margin + escape(before) + marked + escape(after)))
    return _tag("div", f"{_MONO};border-radius:4px;overflow:hidden;{_SHADE}", "".join(rows))


def _source(line: Line, is_caller: bool) -> str:
    where = f"from {line.place}" if is_caller else line.place
    place = _tag("span", f"{_MUTED};margin-right:14px", escape(where))
    look = f"padding:2px 10px 0;{_MUTED}" if is_caller else f"padding:4px 10px;{_SHADE}"
    return _tag("div", f"{_MONO};border-radius:4px;{look}", f"{place} {escape(line.text)}")


def _chip(link: Link | int, has_arrow: bool) -> str:
    """A link of the chain. The origin is told by its label and its fill, as well as by colour."""
    if isinstance(link, int):
        look, name, summary = "border:1px dashed rgba(128,128,128,0.6)", "…", f"{link:,} more"
    else:
        name, summary = escape(link.tensor), escape(link.summary)
        if link.role == "origin":
            look = f"border:1px solid rgb({_RED});background-color:rgb({_RED});color:#fff"
            name, summary = _tag("b", "", name), f"origin: {summary}"
        elif link.role == "carrier":
            look = f"border:1px solid rgba({_RED},0.55);background-color:rgba({_RED},0.07)"
        else:
            look = f"border:{_RULE};{_SHADE}"
    inline = "display:inline-block;vertical-align:middle"
    text = _tag("div", _MONO, name) + _tag("div", "font-size:11px;opacity:0.85", summary)
    box = f"{inline};padding:3px 9px;border-radius:4px;line-height:16px;{look}"
    arrow = _tag("span", f"{inline};{_MUTED};margin:0 6px", "→" if has_arrow else "")
    return _tag("div", f"{inline};margin-bottom:4px", arrow + _tag("div", box, text))


def _listed(link: Link | int) -> str:
    if isinstance(link, int):
        return _tag("div", _MUTED, f"… {link:,} more")
    facts = _tag("span", f"{_MUTED};margin-left:8px", escape(f"{link.op_type}, {link.summary}"))
    weight = "font-weight:700" if link.role == "origin" else ""
    return _tag("div", weight, f"{_tag('span', _MONO, escape(link.tensor))} {facts}")


def _values(values: Iterable[str]) -> str:
    style = f"{_MONO};display:inline-block;margin-right:14px"
    return " ".join(_tag("span", style, escape(value)) for value in values)


def _figure(plot: Plot | None) -> str:
    if plot is None:
        return ""
    image = plots.image_html(plots.png_of(plot), plot.caption)
    return _tag("div", "", _prose(plot.caption)) + image


def _badge(status: Status) -> str:
    colour, sign = _LOOKS[status]
    style = (
        "display:inline-block;margin-right:6px;padding:0 8px;border-radius:4px;font-size:11px;"
        f"font-weight:700;letter-spacing:0.4px;color:#fff;background-color:rgb({colour})"
    )
    return _tag("span", style, f"{sign} {status.value}") + " "


def _paragraphs(sentences: Iterable[str]) -> str:
    return "".join(_tag("div", "", _prose(sentence)) for sentence in sentences)


def split_code(text: str) -> list[str]:
    """Every second piece is code: a call, a tensor, or a name of the user's in backticks."""
    return [piece.strip("`") if n % 2 else piece for n, piece in enumerate(_CODE.split(text))]


def _prose(text: str, size: int = 12) -> str:
    """Escapes text, and sets what is code in it as code."""
    code = _MONO.replace("12px", f"{size}px")
    pieces = (escape(piece).replace("\n", "<br>") for piece in split_code(text))
    return "".join(_tag("span", code, piece) if i % 2 else piece for i, piece in enumerate(pieces))


def _row(label: str, content: str, style: str = "", inset: int = 0) -> str:
    """`inset` lowers the label to the first line of content that has padding."""
    if not content:
        return ""
    look = f"float:left;padding-top:{inset}px;font-size:12px;font-weight:600;{_MUTED}"
    content = _tag("div", f"margin-left:80px;{style}", content)
    return _tag("div", "padding:4px 0", _tag("div", look, label) + content)


def _section(content: str) -> str:
    return _tag("div", f"padding:8px 14px;border-top:{_RULE}", content)


def _fold(title: str, content: str, style: str) -> str:
    # Without the `display`, Notebook 6 draws no triangle.
    summary = _tag("summary", f"display:list-item;cursor:pointer;{style}", title)
    return f"<details>{summary}{content}</details>"


def _tag(name: str, style: str, content: str) -> str:
    """An element around `content`, which is HTML. Around nothing there is no element."""
    return f'<{name} style="{style}">{content}</{name}>' if content else ""
