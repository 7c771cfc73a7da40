"""Patches TensorFlow and Keras while something records, whenever they come to be imported."""

from __future__ import annotations

import importlib
import threading
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from nbtfdbg.engines import data_notes
from nbtfdbg.engines.imports import patch_when_imported
from nbtfdbg.engines.keras import origins
from nbtfdbg.engines.keras.versions import LIBRARIES
from nbtfdbg.engines.patches import Patches, SharedPatches
from nbtfdbg.runs.data_notes import Note
from nbtfdbg.runs.jobs import Job
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runtime.engines import is_imported
from nbtfdbg.runtime.guard import warn
from nbtfdbg.runtime.observer import Observer

# The modules that patch each library. Each has a function `install(patches, library)`.
_INSTALLERS = {
    "tensorflow": (
        "tensorflow.function_calls",
        "tensorflow.session_patches",
        "tensorflow.eager.patches",
        "tensorflow.pipelines.watching",
    ),
    **dict.fromkeys(LIBRARIES, ("keras.training", "tensorflow.eager.keras_patches")),
}


class Watch:
    """One recording's share of the patches. `parts` is where each installer keeps its own state,
    under a key that it does not keep alive."""

    def __init__(self, store: RunStore) -> None:
        self.store = store
        self.parts: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self.observers: Callable[[], list[Observer]] | None = None

    def part(self, key: Any, make: Callable[[], Any]) -> Any:
        part = self.parts.get(key)
        return self.parts.setdefault(key, make()) if part is None else part

    @property
    def is_active(self) -> bool:
        return self in watches()

    def start(self) -> None:
        _mark_boundary()
        _patches.hold(self)
        for note in list(data_notes.recent):
            self._take_note(note)
        data_notes.listeners[self] = self._take_note
        for sentence in _failures:
            self.store.admit(sentence)

    def stop(self) -> None:
        try:
            if self.is_active:
                _mark_boundary()
                self.store.finalize()
        finally:
            data_notes.listeners.pop(self, None)
            _patches.release(self)
            self.parts.clear()
        if supplies := self.store.supplies.held:
            with self.store.lock:
                self.store.supplies.close(supplies, self.store.screened())

    def _take_note(self, note: Note) -> None:
        self.store.supplies.notes.append((self.store.run_count, note))


class MirrorWatch(Watch):
    """Shows each step to `observers()`. Its store gets no runs, only the blind spots."""

    def __init__(self, observers: Callable[[], list[Observer]]) -> None:
        super().__init__(RunStore(0))
        self.observers = observers
        self._told = 0

    def stop(self) -> None:
        super().stop()
        self.warn_of_blind_spots()

    def warn_of_blind_spots(self) -> None:
        sentences = list(self.store.blind_spots)
        news, self._told = sentences[self._told :], len(sentences)
        for sentence in news:
            warn(f"The dump or trace is not whole. {sentence}")


class _ThisThread(threading.local):
    job: Job | None = None  # the innermost call of Keras's
    position: dict[str, int] | None = None  # its batch that is running
    is_in_eager_step = False  # the function that is running is recorded as one op of that


def watches() -> tuple[Watch, ...]:
    return _patches.holders


def admit_blind_spot(sentence: str) -> None:
    for watch in watches():
        watch.store.admit(sentence)


def _mark_boundary() -> None:
    """A step belongs to the recordings that saw all of it."""
    for end in boundaries:
        end()


def _admit_failure(sentence: str) -> None:
    """A patch that is missing is so for a recording that begins later too."""
    _failures[sentence] = None
    admit_blind_spot(sentence)


def _patch_libraries(patches: Patches) -> None:
    _failures.clear()
    patches.on_undo(boundaries.clear)
    origins.noting.hold_with(patches)
    patch_when_imported(patches, dict.fromkeys(_INSTALLERS, _install))


def _install(patches: Patches, library: ModuleType) -> None:
    for installer in _INSTALLERS[library.__name__]:
        # Keras may be on another backend.
        if is_imported("tensorflow") or not installer.startswith("tensorflow."):
            importlib.import_module(f"{__package__}.{installer}").install(patches, library)


this_thread = _ThisThread()
# Called as each recording starts or stops. It is filled once TensorFlow is imported.
boundaries: list[Callable[[], None]] = []
_failures: dict[str, None] = {}
_patches = SharedPatches(_patch_libraries, _admit_failure)
