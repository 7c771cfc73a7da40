"""What only Keras knows: the epoch and batch, and the line that made each layer."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from nbtfdbg.bridge.activation import Patches, admit_blind_spot, this_thread
from nbtfdbg.graph.source import SourceLine, user_stack

# By layer name. It outlasts a recording: a model is often made in one cell and fit in another.
layer_lines: dict[str, tuple[SourceLine, ...]] = {}
_epochs: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def install(patches: Patches) -> None:
    import keras

    patches.wrap(keras.layers.Layer, "__init__", _make_layer)
    callbacks = keras.callbacks.CallbackList
    patches.wrap(callbacks, "on_epoch_begin", _begin_epoch)
    for phase in ("train", "test", "predict"):
        patches.wrap(callbacks, f"on_{phase}_batch_begin", _begin_batch)
        patches.wrap(callbacks, f"on_{phase}_batch_end", _end_batch)
    patches.on_undo(setattr, this_thread, "position", None)
    if keras.backend.backend() == "tensorflow":
        for name in ("train_function", "test_function"):
            trainer = next(base for base in keras.Model.__mro__ if f"make_{name}" in vars(base))
            patches.wrap(trainer, f"make_{name}", functools.partial(_make_function, name, patches))


def _make_layer(
    original: Callable[..., None], layer: Any, /, *arguments: Any, **keywords: Any
) -> None:
    original(layer, *arguments, **keywords)
    # A layer of the user's own is made where its constructor is called, not inside that.
    own: set[Any] = {vars(base).get("__init__") for base in type(layer).__mro__}
    inside = {(f.__code__.co_filename, "__init__") for f in own if hasattr(f, "__code__")}
    stack = user_stack()
    layer_lines[layer.name] = stack[1:] if stack and (stack[0][0], stack[0][2]) in inside else stack


def _begin_epoch(original: Callable[..., Any], callbacks: Any, epoch: int, logs: Any = None) -> Any:
    _epochs[callbacks] = epoch
    return original(callbacks, epoch, logs)


def _begin_batch(
    original: Callable[..., Any], callbacks: Any, batch: int, logs: Any = None
) -> None:
    original(callbacks, batch, logs)
    epoch = {"epoch": _epochs[callbacks]} if callbacks in _epochs else {}
    this_thread.position = {**epoch, "batch": batch}
    backend = sys.modules["keras"].backend.backend()
    if backend != "tensorflow":
        admit_blind_spot(f"Keras ran on its {backend} backend. Only its TensorFlow one is checked.")


def _end_batch(original: Callable[..., Any], callbacks: Any, batch: int, logs: Any = None) -> Any:
    this_thread.position = None
    return original(callbacks, batch, logs)


def _make_function(
    name: str, patches: Patches, original: Callable[..., Any], model: Any, force: bool = False
) -> Any:
    result = original(model, force)
    function = getattr(model, name)
    if model.steps_per_execution > 1 and not isinstance(function, _OneStepAtATime):
        setattr(model, name, stepwise := _OneStepAtATime(model, function))
        patches.on_undo(_restore, weakref.ref(model), name, weakref.ref(stepwise))
    return result


def _restore(model: Callable[[], Any], name: str, stepwise: Callable[[], Any]) -> None:
    if stepwise() is not None and getattr(model(), name, None) is stepwise():
        setattr(model(), name, stepwise().function)


class _OneStepAtATime:
    """With `steps_per_execution`, Keras loops inside one function, which hides the batches."""

    def __init__(self, model: Any, function: Callable[[Any], Any]) -> None:
        self.function = function
        self._model = model

    def __call__(self, iterator: Any) -> Any:
        if not hasattr(iterator, "get_next_as_optional"):
            return self.function(iterator)
        model, logs = self._model, None
        steps, model.steps_per_execution = model.steps_per_execution, 1
        try:
            for _ in range(steps):
                logs = self.function(iterator)
                if position := this_thread.position:
                    this_thread.position = {**position, "batch": position["batch"] + 1}
        except StopIteration:
            if logs is None:
                raise
        finally:
            model.steps_per_execution = steps
        return logs
