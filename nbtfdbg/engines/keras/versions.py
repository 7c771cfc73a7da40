"""All that differs between Keras 3, Keras 2 and `tf_keras`. Nothing else asks which one it has."""

from __future__ import annotations

import sys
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
# The functions that are given one batch. With each, whether that comes in a list.
BATCH_FUNCTIONS = {"one_step_on_data": False, "one_step_on_data_distributed": True}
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


def is_stock(thing: object) -> bool:
    return type(thing).__module__.partition(".")[0] in LIBRARIES


def has_own_steps(model: Model) -> bool:
    """Then it may have more optimizers and losses than `compile` knows of."""
    return not type(model).train_step.__module__.startswith(LIBRARIES)


def is_layer_call(frame: SourceLine) -> bool:
    return frame.function == "__call__" and frame.filename.endswith("layer.py")


def sublayers(layer: Layer) -> list[Layer]:
    return list(layer._flatten_layers(recursive=False, include_self=False))


def variables_of(thing: Layer | Optimizer) -> list[Variable]:
    """With its sublayers'. Keras 2 raises if a model that is not built is asked for its own."""
    if not hasattr(thing, "_flatten_layers"):
        variables = thing.variables
        return list(variables if isinstance(variables, list) else variables())
    layers = list(thing._flatten_layers())
    return [
        each for layer in layers for name in _OWN_VARIABLES for each in vars(layer).get(name, ())
    ]


def handles_of(variable: Variable) -> list[object]:
    """TensorFlow's, one for each replica. There is none before the variable has a value."""
    theirs = vars(variable).get("_value", variable)
    copies = getattr(theirs, "values", [theirs])
    return [each.handle for each in copies if hasattr(type(each), "handle")]


def unwrapped(optimizer: Optimizer) -> Optimizer:
    """The one inside a `LossScaleOptimizer`."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def rate_variable(optimizer: Optimizer) -> Variable | None:
    """Asking Keras 3 for `learning_rate` would run a schedule, which may be the user's code."""
    own = vars(optimizer)
    kept = own.get("_current_learning_rate"), own.get("_learning_rate")
    legacy = own.get("_hyper", {}).get("learning_rate")
    return next((each for each in (*kept, legacy) if hasattr(each, "assign")), None)
