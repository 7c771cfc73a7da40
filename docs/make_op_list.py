"""Writes docs/ops.md from the op registry: `python docs/make_op_list.py`."""

from pathlib import Path

from nbtfdbg import tf  # noqa: F401 (fills the registry)
from nbtfdbg.graph import registry
from nbtfdbg.ops.common.elementwise import Elementwise

PAGE = Path(__file__).with_name("ops.md")

INTRODUCTION = """\
# Ops

The embedded runtime runs these {count} op types. A graph may hold others: a run that needs one
fails with a `NotFoundError` that lists them. `python docs/make_op_list.py` writes this page from
the registry.

Limits on complex numbers, tables, images and sparse tensors are in [data-ops.md](data-ops.md).

| Column | Meaning |
| --- | --- |
| Compiled | The op binds to compiled kernels, or to a view of its input, for real numbers and bools. Others run in NumPy or Python. |
| Gradient | `tf.gradients` goes through the op. It stops at the others. |
| Diagnosis | The op has its own account of a NaN or Inf that it or its gradient makes. Others get the general account of overflow, or only pass values on. |

| Op | Compiled | Gradient | Diagnosis |
| --- | --- | --- | --- |
"""  # noqa: E501


def abilities(definition):
    if isinstance(definition, Elementwise) and type(definition).explain is Elementwise.explain:
        explains = bool(definition.hazards or definition.gradient_hazards)
    else:
        explains = definition.overrides("explain") or definition.overrides("explain_gradient")
    is_compiled = definition.overrides("bind") and getattr(definition, "formula", True) is not None
    return is_compiled, definition.is_differentiable, explains


def page(definitions):
    rows = [
        " | ".join([f"| `{each.type}`", *("yes" if has else "" for has in abilities(each))])
        + " |\n"
        for each in definitions
    ]
    return INTRODUCTION.format(count=len(rows)) + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page(registry.definitions()), encoding="utf-8")
