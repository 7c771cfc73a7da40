"""Patches TensorFlow and Keras while something records, whenever they come to be imported."""

from __future__ import annotations

import contextlib
import importlib
import importlib.abc
import importlib.machinery
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from nbtfdbg.debug.memory import Memory
from nbtfdbg.debug.recording import Recording
from nbtfdbg.runtime.observer import Observer

# The modules that patch each library. Each has a function `install(patches)`.
_INSTALLERS = {
    "tensorflow": ("functions", "session_patches", "eager"),
    "keras": ("keras_training",),
}


class Watch:
    """One recording's share of the bridge. `parts` is where each installer keeps its own state."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.parts: dict[Any, Any] = {}
        self.observers: Callable[[], list[Observer]] | None = None

    def part(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self.parts:
            self.parts[key] = make()
        return self.parts[key]


class Onlooker(Watch):
    """Shows each step to `observers()`. Its recording gets no runs, only the blind spots."""

    def __init__(self, observers: Callable[[], list[Observer]]) -> None:
        super().__init__(Recording(Memory(0)))
        self.observers = observers
        self._told = 0

    def warn_of_blind_spots(self) -> None:
        sentences = list(self.recording._blind_spots)
        news, self._told = sentences[self._told :], len(sentences)
        for sentence in news:
            warnings.warn(f"The dump or trace is not whole. {sentence}", RuntimeWarning, 2)


class _ThisThread(threading.local):
    is_ours = False  # TensorFlow is working for the debugger, so nothing is to be recorded
    position: dict[str, int] | None = None  # the Keras batch that is running


this_thread = _ThisThread()
_watches: list[Watch] = []
_failures: list[str] = []
_lock = threading.RLock()
_undo = contextlib.ExitStack()


def watches() -> tuple[Watch, ...]:
    return () if this_thread.is_ours else tuple(_watches)


def admit_blind_spot(sentence: str) -> None:
    for watch in watches():
        watch.recording._blind_spots[sentence] = None


class Patches:
    """Changes that are undone when the last recording ends, or else when `undo` is closed."""

    def __init__(self, undo: contextlib.ExitStack = _undo) -> None:
        self._undo = undo

    def wrap(self, owner: type, name: str, wrapper: Callable[..., Any]) -> None:
        """Makes calls of a method go to `wrapper(original, self, ...)`."""
        original = vars(owner)[name]

        def method(*arguments: Any, **keywords: Any) -> Any:
            return wrapper(original, *arguments, **keywords)

        method.__wrapped__ = original  # type: ignore[attr-defined]
        setattr(owner, name, method)
        self.on_undo(setattr, owner, name, original)

    def on_undo(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._undo.callback(function, *arguments)


def watching(recording: Recording) -> contextlib.AbstractContextManager[None]:
    return _activated(Watch(recording))


@contextlib.contextmanager
def looking_on(watcher: Callable[[], Observer]) -> Iterator[None]:
    onlooker = Onlooker(lambda: [watcher()])
    with _activated(onlooker):
        yield
    onlooker.warn_of_blind_spots()


@contextlib.contextmanager
def _activated(watch: Watch) -> Iterator[None]:
    recording = watch.recording
    with _lock:
        _watches.append(watch)
        if len(_watches) == 1:
            _start()
        recording._blind_spots.update(dict.fromkeys(_failures))
    try:
        yield
    finally:
        with _lock:
            _watches.remove(watch)
            if not _watches:
                _undo.close()
                _failures.clear()
        recording._settle()


def _start() -> None:
    finder = _AfterImport()
    sys.meta_path.insert(0, finder)
    _undo.callback(sys.meta_path.remove, finder)
    for library in _INSTALLERS:
        if sys.modules.get(library) is not None:
            _install(sys.modules[library])


def _install(library: ModuleType) -> None:
    for installer in _INSTALLERS[library.__name__]:
        try:
            importlib.import_module(f"{__package__}.{installer}").install(Patches())
        except (AttributeError, ImportError, KeyError) as error:
            version = getattr(library, "__version__", "")
            _failures.append(
                f"The internals of {library.__name__} {version} differ from those that nbtfdbg "
                f"knows ({error!r}), so some of its steps were not checked."
            )
            admit_blind_spot(_failures[-1])


class _AfterImport(importlib.abc.MetaPathFinder):
    """Lets the usual finders do the work, and installs the patches once the import is done."""

    def find_spec(self, name: str, *where: Any) -> importlib.machinery.ModuleSpec | None:
        if name not in _INSTALLERS:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, *where) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            loader, execute = spec.loader, spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                del loader.exec_module
                execute(module)
                with _lock:
                    if self in sys.meta_path:
                        _install(sys.modules[name])

            loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec
