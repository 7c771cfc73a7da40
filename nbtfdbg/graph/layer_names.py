"""Names a graph's ops by their Keras layers.

TensorFlow's names will not do. It numbers a scope that is opened again, and a weight is named for
the scope in which it was made, not that in which it is used.
"""

from __future__ import annotations

import copy
import re
from typing import NamedTuple

from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.model_spec import LayerSpec
from nbtfdbg.graph.operation import Operation

TAPE_SCOPE = "gradient_tape/"
_NUMBERS = re.compile(r"(_\d+)+(?=/|$)")


class Placement(NamedTuple):
    """`rest` is an op's name within its `layer`, or within that layer's gradient."""

    layer: LayerSpec
    is_gradient: bool
    rest: str

    @property
    def scope(self) -> str:
        return f"{TAPE_SCOPE * self.is_gradient}{self.layer.path}/"


class LayerNames:
    """`placements` has each op that belongs to a layer. Without Keras there are none."""

    def __init__(self, graph: Graph) -> None:
        self.placements: dict[Operation, Placement] = {}
        self._layers = graph.model.layers if graph.model else []
        if self._layers:
            ops = graph.get_operations()
            self._place_by_scope([op for op in ops if not is_variable(op)])
            self._place_variables([op for op in ops if is_variable(op)])
        self._names = {op: place.scope + place.rest for op, place in self.placements.items()}
        self._scopes = {
            place.scope: place
            for layer in self._layers
            for place in (Placement(layer, False, ""), Placement(layer, True, ""))
        }

    def name_of(self, op: Operation) -> str:
        """Under its layer's path, if it has one. The calls of one layer have the same names."""
        return self._names.get(op, op.name)

    def with_names(self, names: dict[Operation, str]) -> LayerNames:
        """A copy that has these for the ops that are in no layer."""
        other = copy.copy(self)
        vars(other).update(_names=names | self._names)
        return other

    def at(self, scope: str) -> Placement | None:
        """The layer that a scope of those names, with its last slash, stands for."""
        return self._scopes.get(scope)

    def _place_by_scope(self, ops: list[Operation]) -> None:
        """Only forward ops know their layer. A gradient's are in the same scopes."""
        named = {layer.name: layer for layer in self._layers}
        scopes: dict[tuple[str, ...], LayerSpec] = {}
        for name, scope in dict.fromkeys((op.layer, op.name.rpartition("/")[0]) for op in ops):
            if name in named:
                parts = scope.split("/")
                scopes.setdefault(tuple(parts[: _depth_of(named[name], parts)]), named[name])
        for op in ops:
            parts = op.name.removeprefix(TAPE_SCOPE).split("/")
            for depth in reversed(range(1, len(parts))):
                if layer := scopes.get(tuple(parts[:depth])):
                    rest = "/".join(parts[depth:])
                    self.placements[op] = Placement(layer, op.name.startswith(TAPE_SCOPE), rest)
                    break

    def _place_variables(self, variables: list[Operation]) -> None:
        """One that is no layer's, as the state of a seed is not, goes with its only user."""
        owners: dict[Operation, LayerSpec] = {}
        for layer in self._layers:
            owners |= {
                op: layer for op in layer.variables if owners.get(op) in (None, layer.parent)
            }
        for op in variables:
            places = map(self.placements.get, op.outputs[0].consumers())
            users = {place and place.layer for place in places}
            if owner := owners.get(op) or (users.pop() if len(users) == 1 else None):
                *scopes, name = op.name.split("/")
                inner = scopes[_depth_of(owner, scopes) or len(scopes) :]
                self.placements[op] = Placement(owner, False, "/".join([*inner, name]))


def is_variable(op: Operation) -> bool:
    """Keras has no other kind."""
    return op.type == "VarHandleOp"


def unnumbered(name: str) -> str:
    """`adam_1/Sub_2` is `adam/Sub`."""
    return _NUMBERS.sub("", name)


def _depth_of(layer: LayerSpec, scopes: list[str]) -> int:
    """How many of an op's `scopes` lead to the inside of the layer. Some on its path may have
    opened none, as a model does not whose own step calls its parts."""
    stems, depth = list(map(_stem, scopes)), 0
    for name in layer.path.split("/"):
        if (stem := _stem(name.partition("#")[0])) in stems[depth:]:
            depth = stems.index(stem, depth) + 1
    return depth


def _stem(name: str) -> str:
    return re.sub(r"\W", "_", unnumbered(name))
