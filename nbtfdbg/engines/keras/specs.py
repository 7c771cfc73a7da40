"""Asks Keras for the `ModelSpec` of a step, while its objects are sure to be alive."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from nbtfdbg.engines.data_notes import variable_made_at
from nbtfdbg.engines.keras import origins, versions
from nbtfdbg.engines.keras.origins import Role
from nbtfdbg.graph.model_spec import (
    Component,
    FitSpec,
    LayerSpec,
    ModelSpec,
    OptimizerSpec,
    Setting,
)
from nbtfdbg.graph.operation import Operation

_FUNCTIONS = {"activation", "recurrent_activation", "fn", "monitor_op"}


def spec_of(
    model: versions.Model | None,
    variables: Mapping[int, Operation],
    called: Sequence[object] | None = None,
) -> ModelSpec:
    """`variables` are the step's, by the identity of their handles. Without the `model` whose step
    it is, the layers and optimizers are those that it `called`, if that is known, and else those
    that own its variables."""
    return _Survey(model, variables, called).spec


def fit_spec_of(model: versions.Model, given: Mapping[str, Any]) -> FitSpec:
    """`given` are the arguments of `fit`."""
    layers = versions.all_layers(model)
    parts = (*layers, *_flat(getattr(model, "loss", None)), versions.unwrapped(model.optimizer))
    callbacks = [x for x in _flat(given.get("callbacks")) if versions.is_stock(x)]
    return FitSpec(
        trainable=list(map(weakref.ref, model.trainable_weights if model.built else ())),
        components=[Component(**_described(each)) for each in parts],
        callbacks=[Component(**_described(each)) for each in callbacks],
        epochs=int(given.get("epochs", 1)),
        keeps_order=given.get("shuffle") is False and given.get("y") is not None,
        has_own_step=versions.has_own_steps(model),
    )


class _Survey:
    def __init__(
        self,
        model: versions.Model | None,
        variables: Mapping[int, Operation],
        called: Sequence[object] | None,
    ) -> None:
        self._variables, self._called = variables, called
        self._seen: set[int] = set()
        self.spec = spec = ModelSpec()
        if model is not None:
            self._add_layer(model, None)
            self._add_optimizer(getattr(model, "optimizer", None))
            self._add_compiled(model)
        if (variables or called) and (model is None or versions.has_own_steps(model)):
            self._add_owners()
        spec.variable_stacks = {op: variable_made_at(key) for key, op in variables.items()}
        names = Counter(layer.name for layer in spec.layers)
        for layer in spec.layers:
            layer.name = layer.path if names[layer.name] > 1 else layer.name

    def _add_owners(self) -> None:
        layers = self._users(Role.LAYER)
        inner = {id(each) for layer in layers for each in versions.sublayers(layer)}
        inner |= {id(versions.graph_network(layer)) for layer in layers}
        for layer in layers:
            if id(layer) not in inner:
                self._add_layer(layer, None)
        # One that scales the loss comes before the one inside it, and stands for both.
        optimizers = self._users(Role.OPTIMIZER)
        for optimizer in sorted(optimizers, key=lambda each: versions.unwrapped(each) is each):
            self._add_optimizer(optimizer)
        self.spec.losses += (Component(**_described(each)) for each in self._users(Role.LOSS))

    def _users(self, role: Role) -> list[object]:
        if self._called is not None:
            return [each for each in self._called if origins.role_of(each) is role]
        return [each for each in origins.alive(role) if role is Role.LOSS or self._ops_of(each)]

    def _add_layer(self, layer: versions.Layer, parent: LayerSpec | None) -> None:
        keras = versions.library_of(layer)
        if id(layer) in self._seen or isinstance(layer, keras.layers.InputLayer):
            return
        self._seen.add(id(layer))
        variables = versions.variables_of(layer)
        trainable = {id(each) for each in layer.trainable_weights} if layer.built else set()
        spec = LayerSpec(
            **_described(layer),
            path=self._free_path(f"{parent.path}/{layer.name}" if parent else layer.name),
            parent=parent,
            has_one_scope=versions.has_one_scope(layer),
            is_model=isinstance(layer, keras.Model),
            variables=self._ops_for(variables),
            weights=self._ops_for(each for each in variables if id(each) in trainable),
        )
        spec.state = () if parent else self._state_of(layer)
        self.spec.layers.append(spec)
        if spec.is_model or not versions.is_stock(layer):
            for sublayer in versions.sublayers(layer):
                self._add_layer(sublayer, spec)

    def _free_path(self, path: str) -> str:
        count = sum(layer.path.partition("#")[0] == path for layer in self.spec.layers)
        return f"{path}#{count + 1}" if count else path

    def _add_optimizer(self, given: versions.Optimizer | None) -> None:
        optimizer = versions.unwrapped(given)
        if optimizer is None or id(optimizer) in self._seen:
            return
        self._seen.add(id(optimizer))
        spec = OptimizerSpec(**_described(optimizer), variables=self._ops_of(optimizer))
        if (rate := versions.rate_variable(optimizer)) is not None:
            spec.rate = next((op.outputs[0] for op in self._ops_for([rate])), None)
        schedules = (x for x in versions.rates_of(optimizer) if origins.role_of(x) is Role.SCHEDULE)
        spec.schedule = next((Component(**_described(each)) for each in schedules), None)
        spec.state = self._state_of(given)
        self.spec.optimizers.append(spec)

    def _add_compiled(self, model: versions.Model) -> None:
        spec, origin = self.spec, origins.origin_of(model)
        spec.losses += (Component(**_described(x)) for x in _flat(getattr(model, "loss", None)))
        metrics = (each for metric in model.metrics for each in _flat(_members(metric)))
        spec.metrics += (Component(**_described(each)) for each in metrics)
        if origin is not None:
            now, before = origin.frozen
            spec.compiled_at = origin.compiled_at
            layers = ((each, id(each.original and each.original())) for each in spec.layers)
            spec.unfrozen = [each for each, key in layers if each.weights and key in before - now]

    def _state_of(self, thing: versions.Layer | versions.Optimizer) -> list[Operation | None]:
        copies = (map(id, versions.handles_of(each)) for each in versions.state_of(thing))
        return [next(filter(None, map(self._variables.get, keys)), None) for keys in copies]

    def _ops_of(self, thing: versions.Layer | versions.Optimizer) -> list[Operation]:
        return self._ops_for(versions.variables_of(thing))

    def _ops_for(self, variables: Iterable[versions.Variable]) -> list[Operation]:
        found = {}
        for variable in variables:
            for handle in versions.handles_of(variable):
                if op := self._variables.get(id(handle)):
                    found[op] = weakref.ref(variable)
        self.spec.originals = found | self.spec.originals
        return list(found)


def _members(metric: Any) -> object:
    """Keras 3 keeps those given to `compile` in one that has them as its `metrics`."""
    return getattr(metric, "metrics", None) or metric


def _flat(given: object) -> Iterator[object]:
    if isinstance(given, Mapping | list | tuple):
        for each in given.values() if isinstance(given, Mapping) else given:
            yield from _flat(each)
    elif given is not None:
        yield given


def _described(thing: Any) -> dict[str, Any]:
    """The fields of a `Component`. A loss may also be a function, or its name."""
    if (
        (origin := origins.origin_of(thing)) is None
        and not origins.role_of(thing)
        and not hasattr(thing, "get_config")
    ):
        name = thing if isinstance(thing, str) else getattr(thing, "__name__", type(thing).__name__)
        return {"name": name, "kind": name}
    return {
        "name": str(getattr(thing, "name", None) or type(thing).__name__),
        "kind": type(thing).__name__,
        "stack": origin.stack if origin else (),
        "settings": _settings_of(thing),
        "original": weakref.ref(thing),
    }


def _settings_of(thing: object) -> dict[str, Setting]:
    """`get_config` may be the user's code, so attributes are read instead."""
    public = {name: value for name, value in vars(thing).items() if not name.startswith("_")}
    given = vars(thing).get("_fn_kwargs", {}) | public  # a loss keeps `from_logits` in the first
    named = {name: getattr(given[name], "__name__", None) for name in given.keys() & _FUNCTIONS}
    return {name: x for name, x in (given | named).items() if isinstance(x, Setting)}
