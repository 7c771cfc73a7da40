"""Which op of one graph is which of another, though Keras numbered their names differently."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Callable, Hashable

from nbtfdbg.formats.forward_ops import is_of_gradient
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.layer_names import LayerNames, Placement, is_variable, unnumbered
from nbtfdbg.graph.model_spec import LayerSpec
from nbtfdbg.graph.operation import Operation

Feature = Callable[[Operation, Placement | None], Hashable]


class Namesakes:
    """`layers` has, for each of `a`'s that `b` has too, that of `b`. Unless both graphs have
    layers, ops go by their names."""

    def __init__(self, a: Graph, b: Graph) -> None:
        self.layers = _paired_layers(*(g.model.layers if g.model else [] for g in (a, b)))
        self._ops: dict[Operation, Operation] = {}  # for each of b's, a's
        self._names: dict[str, str] | None = None
        if self.layers and a is not b:
            self._graphs = a, b
            self._placements = LayerNames(a).placements, LayerNames(b).placements
            self._pair(lambda op, place: unnumbered(place.rest if place else op.name), False)
            # Within a loop, an op's name may spell out the layers that it came from.
            self._pair(lambda op, place: (op.type, is_of_gradient(op)), True)
            self._pair_variables()
            self._names = {theirs.name: ours.name for theirs, ours in self._ops.items()}

    def in_a(self, name: str) -> str:
        """What `a` calls a tensor or an op of `b`. One that it lacks gets a name that it lacks:
        `dense_1` may be a layer of each, and not the same."""
        if self._names is None:
            return name
        op, colon, output = name.partition(":")
        return self._names.get(op, f"{op} in the second") + colon + output

    def _pair(self, feature: Feature, is_exact: bool) -> None:
        """In the order in which they were made, the ops still left that have the same layer and
        feature. If `is_exact`, only where both have as many."""
        ours, theirs = (self._alike(side, feature) for side in (0, 1))
        for key, ops in theirs.items():
            if not is_exact or (key[0] is not None and len(ops) == len(ours[key])):
                self._ops.update(zip(ops, ours[key]))

    def _alike(
        self, side: int, feature: Feature
    ) -> dict[tuple[LayerSpec | None, bool, Hashable], list[Operation]]:
        paired, found = {*self._ops, *self._ops.values()}, defaultdict(list)
        for op in self._graphs[side].get_operations():
            if op not in paired and not is_variable(op):
                place = self._placements[side].get(op)
                layer = self.layers.get(place.layer, place.layer) if place else None
                found[layer, bool(place and place.is_gradient), feature(op, place)].append(op)
        return found

    def _pair_variables(self) -> None:
        """By the ops that use them, since their names have the layers' in many forms."""
        taken = set()
        for theirs, ours in sorted(self._ops.items(), key=lambda pair: pair[0].id):
            for x, y in zip(ours.inputs, theirs.inputs):
                is_free = x.op not in taken and y.op not in self._ops
                if is_free and is_variable(x.op) and is_variable(y.op):
                    self._ops[y.op] = x.op
                    taken.add(x.op)


def _paired_layers(a: list[LayerSpec], b: list[LayerSpec]) -> dict[LayerSpec, LayerSpec]:
    """By path if one has no other paths than the other's. Else by kind and order, around any
    layers that only one has."""
    paths = {layer.path: layer for layer in b}
    same = {layer: paths[layer.path] for layer in a if layer.path in paths}
    if len(same) == min(len(a), len(b)) and all(x.kind == y.kind for x, y in same.items()):
        return same
    ours, theirs = ([(x.path.count("/"), x.kind) for x in side] for side in (a, b))
    blocks = difflib.SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
    return {a[i + n]: b[j + n] for i, j, size in blocks for n in range(size)}
