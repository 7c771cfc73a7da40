"""What Keras says of the model behind a graph. It keeps none of Keras's objects alive."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from nbtfdbg.graph.source import SourceLine

if TYPE_CHECKING:
    from nbtfdbg.graph.operation import Operation, Tensor

Setting = bool | int | float | str


@dataclass(eq=False, kw_only=True)
class Component:
    """A layer, loss, metric or optimizer. `kind` is its class or function, such as "Dense".

    `stack` is where the user made it, and is empty if that was not seen. `settings` has its plain
    attributes, such as `rate`, with a function such as `activation` by its name. An outermost layer
    and an optimizer have a `state`: each of their variables in Keras's order, or None for one that
    the graph does not use.
    """

    name: str
    kind: str
    stack: tuple[SourceLine, ...] = ()
    settings: Mapping[str, Setting] = field(default_factory=dict)
    original: weakref.ref[object] | None = None
    state: Sequence[Operation | None] = ()


@dataclass(eq=False, kw_only=True)
class LayerSpec(Component):
    """A layer or a model. Its `name` is its `path` if another has the same.

    `variables` are those that the graph uses, with its sublayers', and `weights` the trainable
    ones. `outputs` has a tensor for each call that computes something. A stock layer's own
    sublayers, such as a recurrent cell, count as part of it.
    """

    path: str
    parent: LayerSpec | None = None
    is_model: bool = False
    has_one_scope: bool = False  # for all its calls, which otherwise have one each
    variables: list[Operation] = field(default_factory=list)
    weights: list[Operation] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)


@dataclass(eq=False, kw_only=True)
class OptimizerSpec(Component):
    variables: list[Operation] = field(default_factory=list)
    rate: Tensor | None = None  # a variable, or what a schedule gives
    schedule: Component | None = None


class FitSpec(NamedTuple):
    """A model as one call of `fit` left it, which may not be as its step was compiled.

    `trainable` and each component's `original` are the very references that a `ModelSpec` has.
    """

    trainable: Sequence[weakref.ref[object]]
    components: Sequence[Component]
    callbacks: Sequence[Component]
    epochs: int
    keeps_order: bool  # it was told not to shuffle its arrays
    has_own_step: bool


class DataField(NamedTuple):
    """One array of a batch. `role` is "inputs", "targets" or "sample weights", and `keys` lead to
    it through the dicts and lists in that."""

    role: str
    keys: tuple[str | int, ...] = ()


@dataclass(eq=False)
class ModelSpec:
    """`layers` come in the order in which they were written, each model before its own.

    `compiled_at` is where `compile` was called. `unfrozen` are the layers that were frozen when it
    was called the time before, and are trainable now.
    """

    layers: list[LayerSpec] = field(default_factory=list)
    losses: list[Component] = field(default_factory=list)
    metrics: list[Component] = field(default_factory=list)
    optimizers: list[OptimizerSpec] = field(default_factory=list)
    fields: dict[Tensor, DataField] = field(default_factory=dict)
    compiled_at: tuple[SourceLine, ...] = ()
    unfrozen: list[LayerSpec] = field(default_factory=list)
    originals: dict[Operation, weakref.ref[object]] = field(default_factory=dict)  # of variables
    variable_stacks: dict[Operation, tuple[SourceLine, ...]] = field(default_factory=dict)

    def layer_named(self, name: str | None) -> LayerSpec | None:
        return next((layer for layer in self.layers if name in (layer.name, layer.path)), None)

    def tensor_for(self, given: object) -> Tensor | None:
        """The output of a layer, which may be given by name, or a Keras variable's tensor."""
        variable = next((op for op, ref in self.originals.items() if ref() is given), None)
        if variable is not None:
            return variable.outputs[0]
        layer = next((each for each in self.layers if _is_meant(each, given)), None)
        if layer is not None and not layer.outputs:
            raise KeyError(f"The layer {layer.name} computes nothing in this run.")
        return layer.outputs[0] if layer else None


def _is_meant(layer: LayerSpec, given: object) -> bool:
    """An object goes by its name only in a file, or once the recorded one is gone."""
    original = layer.original and layer.original()
    if isinstance(given, str) or original is None:
        return getattr(given, "name", given) in (layer.name, layer.path)
    return original is given
