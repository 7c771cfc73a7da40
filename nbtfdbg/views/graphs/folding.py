"""Ops gathered into name scopes, of which few enough are open to draw."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nbtfdbg.graph.operation import Operation
from nbtfdbg.ops.state.variables import Declaration

MOST_BOXES = 300  # panning slows down past this
_MOST_MEMBERS = 100  # of one scope; more are cut into stretches
_STRETCHES = 20
_LEAST_FOLDED = 4  # ops
_OVERVIEW, _MAIN_OVERVIEW = 14, 48  # boxes that a level, or the main group, may open to unasked


@dataclass(eq=False)
class Group:
    """A name scope, or a stretch of a crowded scope's members. Its `id` is no op's name."""

    id: str
    label: str
    prefix: str
    ops: list[Operation]
    stretch: list[Member] | None = None

    @property
    def name(self) -> str:
        return self.prefix + self.label if self.stretch else self.prefix

    @property
    def variable(self) -> Operation | None:
        """If the scope is only a variable's, with the ops that initialize and read it."""
        namesake = next((op for op in self.ops if f"{op.name}/" == self.name), None)
        return namesake if namesake and isinstance(namesake.definition, Declaration) else None

    @functools.cached_property
    def members(self) -> list[Member]:
        members = self.stretch or self._by_scope()
        if len(members) <= _MOST_MEMBERS:
            return members
        size = -(-len(members) // _STRETCHES)
        return [self._joined(members[at : at + size]) for at in range(0, len(members), size)]

    def _by_scope(self) -> list[Member]:
        parts: dict[str, list[Operation]] = {}
        for op in self.ops:  # An op that is named as its scope, as a variable is, goes inside it.
            parts.setdefault(op.name[len(self.prefix) :].partition("/")[0], []).append(op)
        members: list[Member] = []
        for ops in parts.values():
            prefix = _shared_scope(ops)
            group = Group(f"{prefix}:", prefix[len(self.prefix) : -1], prefix, ops)
            is_worth_a_box = len(ops) >= (2 if group.variable else _LEAST_FOLDED)
            members += [group] if is_worth_a_box and len(prefix) > len(self.prefix) else ops
        return members

    def _joined(self, members: list[Member]) -> Member:
        if len(members) == 1:
            return members[0]
        first, last = self.label_of(members[0]), self.label_of(members[-1])
        ops = [op for member in members for op in ops_of(member)]
        return Group(f"{self.prefix}{first}:{last}", f"{first} … {last}", self.prefix, ops, members)

    def label_of(self, member: Member) -> str:
        if isinstance(member, Group):
            return member.label
        return member.name[len(self.prefix) :] or member.name.rpartition("/")[2]


Member = Group | Operation


def _shared_scope(ops: list[Operation]) -> str:
    names = [f"{op.name}/" for op in ops]
    pairs = zip(min(names).split("/")[:-1], max(names).split("/")[:-1])
    return "".join(f"{part}/" for part, _ in itertools.takewhile(lambda p: p[0] == p[1], pairs))


def ops_of(member: Member) -> list[Operation]:
    return member.ops if isinstance(member, Group) else [member]


def id_of(member: Member) -> str:
    return member.id if isinstance(member, Group) else member.name


class Folding:
    """`opened` holds the ids of the open groups, oldest first. None opens an overview."""

    def __init__(
        self, ops: Sequence[Operation], is_flat: bool, opened: Iterable[str] | None = None
    ) -> None:
        self.root = Group(":", "", "", list(ops))
        if is_flat:
            self.root.members = list(ops)
        self.opened = dict.fromkeys(opened or ())
        if opened is None:
            self._open_overview()
        self._trim()

    def visible(self) -> list[tuple[Member, Group]]:
        """Each member with its group. An open group comes before its members."""
        found = [(member, self.root) for member in self.root.members]
        for member, _ in found:
            if isinstance(member, Group) and member.id in self.opened:
                found += [(inner, member) for inner in member.members]
        return found

    def toggle(self, id: str) -> None:
        group = next((each for each, _ in self.visible() if id_of(each) == id), None)
        if not isinstance(group, Group):
            raise LookupError(f"No scope {id.rstrip(':')!r} is shown.")
        if id in self.opened:
            del self.opened[id]
        else:
            self.reveal(group.ops[0], until=group)

    def reveal(self, op: Operation, until: Group | None = None) -> None:
        """Opens the groups around `op`. Those opened longest ago close, if room is short."""
        group: Member | None = self.root
        path = []
        while isinstance(group, Group):
            path.append(group.id)
            if group is until:
                break
            group = next((each for each in group.members if op in ops_of(each)), None)
        for id in reversed(path[1:]):
            self.opened.pop(id, None)
            self.opened[id] = None
        self._trim(keeping=path)

    def _trim(self, keeping: Sequence[str] = ()) -> None:
        for id in list(self.opened):
            if len(self.visible()) <= MOST_BOXES:
                return
            if id not in keeping:
                del self.opened[id]

    def _open_overview(self) -> None:
        """Opens a whole level while it fits, or else a group that holds most of the graph."""
        while True:
            shown = [member for member, _ in self.visible() if id_of(member) not in self.opened]
            closed = [m for m in shown if isinstance(m, Group) and m.variable is None]
            main = [group for group in closed if 2 * len(group.ops) > len(self.root.ops)]
            for groups, most in (closed, _OVERVIEW), (main, _MAIN_OVERVIEW):
                if groups and len(shown) + sum(len(g.members) - 1 for g in groups) <= most:
                    self.opened.update(dict.fromkeys(group.id for group in groups))
                    break
            else:
                return
