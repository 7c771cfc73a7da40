"""What a namespace of `tf` lists, and its error for a TensorFlow name that it lacks."""

from __future__ import annotations

import difflib
import importlib
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

_ROOT = "nbtfdbg.tf"

# What the embedded runtime leaves to TensorFlow on purpose.
_OUT_OF_SCOPE = re.compile(
    r"""tf\.(
        (python\.)?(data | keras | estimator | feature_column | distribute | tpu | lite)
        | compat\.v2 | python\.eager
        | function | GradientTape | Module | enable_eager_execution | enable_v2_behavior
        | queue | \w*Queue(Base)? | \w+Reader | python_io
        | train\.(
            Coordinator | QueueRunner | queue_runner | (add|start)_queue_runners? | limit_epochs
            | (maybe_)?(shuffle_)?batch(_join)? | (\w+_)?input_producer | match_filenames_once
            | Server | ClusterSpec | Supervisor | SyncReplicasOptimizer | replica_device_setter
        )
    )""",
    re.VERBOSE,
)
# Named and not imported, since the hooks build on `tf`.
_EXTENSIONS = {"nbtfdbg.tf.train": "nbtfdbg.hooks.tensorflow_names"}


def _extension_names(module_name: str) -> dict[str, Any]:
    """What a higher layer adds to a namespace, such as the hooks of `tf.train`."""
    if module_name not in _EXTENSIONS:
        return {}
    extension = importlib.import_module(_EXTENSIONS[module_name])
    return {name: getattr(extension, name) for name in extension.__all__}


def _own_names(module: ModuleType) -> list[str]:
    return [name for name in vars(module).get("__all__", vars(module)) if name[0] != "_"]


def _public_names() -> dict[str, str]:
    """Every name that we have, as users spell it, with its last part."""
    spaces = [name for name in [*sys.modules] if name.startswith(_ROOT) and "._" not in name]
    return {
        f"{space.replace(_ROOT, 'tf')}.{name}": name
        for space in sorted(spaces)
        for name in (*_own_names(sys.modules[space]), *_extension_names(space))
    }


def missing(name: str) -> str:
    """The error for a name or module that we lack, with what to do about it."""
    spelling = re.sub(r"^tensorflow(\.compat\.v1)?\b", "tf", name)
    sentence = f"nbtfdbg's runtime has no {name}."
    if _OUT_OF_SCOPE.fullmatch(spelling) or not spelling.startswith("tf."):
        return (
            f"{sentence} Run this program on real TensorFlow, under the same %%tfrun magic: write "
            "`import tensorflow.compat.v1 as tf` in place of `from nbtfdbg import tf`, and leave "
            "out --embedded or as_tensorflow()."
        )
    if spelling.startswith("tf.examples"):
        return f"{sentence} TensorFlow 2 has dropped it too, so load the data with NumPy."
    prefix, _, last = spelling.rpartition(".")
    names = _public_names()
    nearest = [
        min(
            (full for full in names if names[full] == part),
            key=lambda full: (not full.startswith(prefix), "contrib" in full, len(full)),
        )
        for part in difflib.get_close_matches(last, sorted(set(names.values())), n=3)
    ]
    if spelling.startswith("tf.contrib."):
        sentence += " It has a small part of tf.contrib, and TensorFlow 2 has none."
    return f"{sentence} Did you mean {' or '.join(nearest)}?" if nearest else sentence


def namespace(module_name: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A module's `__getattr__` and `__dir__`.

    The first says what is missing and suggests the nearest names. The second keeps the module's
    own imports out of completion.
    """
    prefix = module_name.replace(_ROOT, "tf")

    def handler(name: str) -> Any:
        if name == "__path__":  # as a package, so that a failed import of a part can name it
            return []
        if name.startswith("_"):
            raise AttributeError(name)
        if name in (borrowed := _extension_names(module_name)):
            vars(sys.modules[module_name]).update(borrowed)
            return borrowed[name]
        # Naming the attribute ourselves would make Python append a second suggestion.
        raise AttributeError(missing(f"{prefix}.{name}"), name="")

    return handler, lambda: [*_own_names(sys.modules[module_name]), *_extension_names(module_name)]
