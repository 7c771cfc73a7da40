"""Where Keras tells that an eager step ends: its optimizers' updates, and its batches."""

from __future__ import annotations

from types import ModuleType

from nbtfdbg.engines.keras import versions
from nbtfdbg.engines.patches import Patches
from nbtfdbg.engines.tensorflow.eager.log import End
from nbtfdbg.engines.tensorflow.eager.patches import apply_gradients, current_log


def install(patches: Patches, keras: ModuleType) -> None:
    for owner, method in versions.update_methods(keras):
        patches.wrap(owner, method, apply_gradients)
    callbacks = keras.callbacks.CallbackList
    for phase in ("train", "test", "predict"):
        patches.observe(callbacks, f"on_{phase}_batch_begin", before=_before_batch)
        patches.observe(callbacks, f"on_{phase}_batch_end", before=_after_batch)
        patches.observe(keras.Model, f"{phase}_on_batch", _before_batch, _after_one_batch)


def _before_batch(*_: object, **__: object) -> None:
    if log := current_log():
        log.end(End.CUT)


def _after_batch(callbacks: object, batch: int, logs: object = None) -> None:
    if (log := current_log()) and log.step.path:
        log.end_batch(logs)


def _after_one_batch(*_: object, **__: object) -> None:
    _after_batch(None, 0)
