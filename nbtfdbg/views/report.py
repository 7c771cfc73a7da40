"""A recording for those who have no notebook: one HTML page, or JSON."""

from __future__ import annotations

import json
from html import escape
from typing import Any

from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.diagnosis.report import Report
from nbtfdbg.graph.disclosure import Disclosure
from nbtfdbg.graph.source import SourceLine, label_of, lines_of
from nbtfdbg.graph.source_files import with_gaps
from nbtfdbg.graph.wording import counted
from nbtfdbg.storage.findings import encode_finding
from nbtfdbg.storage.reports import disclosed_report
from nbtfdbg.storage.values import encode_number
from nbtfdbg.views import card_html
from nbtfdbg.views.card import card_of, printable
from nbtfdbg.views.evidence import evidence_parts
from nbtfdbg.views.stills import section

_REACH = 6  # lines of source around a finding's own
_MOST_SERIES = 20
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark }
body { max-width: 964px; margin: 24px auto; padding: 0 16px; font: 13px/20px system-ui, sans-serif }
h1 { font-size: 18px; overflow-wrap: anywhere }
table { border-collapse: collapse }
th, td { padding: 2px 10px; border-bottom: 1px solid rgba(128, 128, 128, 0.3) }
pre { margin: 0; padding: 6px 0; white-space: pre-wrap; background: rgba(128, 128, 128, 0.12) }
pre, code { font: 12px/18px Menlo, Consolas, 'DejaVu Sans Mono', monospace }
pre span { display: block; padding: 0 10px 0 calc(10px + 8ch); text-indent: -8ch }
pre .here { font-weight: 700; background: rgba(211, 47, 47, 0.16) }
ul { margin: 0 }
body, td:first-child { overflow-wrap: anywhere }
@media (max-width: 520px) { th, td { padding: 2px 3px !important; font-size: 10.5px } }
th { overflow-wrap: normal }
"""


def _disclosed(recording: Analysis, whole_sources: bool) -> Report:
    """It is cut before a card is made of it, since a path that a card has shortened is hard to
    find."""
    report, disclosure = recording.with_risks(), Disclosure(whole_sources)
    for graph in dict.fromkeys(
        each.run.graph for each in (*report.findings, *report.notes, *report.risks)
    ):
        disclosure.add_graph(graph)
    return disclosed_report(report, disclosure)


def page(recording: Analysis, title: str, whole_sources: bool = False) -> str:
    """It loads nothing and has no script."""
    # A replay for the evidence may add a caveat, so the card is made after it.
    evidence = evidence_parts(recording) if recording.runs else ""
    report = _disclosed(recording, whole_sources)
    card, findings = card_of(recording, report), report.findings
    shown = (*findings[: len(card.accounts)], *report.risks[: len(card.risks)])
    sources = [finding.source for finding in shown if finding.source]
    risks = [_text(str(risk)) for risk in report.risks[len(card.risks) :]]
    further = [_text(str(finding)) for finding in findings[len(card.accounts) :]]
    series = [each for each in recording.store.series.values() if each.runs]
    fetched = [
        f"{counted(len(each.runs), 'step')} of <code>{_text(', '.join(each.names))}</code>"
        for each in sorted(series, key=lambda each: -len(each.runs))[:_MOST_SERIES]
    ]
    body = [
        f"<h1>{_text(title)}</h1>",
        card_html.render(card).replace("<details>", "<details open>", 0 if findings else 1),
        _list("Further findings", further),
        _list("Further risks" if card.risks else "Risks", risks),
        *(_listing(file, sources) for file in dict.fromkeys(each.filename for each in sources)),
        evidence,
        _list(f"{counted(len(recording.runs), 'run')} in {len(series):,} series", fetched),
    ]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{card.status.value}: {_text(title)}</title><style>{_STYLE}</style></head>"
        f"<body>{''.join(body)}</body></html>\n"
    )


def _listing(filename: str, sources: list[SourceLine]) -> str:
    marked = {each.lineno for each in sources if each.filename == filename}
    spans = []
    for number, line in with_gaps(lines_of(filename), marked, _REACH):
        look = ' class="here"' if number in marked else ""
        text = "   …" if line is None else f"{number:>4}  {_text(line.rstrip())}"
        spans.append(f"<span{look}>{text}</span>")
    return section(printable(label_of(filename)), f"<pre>{''.join(spans)}</pre>") if spans else ""


def _list(title: str, items: list[str]) -> str:
    listed = "".join(f"<li>{item}</li>" for item in items)
    return section(title, f"<ul>{listed}</ul>") if items else ""


def _text(text: str) -> str:
    return escape(printable(text))


def as_json(recording: Analysis, whole_sources: bool = False, **more: Any) -> str:
    report = _disclosed(recording, whole_sources)
    card, curve = card_of(recording, report), recording.loss_curve()
    verdict = {
        "status": card.status.value,
        "summary": card.summary,
        **more,
        "runs": len(recording.runs),
        "findings": list(map(_finding, report.findings)),
        "notes": list(map(_finding, report.notes)),
        "risks": list(map(_finding, report.risks)),
        "caveats": report.caveats,
        "loss": curve
        and {
            "tensor": curve.tensor,
            "steps": curve.steps.tolist(),
            "values": list(map(encode_number, curve.values.tolist())),
        },
    }
    return json.dumps(verdict, allow_nan=False) + "\n"


def _finding(finding: Finding) -> dict[str, Any]:
    when = {"step": finding.step, "epoch": finding.epoch, "batch": finding.batch}
    return encode_finding(finding, _line) | when


def _line(line: SourceLine) -> dict[str, Any]:
    file = label_of(line.filename)
    return {"file": file, "line": line.lineno, "function": line.function, "text": line.text}
