"""Lists everything public. As a program, it rewrites `tests/public_surface.txt`."""

import argparse
import dis
import inspect
import textwrap
from pathlib import Path
from types import ModuleType

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.__main__ import _parser
from nbtfdbg.api.handles import Comparison, PrecisionCheck, WhatIf
from nbtfdbg.magics.extension import DebuggerMagics
from nbtfdbg.runtime.model import Signature

PINNED = Path(__file__).parents[1] / "public_surface.txt"
# These are only ever handed out, so how they are made is no promise.
_UNNAMED = (Comparison, PrecisionCheck, Signature, WhatIf)
_RESULTS = (nbtfdbg.Finding, nbtfdbg.Model, nbtfdbg.Recording, nbtfdbg.Run, *_UNNAMED)
_LIBRARY_NAMESPACES = (tf.flags, tf.raw_ops)  # Abseil's names, and those of docs/ops.md


def _is_ours(value):
    return value.__module__.startswith("nbtfdbg")


def _parameters(function):
    """The signature without types, and with `...` for a default that is no plain value."""

    def bare(parameter):
        default = parameter.default
        is_plain = default is parameter.empty or isinstance(default, int | float | str | None)
        return parameter.replace(annotation=parameter.empty, default=default if is_plain else ...)

    given = inspect.signature(function).parameters.values()
    signature = inspect.Signature([bare(each) for each in given if each.name != "self"])
    return str(signature).replace("Ellipsis", "...")


def _declared(cls):
    """The names in the class's body, and the attributes that its constructor sets."""
    constructor = vars(cls).get("__init__")
    steps = dis.get_instructions(constructor) if inspect.isfunction(constructor) else ()
    stored = (step.argval for step in steps if step.opname == "STORE_ATTR")
    return {*vars(cls), *inspect.get_annotations(cls), *stored}


def _members(cls):
    """Those that our classes declare, but for what comes from another public class."""
    ours = [base for base in cls.__mro__ if _is_ours(base)]
    names = {name for base in ours for name in _declared(base)}
    inherited = {name for base in ours[1:] if base in _PUBLIC.values() for name in _members(base)}
    return sorted(name for name in names - inherited if name[0] != "_")


def _describe(name, value):
    if not inspect.isclass(value):
        return {name: _parameters(value) if callable(value) else ""}
    is_made_by_us = inspect.isfunction(value.__init__) and _is_ours(value.__init__)
    entries = {name: _parameters(value.__init__) if is_made_by_us and value not in _RESULTS else ""}
    for member in _members(value):
        attribute = getattr(value, member, None)
        entries[f"{name}.{member}"] = _parameters(attribute) if inspect.isroutine(attribute) else ""
    return entries


def _exported(module, prefix):
    found = {}
    for name in module.__all__:
        value = getattr(module, name)
        if value is not tf:
            is_module = isinstance(value, ModuleType)
            found |= _exported(value, f"{prefix}{name}.") if is_module else {prefix + name: value}
    return found


_PUBLIC = _exported(nbtfdbg, "") | {f"<{cls.__name__}>": cls for cls in _UNNAMED}


def python_api():
    """The debugger's own names and members, each with its parameters."""
    entries, first_names = {}, {}
    for name, value in _PUBLIC.items():
        first = first_names.setdefault(id(value), name)
        entries |= _describe(name, value) if first == name else {name: f" is {first}"}
    return entries


def options():
    """Each magic and command, with its options."""
    (commands,) = (a for a in _parser()._actions if isinstance(a, argparse._SubParsersAction))
    parsers = {f"nbtfdbg {name}": parser for name, parser in commands.choices.items()}
    for kind, names in DebuggerMagics.magics.items():
        for name in names:
            parsers["%" * (1 + (kind == "cell")) + name] = getattr(DebuggerMagics, name).parser
    return {
        name: [o for a in parser._actions for o in a.option_strings if a.dest != "help"]
        for name, parser in parsers.items()
    }


def tf_namespaces():
    spaces = {tf: "tf"}
    for module in (queue := [tf]):
        for name in dir(module):
            value = getattr(module, name) if name[0] != "_" else None
            if isinstance(value, ModuleType) and value not in (*spaces, *_LIBRARY_NAMESPACES):
                spaces[value] = f"{spaces[module]}.{name}"
                queue.append(value)
    return {path: [n for n in dir(module) if n[0] != "_"] for module, path in spaces.items()}


def listing():
    lines = [name + parameters for name, parameters in python_api().items()]
    for name, words in (options() | tf_namespaces()).items():
        lines += ["", f"{name}:", *textwrap.wrap(" ".join(words), 100, break_on_hyphens=False)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PINNED.write_text(listing())
