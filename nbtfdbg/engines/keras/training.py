"""What only Keras knows: the epoch and batch, and the line that made each layer."""

from __future__ import annotations

import sys
import weakref
from types import ModuleType
from typing import Any

from nbtfdbg.engines.activation import admit_blind_spot, this_thread, watches
from nbtfdbg.engines.patches import Patches
from nbtfdbg.graph.source import SourceLine, user_stack

# By layer name. It outlasts a recording: a model is often made in one cell and fit in another.
layer_lines: dict[str, tuple[SourceLine, ...]] = {}
_epochs: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def install(patches: Patches, keras: ModuleType) -> None:
    patches.observe(keras.layers.Layer, "__init__", after=_note_layer)
    callbacks = keras.callbacks.CallbackList
    patches.observe(callbacks, "on_epoch_begin", before=_begin_epoch)
    for phase in ("train", "test", "predict"):
        patches.observe(callbacks, f"on_{phase}_batch_begin", after=_begin_batch)
    # A batch that finds the data at an end has no end of its own.
    for ending in ("train_batch", "test_batch", "predict_batch", "epoch", "test", "predict"):
        patches.observe(callbacks, f"on_{ending}_end", before=_leave_batch)
    patches.observe(callbacks, "on_train_end", before=_end_training)
    patches.on_undo(_leave_batch)


def _note_layer(layer: Any, /, *_: Any, **__: Any) -> None:
    # A layer of the user's own is made where its constructor is called, not inside that.
    own: set[Any] = {vars(base).get("__init__") for base in type(layer).__mro__}
    inside = {(f.__code__.co_filename, "__init__") for f in own if hasattr(f, "__code__")}
    stack = user_stack()
    layer_lines[layer.name] = stack[1:] if stack and (stack[0][0], stack[0][2]) in inside else stack


def _begin_epoch(callbacks: Any, epoch: int, logs: Any = None) -> None:
    _epochs[callbacks] = epoch


def _begin_batch(callbacks: Any, batch: int, logs: Any = None) -> None:
    epoch = {"epoch": _epochs[callbacks]} if callbacks in _epochs else {}
    this_thread.position = {**epoch, "batch": batch}
    backend = sys.modules[type(callbacks).__module__.partition(".")[0]].backend.backend()
    if backend != "tensorflow":
        admit_blind_spot(f"Keras ran on its {backend} backend. Only its TensorFlow one is checked.")


def _leave_batch(*_: Any, **__: Any) -> None:
    this_thread.position = None


def _end_training(callbacks: Any, logs: Any = None) -> None:
    """Reads the variables before a callback restores others, or the model is discarded."""
    for watch in watches():
        watch.store.finalize()
