"""Findings, to and from JSON. The command line prints the same form."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from nbtfdbg.diagnosis.findings import ElementValue, Finding, Growth, Link
from nbtfdbg.diagnosis.risks.witness import Alteration, Part, Witness
from nbtfdbg.graph.disclosure import Disclosure
from nbtfdbg.graph.source import SourceLine
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.storage.fixes import decode_edit, decode_trial, disclosed_edit, encode_trial
from nbtfdbg.storage.values import decode_number, encode_number, ints, optional

_TEXTS = ("kind", "op", "op_type", "message", "fix")
_NULLABLE = {
    "forward_op": str,
    "layer": str,
    "replica": str,
    "is_confirmed": bool,
    "confirmation": str,
}
_LINK = ("op", "op_type", "tensor", "role", "summary")


def disclosed(finding: Finding, disclosure: Disclosure) -> Finding:
    """The finding with only what `disclosure` allows in its sentences and lines."""
    witness = finding.witness
    return dataclasses.replace(
        finding,
        source=finding.source and disclosure.line(finding.source),
        callers=tuple(map(disclosure.line, finding.callers)),
        message=disclosure.text(finding.message),
        fix=disclosure.text(finding.fix),
        details=tuple(map(disclosure.text, finding.details)),
        confirmation=finding.confirmation and disclosure.text(finding.confirmation),
        trial=finding.trial
        and finding.trial._replace(change=disclosure.text(finding.trial.change)),
        edit=finding.edit and disclosed_edit(finding.edit, disclosure),
        witness=witness
        and dataclasses.replace(witness, condition=disclosure.text(witness.condition)),
    )


def encode_finding(finding: Finding, line: Callable[[SourceLine], Any]) -> dict[str, Any]:
    growth = finding.growth
    return {
        **{name: getattr(finding, name) for name in (*_TEXTS, *_NULLABLE)},
        "run": finding.run.index,
        "source": finding.source and line(finding.source),
        "callers": list(map(line, finding.callers)),
        "iteration": ints(finding.iteration),
        "count": int(finding.count),
        "rows": ints(finding.rows),
        "examples": ints(finding.examples),
        "details": list(finding.details),
        "elements": list(map(_encode_element, finding.elements)),
        "inputs": list(map(_encode_element, finding.inputs)),
        "witness": finding.witness and _encode_witness(finding.witness),
        "chain": [{name: getattr(link, name) for name in _LINK} for link in finding.chain],
        "trial": finding.trial and encode_trial(finding.trial),
        "edit": finding.edit and finding.edit._asdict(),
        "growth": growth
        and {
            "tensor": growth.tensor,
            "over": growth.over,
            "positions": ints(growth.positions),
            "magnitudes": list(map(encode_number, growth.magnitudes)),
        },
    }


def decode_finding(
    encoded: dict[str, Any], runs: Sequence[StoredRun], line: Callable[[Any], SourceLine]
) -> Finding:
    growth, witness = encoded["growth"] or None, encoded.get("witness")
    plain: dict[str, Any] = {name: str(encoded[name]) for name in _TEXTS}
    plain.update((name, optional(kind, encoded.get(name))) for name, kind in _NULLABLE.items())
    return Finding(
        **plain,
        run=runs[encoded["run"]],
        source=line(encoded["source"]) if encoded["source"] else None,
        callers=tuple(map(line, encoded["callers"])),
        iteration=ints(encoded["iteration"]),
        count=int(encoded["count"]),
        rows=ints(encoded["rows"]),
        examples=ints(encoded.get("examples", ())),
        details=tuple(map(str, encoded["details"])),
        elements=tuple(map(_decode_element, encoded["elements"])),
        inputs=tuple(map(_decode_element, encoded["inputs"])),
        witness=_decode_witness(witness, runs[encoded["run"]]) if witness else None,
        chain=tuple(Link(**{name: str(link[name]) for name in _LINK}) for link in encoded["chain"]),
        trial=decode_trial(encoded["trial"]) if encoded.get("trial") else None,
        edit=decode_edit(encoded["edit"]) if encoded.get("edit") else None,
        growth=growth
        and Growth(
            str(growth["tensor"]),
            str(growth["over"]),
            ints(growth["positions"]),
            tuple(map(float, growth["magnitudes"])),
        ),
    )


def _encode_witness(witness: Witness) -> dict[str, Any]:
    alterations = (each._replace(offset=encode_number(each.offset)) for each in witness.alterations)
    return {"condition": witness.condition, "alterations": [each._asdict() for each in alterations]}


def _decode_witness(encoded: dict[str, Any], run: StoredRun) -> Witness:
    def part(index: Sequence[int | None]) -> Part:
        return tuple(optional(int, each) for each in index)

    alterations = [
        Alteration(
            str(each["tensor"]),
            part(each["part"]),
            float(each["scale"]),
            float(decode_number(each["offset"])),
            optional(str, each["source"]),
            part(each["source_part"]),
        )
        for each in encoded["alterations"]
    ]
    return Witness(run, alterations, str(encoded["condition"]))


def _encode_element(element: ElementValue) -> dict[str, Any]:
    position, value = ints(element.position), encode_number(element.value)
    return {"tensor": element.tensor, "position": position, "value": value}


def _decode_element(encoded: dict[str, Any]) -> ElementValue:
    position, value = ints(encoded["position"]), decode_number(encoded["value"])
    return ElementValue(str(encoded["tensor"]), position, value)
