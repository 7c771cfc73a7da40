"""`as_tensorflow()`: the embedded runtime under TensorFlow's name.

A module keeps the `tf` that it imported. So there are two sets of modules, those built on real
TensorFlow and those built on the embedded runtime, and `sys.modules` has one set at a time.
"""

from __future__ import annotations

import contextlib
import importlib.abc
import importlib.util
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

from nbtfdbg import tf
from nbtfdbg.api import tensorflow_modules
from nbtfdbg.api.module_sets import Modules, built_on, put, take, top_of, users_modules, within
from nbtfdbg.graph.libraries import FRAMEWORKS
from nbtfdbg.tf._api.framework import Behavior, swap_behavior
from nbtfdbg.tf._api.namespaces import missing

_PRIVATE_PACKAGES = ("core", "python")
_Place = tuple[str | None, list[str]] | None


class _Refusal(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Says what is lacking. All that we have is in `sys.modules`, so no finder is asked for it.

    Keras is refused too: it would fail halfway, and stay broken for real TensorFlow.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in FRAMEWORKS:
            return ModuleSpec(name, self)  # libraries look for Keras, and expect no error
        # For `from tensorflow import x`, Python asks under the module's own name.
        if name.startswith(f"{tf.__name__}.") and "._" not in name:
            self._refuse(name.replace(tf.__name__, "tensorflow", 1))
        if top_of(name) in FRAMEWORKS:
            self._refuse(name)
        return None

    def exec_module(self, module: ModuleType) -> None:
        self._refuse(module.__name__)

    def _refuse(self, name: str) -> NoReturn:
        # Python drops the message of an error that is named for the module in `from a import b`.
        raise ModuleNotFoundError(missing(name), name=top_of(name))


class _StandIn:
    """The state of the process, which all blocks share."""

    def __init__(self) -> None:
        self.lock, self.depth = threading.RLock(), 0
        self._finder = _Refusal()
        self._frameworks: Modules = {}
        self._project: Modules = {}  # the set that is not in `sys.modules`
        self._places: dict[str, _Place] = {}
        self._present: set[str] = set()
        self._behavior = Behavior(resource_variables=False, gives_dimensions=True)

    def enter(self) -> None:
        tensorflow_modules.modules()  # while what it imports can still see real TensorFlow
        has_real = any(map(sys.modules.get, FRAMEWORKS))
        outer = take(built_on(FRAMEWORKS, users_modules()) if has_real else ())
        inner = self._still_importable()
        self._project = outer | take(inner)
        self._present = set(sys.modules)
        put(inner)
        self.hide_frameworks()
        self._behavior = swap_behavior(self._behavior)

    def leave(self) -> None:
        outer, self._project = self._project, {}
        try:
            self._behavior = swap_behavior(self._behavior)
            new = set(sys.modules) - self._present - set(within(("nbtfdbg", *FRAMEWORKS)))
            names = {*built_on(("nbtfdbg", "tensorflow"), new), *(outer.keys() & set(sys.modules))}
            self._places = {top: _place_of(top) for top in set(map(top_of, names))}
            self._project = take(names)
        finally:  # after Ctrl-C too, since real TensorFlow cannot be imported a second time
            self.show_frameworks()
            put(outer)

    def _still_importable(self) -> Modules:
        """After a change of folder, a `model.py` is another project's."""
        tops = {top for top, place in self._places.items() if _place_of(top) == place}
        found: Modules = {}
        for name in sorted(self._project):
            parent = name.rpartition(".")[0]
            if top_of(name) in tops and (not parent or parent in found or parent in sys.modules):
                found[name] = self._project[name]
        return found

    def hide_frameworks(self) -> None:
        ours = tensorflow_modules.modules()
        self._frameworks = take(within(FRAMEWORKS))
        put(ours)
        vars(tf).update({name: ours[f"tensorflow.{name}"] for name in _PRIVATE_PACKAGES})
        sys.meta_path.insert(0, self._finder)

    def show_frameworks(self) -> None:
        with contextlib.suppress(ValueError):  # the program may have put an older list back
            sys.meta_path.remove(self._finder)
        for name in _PRIVATE_PACKAGES:
            vars(tf).pop(name, None)
        take(within(FRAMEWORKS))
        put(self._frameworks)


def _place_of(package: str) -> _Place:
    """Where `import` finds a top-level module."""
    with contextlib.suppress(ValueError):  # one that the program made has no spec
        if spec := importlib.util.find_spec(package):
            return spec.origin, list(spec.submodule_search_locations or ())
    return None


_stand_in = _StandIn()


@contextlib.contextmanager
def as_tensorflow() -> Iterator[ModuleType]:
    """Inside the block, on every thread, `import tensorflow` gives the embedded runtime.

    It behaves as TensorFlow 1 does, so a project runs unedited. Modules that were built on it are
    set aside when the block ends, and come back for the next block.
    """
    with _stand_in.lock:
        if not _stand_in.depth:
            _stand_in.enter()
        _stand_in.depth += 1
    try:
        yield tf
    finally:
        with _stand_in.lock:
            _stand_in.depth -= 1
            if not _stand_in.depth:
                _stand_in.leave()


@contextlib.contextmanager
def real_frameworks() -> Iterator[None]:
    """Shows what `as_tensorflow()` has set aside, since the program may still hold parts of it."""
    with _stand_in.lock, contextlib.ExitStack() as stack:
        if _stand_in.depth:
            _stand_in.show_frameworks()
            stack.callback(_stand_in.hide_frameworks)
        yield
