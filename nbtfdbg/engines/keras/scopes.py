"""Finds the Keras layer that made each op, and each layer's output.

A layer's call opens a name scope of its name. TensorFlow numbers a scope that is opened again, so
`dense_1` may be that of a layer `dense`. The variables read in a scope settle most such cases.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from nbtfdbg.graph.model_spec import LayerSpec
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.ops.common.idioms import SHAPE_READERS

_NUMBER = re.compile(r"_\d+$")
_UNFIT = re.compile(r"[^\w.>-]")
# Keras takes the loss from the logits, so a step may not use the model's output.
LAST_ACTIVATIONS = ("Softmax", "Sigmoid")

Scoped = tuple[Operation, Sequence[str]]  # an op, and the scopes that it has yet to be sorted by


class LayerScopes:
    """`innermost` has the layer of each of the `ops` that is in one. The `layers` get outputs.

    `variables_read` gives those that an op reads.
    """

    def __init__(
        self,
        ops: Sequence[Operation],
        layers: Sequence[LayerSpec],
        variables_read: Callable[[Operation], Iterable[Operation]],
    ) -> None:
        self.innermost: dict[Operation, LayerSpec] = {}
        self._forward = {op: number for number, op in enumerate(ops)}
        self._variables_read = variables_read
        self._inside: dict[LayerSpec | None, dict[str, list[LayerSpec]]] = defaultdict(dict)
        for layer in layers:
            name = _UNFIT.sub("_", layer.path.rpartition("/")[2].partition("#")[0])
            for outer in _around(layer):
                self._inside[outer].setdefault(name, []).append(layer)
        self._sort([(op, op.name.split("/")[:-1]) for op in ops], None)

    def _sort(self, ops: Sequence[Scoped], parent: LayerSpec | None) -> None:
        groups: dict[str, list[Scoped]] = defaultdict(list)
        for op, scopes in ops:
            if scopes:
                groups[scopes[0]].append((op, scopes[1:]))
        choices = {scope: self._choices(scope, group, parent) for scope, group in groups.items()}
        claimed = {found[0] for found in choices.values() if len(found) == 1}
        for scope, group in groups.items():
            layer = min(choices[scope], key=claimed.__contains__, default=None)
            if layer is not None:
                claimed.add(layer)
                members = [op for op, _ in group]
                self.innermost.update(dict.fromkeys(members, layer))
                for call in self._calls_among(members) if layer.has_one_scope else [members]:
                    layer.outputs += self._output_among(call)
            self._sort(group, layer or parent)

    def _choices(
        self, scope: str, group: Sequence[Scoped], parent: LayerSpec | None
    ) -> list[LayerSpec]:
        """The likeliest first. A layer may also be used by another model than its `parent`."""
        names = dict.fromkeys([scope, unnumbered(scope)])
        own, any_ = ([x for n in names for x in self._inside[k].get(n, ())] for k in (parent, None))
        read = {variable for op, _ in group for variable in self._variables_read(op)}
        if owners := [each for each in own or any_ if not read.isdisjoint(each.variables)]:
            return [each for each in owners if each not in _around(parent) and each is not parent]
        return [each for each in own if not each.variables] or own

    def _calls_among(self, members: Sequence[Operation]) -> list[Sequence[Operation]]:
        """Each call makes the same ops. It reads the same variables, or else other ops lie between
        it and the next: a sum of three inputs repeats itself too."""
        names = [[unnumbered(part) for part in op.name.split("/")] for op in members]
        for size in (n for n in range(1, len(names) // 2 + 1) if len(names) % n == 0):
            if names[size:] == names[:-size]:
                calls = [members[at : at + size] for at in range(0, len(names), size)]
                read = {frozenset(v for op in x for v in self._variables_read(op)) for x in calls}
                gaps = (self._forward[b[0]] - self._forward[a[-1]] for a, b in pairwise(calls))
                if (len(read) == 1 and all(read)) or max(gaps) > 1:
                    return calls
        return [members]

    def _output_among(self, members: Sequence[Operation]) -> list[Tensor]:
        """What the first op after the call takes from it. A penalty is only added in the end."""
        inside = set(members)
        taken = [
            (not tensor.dtype.is_floating, user.id, -op.id, tensor.value_index, tensor)
            for op in members
            for tensor in op.outputs
            if tensor.dtype.name not in ("resource", "variant") and op.inputs
            for user in tensor.consumers()
            if user in self._forward and user not in inside and user.type not in SHAPE_READERS
        ]
        if not taken:
            return []
        output = min(taken, key=lambda each: each[:-1])[-1]
        activations = (op for op in output.consumers() if op.type in LAST_ACTIVATIONS)
        return [next((op.outputs[0] for op in activations if op in inside), output)]


def _around(layer: LayerSpec | None) -> list[LayerSpec | None]:
    """The layers that it is in, innermost first, and then None."""
    return [] if layer is None else [layer.parent, *_around(layer.parent)]


def unnumbered(scope: str) -> str:
    return _NUMBER.sub("", scope)
