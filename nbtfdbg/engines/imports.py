"""Patches a library whenever it comes to be imported, and never imports it."""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from nbtfdbg.engines.patches import Patches
from nbtfdbg.runtime.guard import guard

Installer = Callable[[Patches, ModuleType], None]


def patch_when_imported(patches: Patches, installers: Mapping[str, Installer]) -> None:
    """`wrapt` has such hooks, but they cannot be taken away again."""
    finder = _AfterImport(patches, installers)

    def remove_finder() -> None:
        if finder in sys.meta_path:
            sys.meta_path.remove(finder)

    patches.on_undo(remove_finder)
    sys.meta_path.insert(0, finder)
    for name in installers:
        if (library := sys.modules.get(name)) is not None:
            finder.install(name, library)


class _AfterImport(importlib.abc.MetaPathFinder):
    """Lets the usual finders do the work, and installs the patches once the import is done."""

    def __init__(self, patches: Patches, installers: Mapping[str, Installer]) -> None:
        self._patches, self._installers = patches, installers

    def install(self, name: str, library: ModuleType) -> None:
        if getattr(library, "__name__", "").startswith("nbtfdbg"):  # our runtime, under its name
            return
        failure = (
            f"The internals of {name} {getattr(library, '__version__', '')} differ from those that "
            "nbtfdbg knows, so some of its steps were not checked"
        )
        with self._patches.lock, guard(failure, self._patches.admit):
            if self in sys.meta_path:
                self._installers[name](self._patches, library)

    def find_spec(self, name: str, *where: Any) -> importlib.machinery.ModuleSpec | None:
        if name not in self._installers:
            return None
        with guard(f"The import of {name} was missed, so it was not watched", self._patches.admit):
            later = sys.meta_path[sys.meta_path.index(self) + 1 :]
            spec = next(filter(None, (finder.find_spec(name, *where) for finder in later)), None)
            if spec is not None and spec.loader is not None:
                self._patch_after_loading(name, spec.loader)
            return spec
        return None

    def _patch_after_loading(self, name: str, loader: importlib.abc.Loader) -> None:
        execute = loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            execute(module)
            self.install(name, module)

        loader.exec_module = execute_and_patch  # type: ignore[method-assign]
