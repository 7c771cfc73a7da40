"""A finding's trial and edit, to and from JSON, and what of an edit may be shared."""

from __future__ import annotations

from typing import Any

from nbtfdbg.advice.edits.edit import Edit, diff_lines, split_lines, unified
from nbtfdbg.diagnosis.findings import Trial
from nbtfdbg.graph.disclosure import Disclosure
from nbtfdbg.storage.values import encode_number, ints, optional


def disclosed_edit(edit: Edit, disclosure: Disclosure) -> Edit | None:
    """Without whole sources, its diff has only the lines that change, cut as any others are. None
    if that leaves nothing."""
    name = disclosure.name_of(edit.filename)
    if edit.text is None or edit.original is None:  # so it has been cut before
        return edit
    old, new = split_lines(edit.original), split_lines(edit.text)
    if disclosure.whole_sources:
        return edit._replace(filename=name, diff=unified(name, old, new))
    bare = unified(name, old, new, context=0)
    changed = diff_lines(bare)
    told = {
        sign: disclosure.statements(lines, [each.number for each in changed if each.sign == sign])
        for sign, lines in (("-", old), ("+", new))
    }
    if not any(told[each.sign][each.number] for each in changed):
        return None
    header, texts = split_lines(bare)[:2], (told[each.sign][each.number] for each in changed)
    body = (line for line in split_lines(bare)[2:] if not line.startswith("\\"))
    lines = [line if line.startswith("@") else f"{line[0]}{next(texts)}\n" for line in body]
    return Edit(name, "".join(header + lines), is_cell=edit.is_cell)


def decode_edit(encoded: dict[str, Any]) -> Edit:
    texts = (optional(str, encoded[name]) for name in ("text", "original"))
    filename, diff = str(encoded["filename"]), str(encoded["diff"])
    return Edit(filename, diff, next(texts), next(texts), bool(encoded["is_cell"]))


def encode_trial(trial: Trial) -> dict[str, Any]:
    return {
        "change": trial.change,
        "steps": int(trial.steps),
        "before": encode_number(trial.before),
        "after": encode_number(trial.after),
        "measure": trial.measure,
        "at_steps": ints(trial.at_steps),
        "curve_before": list(map(encode_number, trial.curve_before)),
        "curve_after": list(map(encode_number, trial.curve_after)),
    }


def decode_trial(encoded: dict[str, Any]) -> Trial:
    return Trial(
        change=str(encoded["change"]),
        steps=int(encoded["steps"]),
        before=float(encoded["before"]),
        after=float(encoded["after"]),
        measure=str(encoded["measure"]),
        at_steps=ints(encoded["at_steps"]),
        curve_before=tuple(map(float, encoded["curve_before"])),
        curve_after=tuple(map(float, encoded["curve_after"])),
    )
