"""Patches TensorFlow and Keras while something records, whenever they come to be imported."""

from __future__ import annotations

import contextlib
import importlib
import importlib.abc
import importlib.machinery
import sys
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from nbtfdbg.debug.recording import Recording

# The modules that patch each library. Each has a function `install(patches)`.
_INSTALLERS = {"tensorflow": ("functions", "sessions", "eager"), "keras": ("keras_training",)}


class Watch:
    """One recording's share of the bridge. `parts` is where each installer keeps its own state."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.parts: dict[Any, Any] = {}

    def part(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self.parts:
            self.parts[key] = make()
        return self.parts[key]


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
    """Changes that are undone when the last recording ends."""

    def wrap(self, owner: type, name: str, wrapper: Callable[..., Any]) -> None:
        """Makes calls of a method go to `wrapper(original, self, ...)`."""
        original = vars(owner)[name]

        def method(*arguments: Any, **keywords: Any) -> Any:
            return wrapper(original, *arguments, **keywords)

        method.__wrapped__ = original  # type: ignore[attr-defined]
        setattr(owner, name, method)
        self.on_undo(setattr, owner, name, original)

    def on_undo(self, function: Callable[..., Any], *arguments: Any) -> None:
        _undo.callback(function, *arguments)


@contextlib.contextmanager
def watching(recording: Recording) -> Iterator[None]:
    watch = Watch(recording)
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
