"""An exploration as text, for a terminal."""

from __future__ import annotations

from nbtfdbg.graph.layer_names import is_variable
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.shapes import describe
from nbtfdbg.graph.wording import counted
from nbtfdbg.views.card import printable, short_name
from nbtfdbg.views.graphs.exploration import Exploration, is_constant
from nbtfdbg.views.graphs.folding import Group, Member, ops_of
from nbtfdbg.views.graphs.layers import declared_shape, layer_kind, size_text, weights_text
from nbtfdbg.views.graphs.scene import constant_text

_MOST_LINES = 100
_MOST_INPUTS = 6
_MOST_COLUMNS = 100  # of a layer's weights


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


def _result(tensor: Tensor) -> str:
    dtype = tensor.op.attrs["dtype"] if is_variable(tensor.op) else tensor.dtype
    return dtype.base_dtype.name + describe(declared_shape(tensor))


def _line(member: Member) -> str:
    if isinstance(member, Group) and (place := member.placement):
        outputs = [] if place.is_gradient else place.layer.outputs
        parts = [
            f"{member.name.removesuffix('/')}: {layer_kind(place)}",
            *map(_result, outputs[:1]),
        ]
        parts += filter(None, [weights_text(member, declared_shape, _MOST_COLUMNS)])
        return "  ".join(printable(part) for part in parts)
    if isinstance(member, Group):
        return f"{short_name(member.name)} ({size_text(member)})"
    inputs = [
        constant_text(tensor) if is_constant(tensor.op) else tensor.name.removesuffix(":0")
        for tensor in member.inputs
    ] + [f"^{op.name}" for op in member.control_inputs]
    listed = ", ".join(
        [*map(short_name, inputs[:_MOST_INPUTS]), *["…"][: len(inputs[_MOST_INPUTS:])]]
    )
    result = "".join(f"  {_result(tensor)}" for tensor in member.outputs[:1])
    return f"{short_name(member.name)} = {short_name(member.type)}({listed}){short_name(result)}"
