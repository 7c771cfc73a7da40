"""The boxes and wires of an exploration, with their texts and their places."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.layer_names import Placement
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.shapes import describe
from nbtfdbg.graph.wording import counted
from nbtfdbg.ops.state.variables import Declaration
from nbtfdbg.views.card import printable
from nbtfdbg.views.graphs.exploration import Exploration, is_constant
from nbtfdbg.views.graphs.folding import Group, Member, id_of
from nbtfdbg.views.graphs.layers import ShapeOf, declared_shape, layer_kind, size_text, weights_text
from nbtfdbg.views.graphs.layout import Rectangle, Route, Size, lay_out

# All text is monospaced, so that its width is known without a browser.
TITLE_SIZE, SMALL_SIZE, _ADVANCE = 11.5, 10, 0.605
PADDING, LINE = 9, 14
MARK_COLUMNS = 18  # are kept free in each box, so that another step needs no other layout
_TITLE_COLUMNS, _TYPE_COLUMNS, _WEIGHT_COLUMNS = 30, 26, 44
_CUT_SCOPE = re.compile(r"^…[^/ ]*/(?=.{8})")  # half of a scope's name only widens a box
_LONGEST_SPAN = 8  # ranks; a longer wire becomes a pair of stubs
# Of all wires together, since routing takes the time. A graph past the first is cut to the second.
_MOST_SPANS, _TANGLED_SPANS = 800, 200


@dataclass
class Box:
    """`kind` is op, input, variable, unsupported, scope, frame (an open scope) or stub.

    `constants` is the third line, which for a layer has its weights.
    """

    id: str
    kind: str
    title: str
    subtitle: str = ""
    constants: str = ""
    ops: list[Operation] = field(default_factory=list)
    parent: int | None = None
    hidden: tuple[int, int] = (0, 0)  # neighbours upstream and downstream
    name: str = ""  # of a scope, in full
    output: Tensor | None = None  # of a layer
    leads_to: str = ""  # for a stub, the id of the box at the wire's other end
    place: Rectangle = field(default=Rectangle(0, 0, 0, 0))


@dataclass
class Wire:
    """One without tensors is a control dependency."""

    source: int
    target: int
    tensors: list[Tensor]
    label: str = ""
    route: Route = field(default=Route([], None))


class Scene(NamedTuple):
    bounds: Rectangle
    boxes: list[Box]
    wires: list[Wire]


def scene_of(exploration: Exploration, shape_of: ShapeOf | None = None) -> Scene:
    """`shape_of` gives the shapes in a run, if there is one. Its boxes leave room for marks."""
    folding = exploration.folding
    boxes: list[Box] = []
    numbers: dict[str, int] = {}
    for member, group in folding.visible():
        box = _box(member, group, exploration, shape_of or declared_shape)
        box.parent, numbers[box.id] = numbers.get(group.id), len(boxes)
        boxes.append(box)
    wires = _with_stubs(boxes, _wires(boxes))
    labelled: set[tuple[int, Tensor]] = set()
    for wire in wires:
        if len(wire.tensors) > 1:
            wire.label = counted(len(wire.tensors), "tensor")
        elif wire.tensors and (key := (wire.source, wire.tensors[0])) not in labelled:
            labelled.add(key)
            shape = (shape_of or declared_shape)(key[1])
            wire.label = fitted(describe(shape), _TYPE_COLUMNS) if shape else ""
    layout = lay_out(
        [(_size(box, shape_of is not None), box.parent) for box in boxes],
        [(w.source, w.target, (width_of(w.label) + 4, 12) if w.label else None) for w in wires],
    )
    for box, place in zip(boxes, layout.rectangles):
        box.place = place
    for wire, route in zip(wires, layout.routes):
        wire.route = route
    return Scene(layout.bounds, boxes, wires)


def fitted(text: str, most: int) -> str:
    """Cut at its start, since a name's end says most."""
    text = printable(text[-most - 1 :])
    return text if len(text) <= most else "…" + text[1 - most :]


def width_of(text: str, size: float = SMALL_SIZE) -> float:
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return round((len(text) + wide) * size * _ADVANCE)


def constant_text(tensor: Tensor) -> str:
    """A few numbers as they are, and anything else by its shape."""
    op = tensor.op if tensor.op.type == "Const" else tensor.op.inputs[0].op
    value = op.outputs[0].known_value
    if isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and value.size <= 4:
        numbers = ",".join(map(format_number, value.flat))
        return f"({numbers})" if value.ndim else numbers
    return tensor.dtype.name + (describe(tensor.dims) if tensor.dims else "")


def _box(member: Member, group: Group, exploration: Exploration, shape_of: ShapeOf) -> Box:
    title = _CUT_SCOPE.sub("…/", fitted(group.label_of(member), _TITLE_COLUMNS))
    if isinstance(member, Group):
        kind = "frame" if member.id in exploration.folding.opened else "scope"
        if place := member.placement:
            return _layer_box(member, place, kind, title, shape_of)
        size = size_text(member)
        if member.variable is not None:
            size = f"variable, {size}"
        return Box(member.id, kind, title, size, ops=member.ops, name=member.name)
    constants = [constant_text(t) for t in member.inputs[:8] if is_constant(t.op)]
    if member.type == "Const":
        constants = [constant_text(member.outputs[0])]
    upstream, downstream = (len(exploration.hidden(member, way)) for way in (True, False))
    return Box(
        id_of(member),
        _kind(member),
        title,
        fitted(member.type, _TYPE_COLUMNS),
        fitted("const " + " ".join(constants), _TITLE_COLUMNS + 4) if constants else "",
        [member],
        hidden=(upstream, downstream),
    )


def _layer_box(group: Group, place: Placement, kind: str, title: str, shape_of: ShapeOf) -> Box:
    what = fitted(layer_kind(place), _TYPE_COLUMNS)
    box = Box(group.id, kind, title, what, ops=group.ops, name=group.name)
    if kind == "scope" and not place.is_gradient:
        box.constants = printable(weights_text(group, shape_of, _WEIGHT_COLUMNS))
        box.output = next(iter(place.layer.outputs), None)
    return box


def _kind(op: Operation) -> str:
    if op.definition is None:
        return "unsupported"
    if isinstance(op.definition, Declaration):
        return "variable"
    return "input" if op.type.startswith("Placeholder") else "op"


def _size(box: Box, has_marks: bool) -> Size:
    if box.kind == "stub":
        return width_of(box.title) + 2 * PADDING, 18
    sign = "  " if box.kind in ("scope", "frame") else ""
    room = " " * (MARK_COLUMNS + 1 if has_marks else 0)
    widths = [width_of(sign + box.title, TITLE_SIZE), width_of(box.subtitle + room)]
    height = 38 + LINE if box.constants else 38
    return max(*widths, width_of(box.constants), 60) + 2 * PADDING, height


def _wires(boxes: list[Box]) -> list[Wire]:
    holders = {op: n for n, box in enumerate(boxes) if box.kind != "frame" for op in box.ops}
    carried: dict[tuple[int, int], dict[Tensor, None]] = defaultdict(dict)
    for op, target in holders.items():
        for tensor in op.inputs:
            if (source := holders.get(tensor.op, target)) != target:
                carried[source, target][tensor] = None
        for awaited in op.control_inputs:
            if (source := holders.get(awaited, target)) != target:
                carried.setdefault((source, target), {})
    return [Wire(*ends, list(tensors)) for ends, tensors in carried.items()]


def _with_stubs(boxes: list[Box], wires: list[Wire]) -> list[Wire]:
    """Cuts the longest wires, and adds to `boxes` a stub on each side of a box that lost some."""
    ranks = _ranks(boxes, wires)
    spans = [max(abs(ranks[wire.target] - ranks[wire.source]), 1) for wire in wires]
    is_tangled = sum(span for span in spans if span <= _LONGEST_SPAN) > _MOST_SPANS
    cut, total = set(), 0
    for number in sorted(range(len(wires)), key=spans.__getitem__):
        total += spans[number]
        if spans[number] > _LONGEST_SPAN or (is_tangled and total > _TANGLED_SPANS):
            cut.add(number)
    lost: dict[tuple[int, bool], list[Wire]] = defaultdict(list)
    for wire in (wires[number] for number in sorted(cut)):
        lost[wire.source, True].append(wire)
        lost[wire.target, False].append(wire)
    kept = [wire for number, wire in enumerate(wires) if number not in cut]
    for (near, is_outgoing), (first, *others) in lost.items():
        far, stub = boxes[first.target if is_outgoing else first.source], len(boxes)
        title = f"{'to' if is_outgoing else 'from'} {fitted(far.title, 18)}"
        if others:
            title += f" +{len(others)}"
        boxes.append(Box(f":{stub}", "stub", title, parent=boxes[near].parent, leads_to=far.id))
        tensors = list(dict.fromkeys(t for wire in (first, *others) for t in wire.tensors))
        kept.append(Wire(near, stub, tensors) if is_outgoing else Wire(stub, near, tensors))
    return kept


def _ranks(boxes: list[Box], wires: list[Wire]) -> list[int]:
    """Roughly the layout's rows. A wire against the order in which ops were made closes a loop."""
    made = [*map(_first_use, boxes)]
    before, after = defaultdict(list), defaultdict(list)
    for wire in wires:
        if made[wire.source] < made[wire.target]:
            before[wire.target].append(wire.source)
            after[wire.source].append(wire.target)
    ranks, order = [0] * len(boxes), sorted(range(len(boxes)), key=made.__getitem__)
    for box in order:
        ranks[box] = max((ranks[source] + 1 for source in before[box]), default=0)
    for box in reversed(order):  # A variable sits just above its first use, not at the top.
        if after[box] and len(after[box]) >= len(before[box]):
            ranks[box] = min(ranks[target] for target in after[box]) - 1
    return ranks


def _first_use(box: Box) -> int:
    """When it first took something from outside. A scope may read its own weights long before."""
    inside = set(box.ops)
    users = (op for op in box.ops for x in op.inputs if not (x.op in inside or is_constant(x.op)))
    return next(users, box.ops[0]).id
