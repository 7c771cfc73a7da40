"""Phrases that several kinds of finding share."""

from __future__ import annotations

from typing import Any

from nbtfdbg.advice.dialects import dialect_of
from nbtfdbg.advice.wordings import worded
from nbtfdbg.diagnosis.findings import ElementValue, Finding, Link
from nbtfdbg.graph.faults import as_real
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.libraries import is_users
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.source import SourceLine
from nbtfdbg.graph.wording import summary_of
from nbtfdbg.kernels.statistics import tensor_stats
from nbtfdbg.replay.causes import TracedElement, op_behind
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.trace import Value


def advice_for(run: StoredRun, fix: Fix | str) -> str:
    """A fix in the dialect of the program that made `run`."""
    return worded(fix, dialect_of(run))


def finding_at(
    op: Operation, kind: str, run: StoredRun, message: str, fix: Fix | str, **more: Any
) -> Finding:
    """A finding that blames `op`. `more` may give another `op_type`."""
    stack, unknown = stack_for(op.original, run)
    more["details"] = (*more.get("details", ()), *unknown)
    fields: dict[str, Any] = {
        "fix": advice_for(run, fix),
        "op_type": op.type,
        "forward_op": op.original.name if op.forward else None,
        "callers": stack[1:],
        "layer": op.original.layer,
        "replica": op.replica,
    }
    return Finding(
        kind, run, op.name, source=next(iter(stack), None), message=message, **fields | more
    )


def stack_for(op: Operation, run: StoredRun) -> tuple[tuple[SourceLine, ...], list[str]]:
    """In Keras, an op's own lines are followed by the call that is running. Also gives a sentence
    if the line to change is not known."""
    if run.job is None:
        return op.stack, []
    own = tuple(line for line in op.stack if is_users(line.filename))
    unshared = (line for line in own if line not in run.job.stack)  # the callers of both come last
    stack = tuple(dict.fromkeys((*own[:1], *unshared, *run.job.stack)))
    if own or not op.inputs:
        return stack, []
    maker = f"made the layer {op.layer}" if op.layer else "compiled the model"
    return stack, [
        f"The line that {maker} is not known, since it ran before nbtfdbg was loaded or recording. "
        "The line given is the one that ran the model."
    ]


def element_value(element: TracedElement) -> ElementValue:
    number = element.number if element.number.dtype.kind in "iu" else float(as_real(element.number))
    return ElementValue(element.value.name, element.position, number)


def link(value: Value, role: str, summary: str | None = None) -> Link:
    op = op_behind(value)
    summary = summary or summary_of(tensor_stats(value.array))
    return Link(op.name, op.type, value.name, role, summary)
