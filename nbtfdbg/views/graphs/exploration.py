"""Which ops of a graph the explorer shows, and the ways to choose others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.formats.forward_ops import is_of_gradient
from nbtfdbg.graph import walks
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.layer_names import LayerNames
from nbtfdbg.graph.operation import Operation
from nbtfdbg.views.graphs.calls import names_without_calls
from nbtfdbg.views.graphs.folding import Folding, is_end

_MOST_UNFOLDED = 100  # a larger choice is shown by scopes
_REACH = 2  # a neighbourhood's depth each way
_MOST_PER_LEVEL = 4
_MOST_PER_GROWTH = 12


def is_constant(op: Operation) -> bool:
    """A frozen graph reads each of its weights through an `Identity`."""
    return (op.inputs[0].op if op.type == "Identity" and op.inputs else op).type == "Const"


class Exploration:
    """`mode` names the way in which the ops were chosen. `changes` counts changes to the picture.

    `matters` tells the ops that a neighbourhood should hold, such as those that ran, from those
    that it leaves for the user to add.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.mode = "whole"
        self.colour = "health"
        self.shows_gradients = False
        self.has_gradients = False
        self.matters: Callable[[Operation], bool] = lambda op: True
        self.focus: Operation | None = None
        self.cause: int | None = None  # the number of the finding that was last drawn
        self.changes = 0
        self._chosen: dict[Operation, None] | None = None  # None is the whole graph
        self._apart: set[Operation] = set()  # constants that have a box of their own
        self._folding: Folding | None = None
        self._opened: Iterable[str] | None = None
        self._waiting: dict[Operation, list[Operation]] = {}
        self._indexed: tuple[int, int] | None = None
        self.catch_up()

    def catch_up(self) -> None:
        """Takes in what was added to the graph since the last call."""
        if self._indexed == (self.graph.version, self.graph.edits):
            return
        self._indexed, self._waiting = (self.graph.version, self.graph.edits), defaultdict(list)
        ops = self.graph.get_operations()
        for op in ops:
            for awaited in op.control_inputs:
                self._waiting[awaited].append(op)
        self._names = LayerNames(self.graph)
        self.has_gradients = any(map(is_of_gradient, ops))
        self._changed()

    @property
    def ops(self) -> list[Operation]:
        """What is shown, in the graph's order, with folded ops and inlined constants."""
        drawn = self.folding.root.ops
        found = walks.get_backward_walk_ops(drawn, within_ops_fn=is_constant)
        return sorted(found, key=lambda op: op.id)

    @property
    def folding(self) -> Folding:
        if self._folding is None:
            chosen = self.graph.get_operations() if self._chosen is None else self._chosen
            kept = dict.fromkeys(filter(self._admits, chosen))
            drawn = sorted(
                (op for op in kept if not self._is_inlined(op, kept)), key=lambda op: op.id
            )
            is_flat = self._chosen is not None and len(drawn) <= _MOST_UNFOLDED
            names = self._names if is_flat else self._names.with_names(names_without_calls(drawn))
            self._folding = Folding(drawn, names, is_flat, self._opened)
            if self._opened is None and self.focus is not None:
                self._folding.reveal(self.focus)
            self._opened = None if is_flat else self._folding.opened
        return self._folding

    def neighbours(self, op: Operation, is_upstream: bool) -> list[Operation]:
        """Those that could have a box, with the ones that matter first."""
        if is_upstream:
            found = [each for each in walks.graph_inputs(op) if not is_constant(each)]
        else:
            found = [*walks.get_consuming_ops(op.outputs), *self._waiting.get(op, ())]
        admitted = filter(self._admits, dict.fromkeys(found))
        return sorted(admitted, key=lambda each: not self.matters(each))

    def hidden(self, op: Operation, is_upstream: bool) -> list[Operation]:
        if self._chosen is None:
            return []
        return [each for each in self.neighbours(op, is_upstream) if each not in self._chosen]

    def follow(self, op: Operation) -> None:
        """Brings a newly selected op into the picture, changing as little as it can."""
        if op is self.focus:
            return
        is_first, self.focus = self.focus is None and self._folding is None, op
        # Around a Keras step's data or result there is only bookkeeping, so that opens by layer.
        if is_first and self._chosen is None and not (self._names.placements and is_end(op)):
            return self.show_nearby(op)
        if any(member is op for member, _ in self.folding.visible()):
            return
        chosen = self._chosen
        if chosen is not None and op not in chosen:
            around = [*walks.graph_inputs(op), *self.neighbours(op, False)]
            if self.mode == "nearby" or chosen.keys().isdisjoint(around):
                return self.show_nearby(op)
            chosen[op] = None
        self._insist_on([op])
        self._changed()
        self.folding.reveal(op)

    def choose(self, ops: Iterable[Operation] | None, mode: str = "chosen") -> None:
        self._chosen = None if ops is None else dict.fromkeys(ops)
        self.mode, self._opened = mode, None
        self._changed()

    def show_ops(self, ops: Sequence[Operation], mode: str = "chosen") -> None:
        """Shows these, gradients or not."""
        self.shows_gradients |= any(map(is_of_gradient, ops))
        self.choose(ops, mode)

    def show_nearby(self, op: Operation) -> None:
        self._apart.clear()
        self._insist_on([op])
        chosen = {op: None}
        for is_upstream in True, False:
            level = [op]
            for _ in range(_REACH):
                around = (each for member in level for each in self.neighbours(member, is_upstream))
                fresh = [each for each in dict.fromkeys(around) if each not in chosen]
                wanted = [each for each in fresh if self.matters(each) or not self.matters(op)]
                level = wanted[:_MOST_PER_LEVEL]
                chosen.update(dict.fromkeys(level))
        self.choose(chosen, "nearby")

    def show_all(self, op: Operation, is_upstream: bool) -> None:
        """Everything that `op` depends on, or that depends on it."""
        if is_upstream:
            self.choose(walks.get_backward_walk_ops(op, control_inputs=True))
        else:
            self.choose(walks.get_forward_walk_ops(op, control_outputs=True))

    def show_path(self, one: Operation, other: Operation) -> None:
        """Every op on a path between the two, whichever of them comes first."""
        for source, target in (one, other), (other, one):
            if ops := walks.get_ops_between(source, target, control_inputs=True):
                self._insist_on([one, other])
                return self.show_ops(ops)
        raise LookupError(f"No path joins {one.name} and {other.name}: neither needs the other.")

    def grow(self, op: Operation, is_upstream: bool) -> None:
        if added := self.hidden(op, is_upstream)[:_MOST_PER_GROWTH]:
            assert self._chosen is not None
            self._chosen.update(dict.fromkeys(added))
            self.mode = "chosen"
            self._changed()

    def set_gradients(self, are_shown: bool) -> None:
        self.shows_gradients = are_shown
        if self.mode == "nearby" and self.focus is not None and self._admits(self.focus):
            self.show_nearby(self.focus)
        self._changed()

    def toggle(self, group: str) -> None:
        self.folding.toggle(group)
        self.changes += 1

    def _insist_on(self, ops: Sequence[Operation]) -> None:
        self.shows_gradients |= any(map(is_of_gradient, ops))
        self._apart.update(filter(is_constant, ops))

    def _admits(self, op: Operation) -> bool:
        return self.shows_gradients or not is_of_gradient(op)

    def _is_inlined(self, op: Operation, kept: dict[Operation, None]) -> bool:
        if not is_constant(op) or op in self._apart:
            return False
        users = [user for tensor in op.outputs for user in tensor.consumers()]
        return bool(users) if self._chosen is None else any(user in kept for user in users)

    def _changed(self) -> None:
        self._folding = None
        self.changes += 1


def causal_ops(finding: Finding, most: int | None = None) -> list[Operation]:
    """The op at fault, its inputs, and the ops that carried the fault on: the first `most`."""
    ops = {op.name: op for op in finding.run.graph.get_operations()}
    chain = [ops[link.op] for link in finding.chain if link.op in ops]
    if finding.op not in ops:  # it is a map function's
        return chain[:most]
    origin = ops[finding.op]
    at = chain.index(origin) if origin in chain else 0
    inputs = [tensor.op for tensor in origin.inputs[:_MOST_PER_LEVEL] if not is_constant(tensor.op)]
    leading = chain[max(at - _REACH, 0) : at] if most else chain[:at]
    return list(dict.fromkeys([origin, *inputs, *leading, *chain[at:]]))[:most]
