"""The error for a TensorFlow name that the embedded runtime lacks."""

from __future__ import annotations

import difflib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

_ROOT = "nbtfdbg.tf"


def _public_names() -> dict[str, str]:
    """Every name that we have, as users spell it, with its last part."""
    root = sys.modules[_ROOT]
    spaces = {"tf": root} | {
        f"tf.{name}": value
        for name, value in vars(root).items()
        if isinstance(value, ModuleType) and name[0] != "_" and value.__name__.startswith(_ROOT)
    }
    return {
        f"{prefix}.{name}": name
        for prefix, module in spaces.items()
        for name in vars(module).get("__all__", vars(module))
        if name[0] != "_"
    }


def missing_name_handler(module_name: str) -> Callable[[str], Any]:
    """A module-level `__getattr__` that says what is missing and suggests the nearest names."""
    prefix = module_name.replace(_ROOT, "tf")

    def handler(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        names = _public_names()
        nearest = [
            min(
                (full for full in names if names[full] == part),
                key=lambda full: (not full.startswith(prefix), len(full)),
            )
            for part in difflib.get_close_matches(name, sorted(set(names.values())), n=3)
        ]
        hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
        # Naming the attribute ourselves would make Python append a second suggestion.
        raise AttributeError(f"nbtfdbg's runtime has no {prefix}.{name}.{hint}", name="")

    return handler
