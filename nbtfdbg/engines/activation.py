"""Patches TensorFlow and Keras while something records, whenever they come to be imported."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import sys
import threading
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from nbtfdbg.engines.keras.versions import LIBRARIES
from nbtfdbg.engines.patches import Patches
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runtime.engines import is_imported
from nbtfdbg.runtime.guard import guard, warn
from nbtfdbg.runtime.observer import Observer

# The modules that patch each library. Each has a function `install(patches, library)`.
_INSTALLERS = {
    "tensorflow": ("tensorflow.functions", "tensorflow.session_patches", "tensorflow.eager"),
    **dict.fromkeys(LIBRARIES, ("keras.training",)),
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
        return self in _watches

    def start(self) -> None:
        global _watches
        with _lock:
            if not _watches:
                _patches.undo()  # what an interrupt may have left
                _failures.clear()
            _watches = (*_watches, self)
            if len(_watches) == 1:
                _patch_libraries()
            for sentence in _failures:
                self.store.admit(sentence)

    def stop(self) -> None:
        global _watches
        with _lock:
            _watches = tuple(watch for watch in _watches if watch is not self)
            if not _watches:
                _patches.undo()
            self.parts.clear()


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
    position: dict[str, int] | None = None  # the Keras batch that is running


def watches() -> tuple[Watch, ...]:
    return _watches


def admit_blind_spot(sentence: str) -> None:
    for watch in _watches:
        watch.store.admit(sentence)


this_thread = _ThisThread()
_watches: tuple[Watch, ...] = ()
_failures: list[str] = []
_lock = threading.RLock()
_patches = Patches(admit_blind_spot)


def _patch_libraries() -> None:
    finder = _AfterImport()

    def remove_finder() -> None:
        if finder in sys.meta_path:
            sys.meta_path.remove(finder)

    _patches.on_undo(remove_finder)
    sys.meta_path.insert(0, finder)
    for library in _INSTALLERS:
        if is_imported(library):
            _install(library)


def _install(library: str) -> None:
    version = getattr(sys.modules[library], "__version__", "")
    failure = (
        f"The internals of {library} {version} differ from those that nbtfdbg knows, so some of "
        "its steps were not checked"
    )
    for installer in _INSTALLERS[library]:
        with guard(failure, _failures.append):
            importlib.import_module(f"{__package__}.{installer}").install(
                _patches, sys.modules[library]
            )
    for sentence in _failures:
        admit_blind_spot(sentence)


class _AfterImport(importlib.abc.MetaPathFinder):
    """Lets the usual finders do the work, and installs the patches once the import is done."""

    def find_spec(self, name: str, *where: Any) -> importlib.machinery.ModuleSpec | None:
        if name not in _INSTALLERS:
            return None
        with guard(f"The import of {name} was missed, so it was not watched", admit_blind_spot):
            others = (finder for finder in sys.meta_path if finder is not self)
            spec = next(filter(None, (finder.find_spec(name, *where) for finder in others)), None)
            if spec is not None and spec.loader is not None:
                self._patch_after_loading(name, spec.loader)
            return spec
        return None

    def _patch_after_loading(self, name: str, loader: importlib.abc.Loader) -> None:
        execute = loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            del loader.exec_module
            execute(module)
            with _lock:
                if self in sys.meta_path:
                    _install(name)

        loader.exec_module = execute_and_patch  # type: ignore[method-assign]
