"""A `Report`, to and from JSON, and what of one may be shared."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from nbtfdbg.diagnosis.report import Report
from nbtfdbg.graph.disclosure import Disclosure
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.screening import has_computed
from nbtfdbg.runs.store import Stop, last_interrupt
from nbtfdbg.storage.findings import decode_finding, disclosed, encode_finding
from nbtfdbg.storage.graphs import SourceReader, SourceWriter
from nbtfdbg.storage.values import decode_error, encode_error, optional


def disclosed_report(report: Report, disclosure: Disclosure) -> Report:
    """With only what may be shared. Add the lines of all else that is shared first."""
    for finding in *report.findings, *report.notes, *report.risks:
        disclosure.add(filter(None, (finding.source, *finding.callers)))
    return dataclasses.replace(
        report,
        findings=tuple(disclosed(each, disclosure) for each in report.findings),
        notes=tuple(disclosed(each, disclosure) for each in report.notes),
        risks=tuple(disclosed(each, disclosure) for each in report.risks),
        unchecked=tuple(map(disclosure.text, report.unchecked)),
        remarks=tuple(map(disclosure.text, report.remarks)),
        unsought=tuple(map(disclosure.text, report.unsought)),
    )


def encode_report(report: Report, sources: SourceWriter, disclosure: Disclosure) -> dict[str, Any]:
    stop = report.stop
    return {
        "findings": [encode_finding(each, sources.line) for each in report.findings],
        "notes": [encode_finding(each, sources.line) for each in report.notes],
        "risks": [encode_finding(each, sources.line) for each in report.risks],
        "caveats": report.remarks,
        "unchecked": report.unchecked,
        "unsought": report.unsought,
        "scope": report.scope,
        "checked_runs": report.checked_runs,
        "has_checked_values": report.has_checked_values,
        "script_error": stop and encode_error(stop.error, disclosure),
        "stopped": stop and {"program": stop.program, "run": stop.run},
    }


def decode_report(
    encoded: dict[str, Any], runs: Sequence[StoredRun], sources: SourceReader
) -> Report:
    stop = last_interrupt(runs)
    if encoded["script_error"]:
        where = encoded.get("stopped") or {"program": "script", "run": None}
        error = decode_error(encoded["script_error"])
        stop = Stop(error, str(where["program"]), optional(int, where["run"]))
    has_checked_values = encoded.get("has_checked_values")
    if has_checked_values is None:
        has_checked_values = any(map(has_computed, runs))
    return Report(
        runs=len(runs),
        checked_runs=int(encoded.get("checked_runs", len(runs))),
        has_checked_values=bool(has_checked_values),
        findings=tuple(decode_finding(each, runs, sources.line) for each in encoded["findings"]),
        notes=tuple(decode_finding(each, runs, sources.line) for each in encoded["notes"]),
        risks=tuple(decode_finding(each, runs, sources.line) for each in encoded.get("risks", ())),
        unchecked=tuple(map(str, encoded["unchecked"])),
        remarks=tuple(map(str, encoded["caveats"])),
        scope=str(encoded["scope"]),
        stop=stop,
        unsought=tuple(map(str, encoded.get("unsought", ()))),
    )
