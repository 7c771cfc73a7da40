"""Sets of imported modules that are taken out of `sys.modules`, and put back, as a whole."""

from __future__ import annotations

import importlib.machinery
import inspect
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable
from types import FunctionType, ModuleType

from nbtfdbg.graph.libraries import is_users
from nbtfdbg.graph.source import lines_of

Modules = dict[str, ModuleType]


def top_of(name: str) -> str:
    return name.partition(".")[0]


def within(packages: Collection[str]) -> list[str]:
    """The imported modules of these top-level packages."""
    return [name for name in list(sys.modules) if top_of(name) in packages]


def take(names: Iterable[str]) -> Modules:
    """A package that stays loses the attribute too, or `from package import x` would find it."""
    taken = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    for name, module in taken.items():
        parent, _, last = name.rpartition(".")
        if _globals_of(parent).get(last, taken) is module:
            del _globals_of(parent)[last]
    return taken


def put(modules: Modules) -> None:
    sys.modules.update(modules)
    for name, module in modules.items():
        parent, _, last = name.rpartition(".")
        if parent not in modules:
            _globals_of(parent).setdefault(last, module)


def users_modules() -> list[str]:
    """Those with a file of the user's, and the folders without `__init__.py` that hold them."""
    files = {name: _globals_of(name).get("__file__") for name in list(sys.modules)}
    own = {name for name, file in files.items() if isinstance(file, str) and is_users(file)}
    packages = set(map(top_of, own))
    return [name for name in files if name in own or (top_of(name) in packages and not files[name])]


def built_on(packages: Collection[str], candidates: Iterable[str]) -> list[str]:
    """Those candidates that hold something of these packages, directly or through each other.

    Left out is what cannot be imported a second time: a running module, and a package with
    compiled parts.
    """
    names = set(candidates) - {"__main__", *_running()}
    suffixes = tuple(importlib.machinery.EXTENSION_SUFFIXES)
    compiled = {top_of(n) for n in names if str(_globals_of(n).get("__file__")).endswith(suffixes)}
    dependents: dict[str, set[str]] = defaultdict(set)
    for name in names:
        if top_of(name) in compiled:
            continue
        dependents[name.rpartition(".")[0]].add(name)  # a module goes with its package
        if _may_import(name):
            for value in list(_globals_of(name).values()):
                dependents[_home_of(value)].add(name)
    pending = [home for home in dependents if top_of(home) in packages]
    found: set[str] = set()
    for home in pending:
        pending += dependents[home] - found
        found |= dependents[home]
    return sorted(found)


def _may_import(name: str) -> bool:
    """A package with a bare `__init__.py` holds its modules, but is not built on them."""
    names = _globals_of(name)
    return "__path__" not in names or "import" in "".join(lines_of(str(names.get("__file__"))))


def _globals_of(name: str) -> dict[str, object]:
    """Read so that a lazy module is not woken."""
    module = sys.modules.get(name)
    return object.__getattribute__(module, "__dict__") if _is_module(module) else {}


def _is_module(value: object) -> bool:
    return issubclass(type(value), ModuleType)  # `isinstance` would ask a proxy for its class


def _home_of(value: object) -> str:
    """The name of a module, or of the one that defines a class, a function or an object's type."""
    if _is_module(value):
        return str(object.__getattribute__(value, "__dict__").get("__name__"))
    is_defined = issubclass(type(value), type | FunctionType)
    return str(getattr(value if is_defined else type(value), "__module__", None))


def _running() -> set[str]:
    names, frame = set(), inspect.currentframe()
    while frame is not None:
        names.add(str(frame.f_globals.get("__name__")))
        frame = frame.f_back
    return {name.rsplit(".", up)[0] for name in names for up in range(name.count(".") + 1)}
