"""All that differs between Keras 3, Keras 2 and `tf_keras`. Nothing else asks which one it has."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, TypeAlias

from nbtfdbg.graph.source import SourceLine

LIBRARIES = ("keras", "tf_keras")

# The functions that are given an iterator, and draw their batches from it. With each, whether it
# joins the results of its steps, or gives those of the last. Keras 3.16 uses its one only with
# `steps_per_execution`.
DRAWING_FUNCTIONS = {
    "multi_step_on_iterator": False,
    "train_function": False,
    "test_function": False,
    "predict_function": True,
}
# The functions that those call for each batch. Keras 2 has one only under XLA.
STEP_FUNCTIONS = ("one_step_on_data", "run_step")
# The functions that are given their data. With each, whether that is a list of batches.
BATCH_FUNCTIONS = {
    "one_step_on_data": False,
    "one_step_on_data_distributed": True,
    "multi_step_on_data": True,
}
# The frame in which Keras 3 computes a scheduled learning rate. Keras 2 has a variable for it.
RATE_FUNCTION = "_get_current_learning_rate"
_OWN_VARIABLES = (
    *("_trainable_variables", "_non_trainable_variables"),
    *("_trainable_weights", "_non_trainable_weights"),
)

# Keras's classes cannot be named here, since there are three sets of them.
Layer: TypeAlias = Any
Model: TypeAlias = Any
Optimizer: TypeAlias = Any
Variable: TypeAlias = Any


def library_of(thing: object) -> ModuleType:
    """The Keras that an instance of one of its classes, or of a subclass, belongs to."""
    names = (base.__module__.partition(".")[0] for base in type(thing).__mro__)
    return sys.modules[next(name for name in names if name in LIBRARIES)]


def is_keras2(keras: ModuleType) -> bool:
    return not hasattr(keras, "ops")


def totals_method(keras: ModuleType) -> str:
    """That by which a model computes its metrics after the last batch."""
    return "_validate_and_get_metrics_result" if is_keras2(keras) else "_get_metrics_result_or_logs"


def is_of_keras(thing: object) -> bool:
    return any(str(base.__module__).partition(".")[0] in LIBRARIES for base in type(thing).__mro__)


def is_layer(thing: object) -> bool:
    return is_of_keras(thing) and isinstance(thing, library_of(thing).layers.Layer)


def is_stock(thing: object) -> bool:
    return type(thing).__module__.partition(".")[0] in LIBRARIES


def has_own_steps(model: Model) -> bool:
    """Then it may have more optimizers and losses than `compile` knows of."""
    step = getattr(type(model), "train_step", None)  # a mere layer has none
    return step is not None and not step.__module__.startswith(LIBRARIES)


def is_layer_call(frame: SourceLine) -> bool:
    return frame.function == "__call__" and frame.filename.endswith("layer.py")


def has_one_scope(layer: Layer) -> bool:
    """Keras 2 goes back into a layer's name scope when the layer is called again."""
    return hasattr(layer, "_name_scope")


def sublayers(layer: Layer) -> list[Layer]:
    return list(layer._flatten_layers(recursive=False, include_self=False))


def all_layers(layer: Layer) -> list[Layer]:
    """Itself, and once each all that are within it."""
    return list(layer._flatten_layers())


def known_call(layer: Layer) -> tuple[Sequence[object], Mapping[str, object]] | None:
    """Arguments that it takes, with symbolic tensors or `TypeSpec`s for tensors: a functional
    model's inputs, those that one gave to the layer, or in Keras 2 those of its first call."""
    own = vars(graph_network(layer) or layer)
    if (inputs := own.get("_inputs_struct", own.get("_nested_inputs"))) is not None:
        return [inputs], {}
    for node in layer._inbound_nodes:
        given = getattr(node, "arguments", None)
        return (given.args, given.kwargs) if given else (node.call_args, node.call_kwargs)
    return own.get("_saved_model_arg_spec")


def built_shapes(layer: Layer) -> dict[str, object]:
    """By argument, the shape or the nest of shapes that it was built for."""
    own = vars(layer)
    shapes = own.get("_build_shapes_dict") or {"input": own.get("_build_input_shape")}
    return {name.removesuffix("_shape"): x for name, x in shapes.items() if x is not None}


def is_symbolic(thing: object) -> bool:
    return is_of_keras(thing) and type(thing).__name__.endswith("KerasTensor")


def input_name(symbolic: object) -> str | None:
    """That of the `Input` or the layer that gave it."""
    history = getattr(symbolic, "_keras_history", None)
    return history[0].name if history else None


def graph_network(layer: Layer) -> Layer | None:
    """The functional model in which a `Sequential` of Keras 3 keeps its layers a second time."""
    return vars(layer).get("_functional")


def variables_of(thing: Layer | Optimizer) -> list[Variable]:
    """With its sublayers'. Keras 2 raises if a model that is not built is asked for its own."""
    if not hasattr(thing, "_flatten_layers"):
        variables = thing.variables
        return list(variables if isinstance(variables, list) else variables())
    layers = all_layers(thing)
    return [
        each for layer in layers for name in _OWN_VARIABLES for each in vars(layer).get(name, ())
    ]


def handles_of(variable: Variable) -> list[object]:
    """TensorFlow's, one for each replica. There is none before the variable has a value."""
    own = vars(variable)  # Keras 3 wraps every variable, and Keras 2 those of mixed precision
    theirs = own.get("_value", own.get("_variable", variable))
    copies = getattr(theirs, "values", [theirs])
    return [each.handle for each in copies if hasattr(type(each), "handle")]


def update_methods(keras: ModuleType) -> list[tuple[type, str]]:
    """Those by which optimizers apply gradients."""
    legacy = getattr(keras.optimizers.legacy, "Optimizer", object)
    classes = keras.optimizers.Optimizer, keras.mixed_precision.LossScaleOptimizer, legacy
    owners = {base for each in classes for base in (*each.__mro__, *each.__subclasses__())}
    stock = (owner for owner in owners if owner.__module__.startswith(LIBRARIES))
    return [(x, name) for x in stock for name in ("apply", "apply_gradients") if name in vars(x)]


def unwrapped(optimizer: Optimizer) -> Optimizer:
    """The one inside a `LossScaleOptimizer`."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def state_of(thing: Layer | Optimizer) -> list[Variable]:
    """All that training changes, metrics aside, in an order that two alike ones share."""
    if hasattr(thing, "_flatten_layers"):
        metric = library_of(thing).metrics.Metric
        layers = (vars(each) for each in all_layers(thing) if not isinstance(each, metric))
        found: list[Variable] = []
        for own in layers:
            found += (each for name in _OWN_VARIABLES for each in own.get(name, ()))
            found += (each.state for each in own.get("_seed_generators", ()))
    else:
        inner, scale = unwrapped(thing), vars(thing).get("_loss_scale")
        found = [*variables_of(inner), rate_variable(inner), *variables_of(thing)]
        found += getattr(scale, "_weights", {}).values()
    return list({id(each): each for each in found if hasattr(each, "assign")}.values())


def updates(optimizer: Optimizer, model: Model) -> bool:
    own = vars(inner := unwrapped(optimizer))
    keys = own.get("_trainable_variables_indices") or own.get("_index_dict") or ()
    is_alike = bool(keys) and library_of(inner) is library_of(model)
    return is_alike and any(inner._var_key(each) in keys for each in state_of(model))


def build_optimizer(optimizer: Optimizer, model: Model) -> None:
    """Makes its variables, as its first step would."""
    optimizer = optimizer if "built" in vars(optimizer) else unwrapped(optimizer)
    if not (vars(optimizer).get("built") or vars(optimizer).get("_built")):
        build = getattr(optimizer, "_create_all_weights", None) or optimizer.build
        strategy = getattr(model, "distribute_strategy", None)
        with strategy.scope() if strategy else contextlib.nullcontext():
            build(model.trainable_variables)


def rates_of(optimizer: Optimizer) -> tuple[Any, ...]:
    """Asking Keras 3 for `learning_rate` would run a schedule, which may be the user's code."""
    own = vars(optimizer)
    legacy = own.get("_hyper", {}).get("learning_rate")
    return own.get("_current_learning_rate"), own.get("_learning_rate"), legacy


def rate_variable(optimizer: Optimizer) -> Variable | None:
    return next((each for each in rates_of(optimizer) if hasattr(each, "assign")), None)
