"""The order in which nodes run, and which of them share a compiled program."""

from __future__ import annotations

import bisect
import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nbtfdbg.graph.errors import InvalidArgumentError
from nbtfdbg.runtime.nodes import Frame, Level, Node, Slot, reads_resource


@dataclass(eq=False)
class Group:
    """Nodes that are bound together. An `isolated` one is rebound when a run-time value changes."""

    nodes: list[Node]
    isolated: bool = False


@dataclass(eq=False)
class LoopSchedule:
    enters: list[Node]
    body: list[Entry]


Entry = Node | Group | LoopSchedule
_ALONE = None  # the class of nodes that join no group


def schedule(frame: Frame) -> list[Entry]:
    """Orders a frame so that groups are long and variables are written as late as possible.

    Late writes make a step's outputs describe the variables as they were before it, and let
    reads share a variable's memory.
    """
    items: list[Node | Frame] = [node for node in frame.nodes if node.role != "Enter"]
    items += frame.children.values()
    waiting = {item: _prerequisites(item, frame) for item in items}
    followers = defaultdict(list)
    for item, prerequisites in waiting.items():
        for prerequisite in prerequisites:
            followers[prerequisite].append(item)

    ready: dict[tuple[int, Any], list[tuple[int, Any]]] = {}

    def make_ready(item: Node | Frame) -> None:
        first = item if isinstance(item, Node) else item.nodes[0]
        kind = item.guard if isinstance(item, Node) and _joins_group(item) else _ALONE
        heapq.heappush(ready.setdefault((_lateness(item), kind), []), (first.op.id, item))

    for item in items:
        if not waiting[item]:
            make_ready(item)
    entries: list[Entry] = []
    current = _ALONE
    while ready:
        key = min(ready, key=lambda k: (k[0], _preference(k, current), ready[k][0][0]))
        _, item = heapq.heappop(ready[key])
        if not ready[key]:
            del ready[key]
        if key[1] is not _ALONE and key[1] == current:
            entries[-1].nodes.append(item)  # type: ignore[union-attr]
        else:
            entries.append(_entry(item))
        current = key[1]
        for follower in followers[item]:
            waiting[follower].discard(item)
            if not waiting[follower]:
                make_ready(follower)
    if stuck := next((item for item in items if waiting[item]), None):
        op = (stuck if isinstance(stuck, Node) else stuck.nodes[0]).op
        raise InvalidArgumentError(None, op, f"A loop before {op.name} needs its own result.")
    return entries


def _preference(key: tuple[int, Any], current: Any) -> int:
    """Carry on with the group; else do lone nodes, so that the next group can be long."""
    is_late, kind = key
    if kind is _ALONE:
        return 3 if is_late else 1
    return 0 if kind == current else 2


def _prerequisites(item: Node | Frame, frame: Frame) -> set[Node | Frame]:
    nodes = [item] if isinstance(item, Node) else [n for n in item.nodes if n.role == "Enter"]
    return {
        before if before.frame is frame else before.frame
        for node in nodes
        for before in node.after
        if before.role != "Enter" or before.frame is not frame
    }


def _lateness(item: Node | Frame) -> int:
    """Nothing in a pass waits for a back edge, so those are put off, and split no group."""
    return 2 if _writes(item) else int(isinstance(item, Node) and item.role == "NextIteration")


def _writes(item: Node | Frame) -> bool:
    if isinstance(item, Node):
        return bool(item.updated)
    return any(map(_writes, item.nodes)) or any(map(_writes, item.children.values()))


def _joins_group(node: Node) -> bool:
    if node.role:
        return False
    is_settled = all(node.inputs[i].level < Level.DYNAMIC for i in node.static)
    return node.level < Level.DYNAMIC or (is_settled and node.can_bind)


def _entry(item: Node | Frame) -> Entry:
    if isinstance(item, Frame):
        return LoopSchedule([node for node in item.nodes if node.role == "Enter"], schedule(item))
    if _joins_group(item):
        return Group([item])
    if item.can_bind and not item.definition.overrides("compute"):
        return Group([item], isolated=True)
    return item


def _in_order(entries: list[Entry]) -> Iterator[tuple[Node, bool]]:
    """Each node, and whether its outputs may share its inputs' memory."""
    for entry in entries:
        if isinstance(entry, Group):
            yield from ((node, node.definition.is_view) for node in entry.nodes)
        elif isinstance(entry, LoopSchedule):
            yield from ((node, True) for node in entry.enters)
            yield from _in_order(entry.body)
        else:
            yield entry, entry.role != "NextIteration"


def protect_reads(entries: list[Entry]) -> None:
    """Makes a read of a resource variable copy, if a write comes while its value is still needed.

    Reference variables get no such copy, since in TensorFlow their readers see later writes.
    """
    ordered = list(_in_order(entries))
    writes: dict[str | None, list[int]] = defaultdict(list)
    ends: dict[Frame, int] = {}
    for position, (node, _) in enumerate(ordered):
        frame: Frame | None = node.frame
        while frame is not None:
            ends[frame], frame = position, frame.parent
        for index in node.updated:
            writes[node.inputs[index].variable].append(position)
    needed_until: dict[Slot, float] = defaultdict(float)
    for position, (node, shares_memory) in reversed(list(enumerate(ordered))):
        uses = [math.inf if slot.is_fetched else needed_until[slot] for slot in node.outputs]
        last = max([ends[node.frame] if node.role == "Enter" else position, *uses])
        for slot in node.inputs:
            needed_until[slot] = max(needed_until[slot], last if shares_memory else position)
        if reads_resource(node):
            name = node.inputs[0].variable
            rivals = list(writes.values()) if name is None else [writes[name], writes[None]]
            node.copies_output = any(
                bisect.bisect(found, position) < bisect.bisect(found, last) for found in rivals
            )
