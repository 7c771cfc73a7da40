"""Ops gathered into Keras layers and name scopes, of which few enough are open to draw."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from nbtfdbg.graph.layer_names import LayerNames, Placement
from nbtfdbg.graph.operation import Operation
from nbtfdbg.ops.state.variables import Declaration

MOST_BOXES = 300  # panning slows down past this
_MOST_MEMBERS = 100  # of one scope; more are cut into stretches
_STRETCHES = 20
_LEAST_FOLDED = 4  # ops
_OVERVIEW, _MAIN_OVERVIEW = 14, 48  # boxes that a level, or the main group, may open to unasked


@dataclass(eq=False)
class Group:
    """A layer, a name scope, or a stretch of a crowded one's members. Its `id` is no op's name.

    `prefix` is a scope of the names that `names` gives to its ops.
    """

    id: str
    label: str
    prefix: str
    ops: list[Operation]
    names: LayerNames
    stretch: list[Member] | None = None

    @property
    def name(self) -> str:
        return self.prefix + self.label if self.stretch else self.prefix

    @property
    def placement(self) -> Placement | None:
        """If it is a layer, or the gradient of one."""
        return None if self.stretch else self.names.at(self.prefix)

    @property
    def variable(self) -> Operation | None:
        """If the scope is only a variable's, with the ops that initialize and read it."""
        scope, name_of = self.name.removesuffix("/"), self.names.name_of
        namesake = next((op for op in self.ops if name_of(op) == scope), None)
        return namesake if namesake and isinstance(namesake.definition, Declaration) else None

    @functools.cached_property
    def members(self) -> list[Member]:
        members = self.stretch or self._by_scope()
        if not self.name and any(map(_is_layer, members)):
            members = self._with_the_rest_folded(members)
        if len(members) <= _MOST_MEMBERS:
            return members
        size = -(-len(members) // _STRETCHES)
        return [self._joined(members[at : at + size]) for at in range(0, len(members), size)]

    def _by_scope(self) -> list[Member]:
        parts: dict[str, list[Operation]] = {}
        for op in self.ops:  # An op that is named as its scope, as a variable is, goes inside it.
            name = self.names.name_of(op)
            parts.setdefault(name[len(self.prefix) :].partition("/")[0], []).append(op)
        members: list[Member] = []
        for ops in parts.values():
            prefix = self._shared_scope(ops)
            group = Group(f"{prefix}:", prefix[len(self.prefix) : -1], prefix, ops, self.names)
            is_worth_a_box = group.placement or len(ops) >= (2 if group.variable else _LEAST_FOLDED)
            members += [group] if is_worth_a_box and len(prefix) > len(self.prefix) else ops
        return members

    def _with_the_rest_folded(self, members: list[Member]) -> list[Member]:
        """Keras keeps its metrics with ops in no scope, which would crowd out the layers."""
        rest = [each for each in members if isinstance(each, Operation) and not is_end(each)]
        if len(rest) < _LEAST_FOLDED:
            return members
        group = Group(":other:", "other ops", "", rest, self.names, [*rest])
        return [*(each for each in members if each not in rest), group]

    def _shared_scope(self, ops: list[Operation]) -> str:
        """The longest, but no layer is passed over."""
        names = [f"{self.names.name_of(op)}/" for op in ops]
        scope = ""
        for part, other in zip(min(names).split("/")[:-1], max(names).split("/")[:-1]):
            if part != other or (len(scope) > len(self.prefix) and self.names.at(scope)):
                break
            scope += f"{part}/"
        return scope

    def _joined(self, members: list[Member]) -> Member:
        if len(members) == 1:
            return members[0]
        first, last = self.label_of(members[0]), self.label_of(members[-1])
        ops = [op for member in members for op in ops_of(member)]
        id, label = f"{self.prefix}{first}:{last}", f"{first} … {last}"
        return Group(id, label, self.prefix, ops, self.names, members)

    def label_of(self, member: Member) -> str:
        if isinstance(member, Group):
            return member.label
        name = self.names.name_of(member)
        return name[len(self.prefix) :] or name.rpartition("/")[2]


Member = Group | Operation


def ops_of(member: Member) -> list[Operation]:
    return member.ops if isinstance(member, Group) else [member]


def id_of(member: Member) -> str:
    return member.id if isinstance(member, Group) else member.name


def is_end(op: Operation) -> bool:
    """Whether it gives a function's data or its result."""
    if op.type == "IdentityN":  # Keras 2 draws its batch in the function
        return all(tensor.op.type == "Placeholder" for tensor in op.inputs)
    return op.type == "Placeholder" or (op.type == "Identity" and not op.outputs[0].consumers())


def _is_layer(member: Member) -> TypeGuard[Group]:
    return isinstance(member, Group) and member.placement is not None


def _has_layers(group: Group) -> bool:
    return any(isinstance(m, Group) and (m.placement or m.stretch) for m in group.members)


class Folding:
    """`opened` holds the ids of the open groups, oldest first. None opens an overview."""

    def __init__(
        self,
        ops: Sequence[Operation],
        names: LayerNames,
        is_flat: bool,
        opened: Iterable[str] | None = None,
    ) -> None:
        self.root = Group(":", "", "", list(ops), names)
        if is_flat:
            self.root.members = list(ops)
        self.opened = dict.fromkeys(opened or ())
        if opened is None and any(map(_is_layer, self.root.members)):
            self._open_models()
        elif opened is None:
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

    def _open_models(self) -> None:
        """Opens the outermost layers, and then each level of layers within layers while it fits."""
        outermost = [each for each in self.root.members if _is_layer(each)]
        groups = [each for each in outermost if len(outermost) == 1 or _has_layers(each)]
        while groups:
            self.opened.update(dict.fromkeys(group.id for group in groups))
            shown = [member for member, _ in self.visible() if id_of(member) not in self.opened]
            groups = [each for each in shown if _is_layer(each) and _has_layers(each)]
            layers = [*shown, *(member for group in groups for member in group.members)]
            if sum(map(_is_layer, layers)) - len(groups) > _OVERVIEW:
                return

    def _open_overview(self) -> None:
        """Opens a whole level while it fits, or else, among few, a group with most of the ops."""
        while True:
            shown = [member for member, _ in self.visible() if id_of(member) not in self.opened]
            closed = [m for m in shown if isinstance(m, Group) and m.variable is None]
            main = [group for group in closed if 2 * len(group.ops) > len(self.root.ops)]
            main = main if len(shown) <= _OVERVIEW else []
            for groups, most in (closed, _OVERVIEW), (main, _MAIN_OVERVIEW):
                if groups and len(shown) + sum(len(g.members) - 1 for g in groups) <= most:
                    self.opened.update(dict.fromkeys(group.id for group in groups))
                    break
            else:
                return
