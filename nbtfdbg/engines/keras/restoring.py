"""Finds the recorded values for Keras's models and optimizers, and for eager variables.

The objects that were recorded go by their identity. Others go by the order of their variables,
since Keras numbers the names of each new model differently.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nbtfdbg.engines.keras import origins, versions
from nbtfdbg.engines.keras.origins import Role
from nbtfdbg.engines.restoring import Assignment, lacking, refusal
from nbtfdbg.engines.tensorflow.restoring import EagerVariables, live_handle
from nbtfdbg.graph.model_spec import Component, ModelSpec, OptimizerSpec
from nbtfdbg.graph.wording import some_of
from nbtfdbg.replay.states import StartingState, Use
from nbtfdbg.runs.spans import ReplayedRun

Values = list[np.ndarray | None]


class _Recorded(NamedTuple):
    """A model or an optimizer, in the nearest `run` that uses it. `uses` are by variable."""

    run: ReplayedRun
    part: Component
    uses: list[list[Use]]


def into_objects(state: StartingState, things: Sequence[object]) -> Assignment:
    found = _Finder(state)
    layers = list(filter(_is_layer, things))
    for layer in layers:
        found.layer(layer)
    for optimizer in filter(_is_optimizer, things):
        found.optimizer(optimizer, layers[0] if len(layers) == 1 else None)
    found.variables([each for each in things if not (_is_layer(each) or _is_optimizer(each))])
    return found.eager.assignment()


def into_recorded(state: StartingState) -> Assignment:
    """The run's own models, and all else that it and the steps around it use."""
    found = _Finder(state)
    models = _roots(state.run.series.graph.model or ModelSpec())
    for model in [each.original() for each in models if each.original]:
        if model is not None:
            found.layer(model)
    earlier = (use for use in state.uses if use.run.index <= state.run.index)
    found.eager.put_recorded(id(live_handle(use)) for use in earlier)
    return found.eager.assignment()


def _is_layer(thing: object) -> bool:
    return hasattr(type(thing), "trainable_weights")


def _is_optimizer(thing: object) -> bool:
    return hasattr(type(thing), "apply_gradients") and hasattr(type(thing), "get_config")


def _roots(spec: ModelSpec) -> Sequence[Component]:
    return [layer for layer in spec.layers if layer.parent is None]


def _keys_of(variables: Iterable[versions.Variable]) -> list[int]:
    return [id(handle) for each in variables for handle in versions.handles_of(each)]


def _name_of(variable: versions.Variable) -> str:
    return str(getattr(variable, "path", None) or variable.name).partition(":")[0]


class _Finder:
    def __init__(self, state: StartingState) -> None:
        self.eager = EagerVariables(state)
        self._state = state
        self._specs = [(run, spec) for run in state.runs if (spec := run.series.graph.model)]

    def _was_used(self, variables: Iterable[versions.Variable]) -> bool:
        return not self.eager.uses.keys().isdisjoint(_keys_of(variables))

    def layer(self, layer: versions.Layer) -> None:
        variables = versions.state_of(layer)
        if not (variables and all(map(versions.handles_of, variables))):
            raise refusal(f"{layer.name} lacks weights that can be assigned. Build it first")
        originals = (x.original() for _, spec in self._specs for x in spec.layers if x.original)
        is_made_of_recorded = all(self._was_used([each]) for each in layer.weights)
        if is_made_of_recorded or any(each is layer for each in originals):
            self._own_layer(layer, variables)
        else:
            values = self._values_like(layer, variables, self._recorded(_roots))
            self._put(variables, values)
            weights = set(map(id, layer.weights))
            unknown = (x for x, value in zip(variables, values) if value is None)
            if names := [_name_of(each) for each in unknown if id(each) in weights]:
                sentence = (
                    f"No recorded step read {some_of(names)}, so the values stay as they are."
                )
                warnings.warn(sentence, RuntimeWarning, stacklevel=2)
        if _is_optimizer(optimizer := getattr(layer, "optimizer", None)):
            self.optimizer(optimizer, layer, is_optional=True)

    def _own_layer(self, layer: versions.Layer, variables: list[versions.Variable]) -> None:
        """A NaN that stayed in a metric, or in a custom loop's optimizer, would come back."""
        self.eager.put_recorded(_keys_of(variables))
        totals = _keys_of(each for metric in layer.metrics for each in metric.variables)
        uses = self.eager.uses
        self.eager.put_recorded(
            x for x in totals if x in uses and uses[x][0].run is self._state.run
        )
        for optimizer in origins.alive(Role.OPTIMIZER):
            own = versions.state_of(optimizer)
            if self._was_used(own) and versions.updates(optimizer, layer):
                self.eager.put_recorded(_keys_of(own))

    def optimizer(
        self, optimizer: versions.Optimizer, model: versions.Layer | None, is_optional: bool = False
    ) -> None:
        if self._was_used(own := versions.state_of(optimizer)):
            self.eager.put_recorded(_keys_of(own))
            return
        recorded = self._recorded(lambda spec: spec.optimizers)
        if is_optional and not recorded:
            return
        kind = type(versions.unwrapped(optimizer)).__name__
        alike = [each for each in recorded if each.part.kind == kind]
        if recorded and not alike:
            raise refusal(
                f"the recorded optimizer is {recorded[0].part.kind}, and this one is {kind}. For "
                "the weights alone, pass model.weights, or restore before you compile"
            )
        if model is not None and alike:
            versions.build_optimizer(optimizer, model)
        own = versions.state_of(optimizer)
        self._put(own, self._values_like(optimizer, own, alike))

    def variables(self, variables: Sequence[versions.Variable]) -> None:
        if strange := [each for each in variables if not hasattr(each, "assign")]:
            raise TypeError(
                f"Expected a model, an optimizer or a variable, not {strange[0]!r:.80}."
            )
        self.eager.put_recorded(_keys_of(variables))
        others = [each for each in variables if not self._was_used([each])]
        names = list(map(_name_of, others))
        values = [self._state.value(self._state.named(name)) for name in names]
        if missing := [name for name, value in zip(names, values) if value is None]:
            raise lacking(self._state, missing)
        for name in names:
            numbered = re.compile(rf"{re.escape(name)}_\d+_*")
            if names.count(name) > 1 or any(
                numbered.fullmatch(x.op.name) for x in self._state.uses
            ):
                raise refusal(f"several variables may be the one that is named {name}")
        self._put(others, values)

    def _put(self, variables: Sequence[versions.Variable], values: Values) -> None:
        for variable, value in zip(variables, values, strict=True):
            if value is not None:
                for handle in versions.handles_of(variable):
                    self.eager.put(_name_of(variable), handle, value)

    def _recorded(self, parts: Callable[[ModelSpec], Sequence[Component]]) -> list[_Recorded]:
        found: dict[Hashable, _Recorded] = {}
        for run, spec in self._specs:
            for part in parts(spec):
                names = tuple(op.name for op in part.state if op)
                # Optimizers share a name, but each step that uses one uses all of it.
                key = names if isinstance(part, OptimizerSpec) else (part.name, len(part.state))
                if names:
                    known = found.setdefault(key, _Recorded(run, part, [[] for _ in part.state]))
                    for uses, op in zip(known.uses, part.state):
                        uses += [Use(run, op)] if op else []
        return list(found.values())

    def _values_like(
        self,
        thing: versions.Layer | versions.Optimizer,
        variables: Sequence[versions.Variable],
        candidates: list[_Recorded],
    ) -> Values:
        """Those of the one candidate whose variables have the same shapes."""
        name = getattr(thing, "name", type(thing).__name__)
        fitting: list[tuple[_Recorded, Values]] = []
        misfits = []
        for recorded in candidates:
            values = list(map(self._state.value, recorded.uses))
            if misfit := next(self._misfits(variables, values), None):
                misfits.append(f"{name} differs from the recorded {recorded.part.name}: {misfit}")
            elif not fitting or fitting[0][0].run is recorded.run:
                fitting.append((recorded, values))
        if not fitting:
            raise refusal(misfits[0] if misfits else f"the recording has nothing like {name}")
        namesakes = [(each, values) for each, values in fitting if each.part.name == name]
        if len(chosen := namesakes or fitting) > 1:
            names = [each.part.name for each, _ in chosen]
            raise refusal(f"{name} could be any of {some_of(names)}. Give it the name of one")
        return chosen[0][1]

    def _misfits(self, variables: Sequence[versions.Variable], values: Values) -> Iterator[str]:
        if len(variables) != len(values):
            yield f"it has {len(variables)} variables, and not {len(values)}"
        for variable, value in zip(variables, values):
            for handle in versions.handles_of(variable)[:1]:
                declared = self.eager.declared(_name_of(variable), handle)
                if value is not None and (misfit := declared.misfit(value)):
                    yield misfit
