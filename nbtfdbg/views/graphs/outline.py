"""An exploration as text, for a terminal."""

from __future__ import annotations

from nbtfdbg.graph.shapes import describe
from nbtfdbg.views.card import counted, short_name
from nbtfdbg.views.graphs.exploration import Exploration, is_constant
from nbtfdbg.views.graphs.folding import Group, Member, ops_of
from nbtfdbg.views.graphs.scene import constant_text

_MOST_LINES = 100
_MOST_INPUTS = 6


def outline_of(exploration: Exploration) -> str:
    """One line for each box, in the order in which the ops were made."""
    folding = exploration.folding
    members = [m for m, _ in folding.visible() if getattr(m, "id", None) not in folding.opened]
    members.sort(key=lambda member: ops_of(member)[0].id)
    shown, total = len(exploration.ops), exploration.graph.version
    part = f"{shown:,} of " if shown < total else ""
    lines = [f"Graph: {part}{counted(total, 'op')}"]
    lines += [f"  {_line(member)}" for member in members[:_MOST_LINES]]
    if rest := len(members[_MOST_LINES:]):
        lines.append(f"  and {rest:,} more")
    return "\n".join(lines)


def _line(member: Member) -> str:
    if isinstance(member, Group):
        return f"{short_name(member.name)} ({counted(len(member.ops), 'op')})"
    inputs = [
        constant_text(tensor) if is_constant(tensor.op) else tensor.name.removesuffix(":0")
        for tensor in member.inputs
    ] + [f"^{op.name}" for op in member.control_inputs]
    listed = ", ".join(
        [*map(short_name, inputs[:_MOST_INPUTS]), *["…"][: len(inputs[_MOST_INPUTS:])]]
    )
    result = "".join(f"  {t.dtype.base_dtype.name}{describe(t.dims)}" for t in member.outputs[:1])
    return f"{short_name(member.name)} = {short_name(member.type)}({listed}){short_name(result)}"
