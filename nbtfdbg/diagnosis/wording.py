"""Phrases that several kinds of finding share."""

from __future__ import annotations

from typing import Any

from nbtfdbg.advice.dialects import dialect_of
from nbtfdbg.advice.wordings import worded
from nbtfdbg.diagnosis.findings import ElementValue, Finding, Link
from nbtfdbg.graph.faults import as_real, format_position
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.wording import summary_of
from nbtfdbg.kernels.statistics import tensor_stats
from nbtfdbg.replay.causes import TracedElement, op_behind
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.trace import Position, Value


def advice_for(run: StoredRun, fix: Fix | str) -> str:
    """A fix in the dialect of the program that made `run`."""
    return worded(fix, dialect_of(run))


def finding_at(
    op: Operation, kind: str, run: StoredRun, message: str, fix: Fix | str, **more: Any
) -> Finding:
    """A finding that blames `op`. `more` may give another `op_type`."""
    fields: dict[str, Any] = {
        "fix": advice_for(run, fix),
        "op_type": op.type,
        "forward_op": op.original.name if op.forward else None,
        "callers": op.original.stack[1:],
        "layer": op.original.layer,
        "replica": op.replica,
    }
    return Finding(kind, run, op.name, source=op.source, message=message, **fields | more)


def place(position: Position) -> str:
    """A position in data, as people look for it."""
    if len(position) == 2:
        return f"row {position[0]}, column {position[1]}"
    if len(position) > 2:
        return f"row {position[0]}, at {format_position(position)}"
    return f"row {position[0]}"


def element_value(element: TracedElement) -> ElementValue:
    number = element.number if element.number.dtype.kind in "iu" else float(as_real(element.number))
    return ElementValue(element.value.name, element.position, number)


def link(value: Value, role: str, summary: str | None = None) -> Link:
    op = op_behind(value)
    summary = summary or summary_of(tensor_stats(value.array))
    return Link(op.name, op.type, value.name, role, summary)
