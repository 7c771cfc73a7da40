"""The error for a TensorFlow name that the embedded runtime lacks."""

from __future__ import annotations

import difflib
import importlib
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from nbtfdbg.graph import slots

_ROOT = "nbtfdbg.tf"

# What the embedded runtime leaves to TensorFlow on purpose.
_OUT_OF_SCOPE = re.compile(
    r"""tf\.(
        data | keras | estimator | contrib | feature_column | distribute | tpu | lite | compat\.v2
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


def _borrowed(module_name: str) -> dict[str, Any]:
    """What a higher layer adds to a namespace, such as the hooks of `tf.train`."""
    if module_name not in slots.lenders:
        return {}
    lender = importlib.import_module(slots.lenders[module_name])
    return {name: getattr(lender, name) for name in lender.__all__}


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
        for name in (*vars(module).get("__all__", vars(module)), *_borrowed(module.__name__))
        if name[0] != "_"
    }


def missing_name_handler(module_name: str) -> Callable[[str], Any]:
    """A module-level `__getattr__` that says what is missing and suggests the nearest names."""
    prefix = module_name.replace(_ROOT, "tf")

    def handler(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in (borrowed := _borrowed(module_name)):
            vars(sys.modules[module_name]).update(borrowed)
            return borrowed[name]
        if _OUT_OF_SCOPE.fullmatch(f"{prefix}.{name}"):
            raise AttributeError(
                f"nbtfdbg's runtime has no {prefix}.{name}. Run this program on real TensorFlow, "
                "under the same %%tfrun magic: write `import tensorflow.compat.v1 as tf` in place "
                "of `from nbtfdbg import tf`.",
                name="",
            )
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
