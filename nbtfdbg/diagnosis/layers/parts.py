"""The layers in one step: those that Keras names, or else the name scopes of its forward pass."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from nbtfdbg.diagnosis.layers.gradients import Gradients
from nbtfdbg.diagnosis.layers.history import Layer
from nbtfdbg.diagnosis.training.op_types import COPIES
from nbtfdbg.diagnosis.training.sample import Sample
from nbtfdbg.diagnosis.training.values import operands, source_of
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.model_spec import ModelSpec
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.runs.trace import Value


class Part(NamedTuple):
    """A layer as one graph has it. `weights` are the trainable ones, with its sublayers'."""

    layer: Layer
    output: Tensor | None
    weights: list[Operation]


def parts_of(sample: Sample, gradients: Gradients) -> list[Part]:
    return keras_parts(sample.run.graph) or _scopes(sample, gradients)


def keras_parts(graph: Graph) -> list[Part]:
    """These need no replay. A model with nothing of its own, such as the one that a `Sequential`
    builds of its layers, is left out."""
    model = graph.model or ModelSpec()
    parents = {each.parent for each in model.layers}
    return [
        Part(
            Layer(each.name, each.path, each.kind, each.parent.name if each.parent else None),
            each.outputs[0] if each.outputs else None,
            _without_mirrors(each.weights, model),
        )
        for each in model.layers
        if each.outputs or each in parents or not each.is_model
    ]


def _without_mirrors(weights: Iterable[Operation], model: ModelSpec) -> list[Operation]:
    """Under a strategy, one variable of Keras's is an op on each replica."""
    firsts: dict[int, Operation] = {}
    for op in weights:
        firsts.setdefault(id(model.originals.get(op, op)), op)
    return list(firsts.values())


def _scopes(sample: Sample, gradients: Gradients) -> list[Part]:
    """A scope's output is the last thing that it makes of the data. A weight belongs to its own
    scopes, and to those of the op that first computes with it."""
    outputs: dict[str, Value | None] = {}
    weights: dict[str, dict[Operation, None]] = defaultdict(dict)
    placed: set[Operation] = set()
    for event in sample.forward:
        made = event.outputs[0] if event.outputs else None
        if made is None or not made.is_floating or source_of(made).variable:
            continue
        used = (source_of(value).variable for value in operands(event))
        trained = [each for each in used if each and gradients.terms(each)]
        if not trained and made not in sample.learned:
            continue
        scopes = _scopes_of(event.op)
        for weight in [each for each in trained if each not in placed]:
            placed.add(weight)
            for scope in *_scopes_of(weight), *scopes:
                outputs.setdefault(scope, None)
                weights[scope][weight] = None
        # `with name_scope("a") as scope` gives the scope's own name to its last op.
        for scope in [*scopes, event.op.name] if event.op.name in outputs else scopes:
            is_copy = event.op.type in COPIES and scope not in outputs
            is_aside = outputs.get(scope) in sample.from_data and made not in sample.from_data
            if not (is_copy or is_aside):
                outputs[scope] = made
    order = {scope: number for number, scope in enumerate(outputs)}
    return [
        Part(
            Layer(scope, scope, "", scope.rpartition("/")[0] or None),
            value.tensor if (value := outputs[scope]) else None,
            list(weights[scope]),
        )
        for scope in sorted(outputs, key=lambda scope: [order[each] for each in _prefixes(scope)])
    ]


def _scopes_of(op: Operation) -> list[str]:
    return _prefixes(op.name)[:-1]


def _prefixes(name: str) -> list[str]:
    return list(itertools.accumulate(name.split("/"), "{}/{}".format))
