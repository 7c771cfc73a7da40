"""Phrases that several kinds of finding share."""

from __future__ import annotations

from typing import Any

from nbtfdbg.diagnosis.findings import ElementValue, Finding, Link
from nbtfdbg.graph.faults import as_real, format_number, format_position
from nbtfdbg.graph.operation import Operation
from nbtfdbg.kernels.statistics import TensorStats, tensor_stats
from nbtfdbg.replay.causes import Spot
from nbtfdbg.runs.run import Run
from nbtfdbg.runs.trace import Position, Value


def finding_at(op: Operation, kind: str, run: Run, message: str, fix: str, **more: Any) -> Finding:
    """A finding that blames `op`. `more` may give another `op_type`."""
    fields: dict[str, Any] = {
        "op_type": op.type,
        "forward_op": op.original.name if op.forward else None,
        "callers": op.original.stack[1:],
        "layer": op.original.layer,
        "replica": op.replica,
    }
    return Finding(kind, run, op.name, source=op.source, message=message, fix=fix, **fields | more)


def nonfinite_counts(stats: TensorStats) -> str:
    """As in "3 NaN and 1 -Inf"."""
    counts = {"NaN": stats.nan, "+Inf": stats.pos_inf, "-Inf": stats.neg_inf}
    return listed([f"{count:,} {name}" for name, count in counts.items() if count])


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def some_of(items: list[str], most: int = 4) -> str:
    """As in "a, b, c and 7 more"."""
    rest = items[most - 1 :]
    return listed([*items[: most - 1], f"{len(rest):,} more"] if len(rest) > 1 else items)


def place(position: Position) -> str:
    """A position in data, as people look for it."""
    if len(position) == 2:
        return f"row {position[0]}, column {position[1]}"
    return f"row {position[0]}" + (f", at {format_position(position)}" * (len(position) > 2))


def element(spot: Spot) -> ElementValue:
    number = spot.number
    return ElementValue(
        spot.value.name,
        spot.position,
        number if number.dtype.kind in "iu" else float(as_real(number)),
    )


def link(value: Value, role: str, summary: str | None = None) -> Link:
    op = value.tensor.op if value.event is None else value.event.op
    return Link(op.name, op.type, value.name, role, summary or _summary(tensor_stats(value.array)))


def _summary(stats: TensorStats) -> str:
    if counts := nonfinite_counts(stats):
        return counts
    if stats.size == 0:
        return "empty"
    if stats.min == stats.max:
        return format_number(stats.min)
    return f"{format_number(stats.min)} to {format_number(stats.max)}"
