"""The line to change for an op that Keras made: its layer's, its loss's or its optimizer's."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from nbtfdbg.engines.keras import versions
from nbtfdbg.engines.keras.origins import Role
from nbtfdbg.engines.keras.scopes import unnumbered
from nbtfdbg.engines.keras.training import JOB_METHODS
from nbtfdbg.graph.libraries import is_users
from nbtfdbg.graph.model_spec import Component, LayerSpec, ModelSpec
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.source import SourceLine, Stack

_ROLES = {role.value[0]: role for role in (Role.METRIC, Role.LOSS, Role.OPTIMIZER)}
_KERAS_FILE = re.compile(rf"keras[\\/](?:src[\\/])?({'|'.join(_ROLES)})\b")
_STOCK_FILE = re.compile(
    rf"keras[\\/](?:src[\\/])?(?:layers|regularizers|constraints|{'|'.join(_ROLES)})\b"
    r"|keras[\\/].*(?:trainer|training)\.py$"
)
_WRAPPER_FILES = ("lambda_layer.py", "tf_op_layer.py")  # these run what the user chose


def within_step(frames: Sequence[SourceLine]) -> Sequence[SourceLine]:
    """Of `frames`, innermost first, those inside `fit` or its like. The call that traced a step
    need not be the one that runs it."""
    calls = (n for n, f in enumerate(frames) if f.function in JOB_METHODS and "keras" in f.filename)
    return frames[: next((n for n in calls if not is_users(frames[n].filename)), None)]


def part_of_keras(frames: Sequence[SourceLine]) -> Role | None:
    """What part of Keras made an op, unless the user's own code did. A metric may call a loss."""
    role = None
    for frame in frames:
        if is_users(frame.filename):
            break
        if versions.is_layer_call(frame):
            return role or Role.LAYER
        if match := _KERAS_FILE.search(frame.filename):
            role = _ROLES[match[1]]
    return role


def is_stock(frames: Sequence[SourceLine]) -> bool:
    """Whether Keras's own code chose an op, and not the user's or another library's."""
    for frame in frames:
        is_wrapper = versions.is_layer_call(frame) or frame.filename.endswith(_WRAPPER_FILES)
        if is_wrapper or is_users(frame.filename):
            return False
        if _STOCK_FILE.search(frame.filename):
            return True
    return False


def made_at(
    op: Operation, role: Role, spec: ModelSpec, layer: LayerSpec | None, read: Iterable[Operation]
) -> Stack:
    """`read` are the variables that the ops in its outermost scope read."""
    if layer is not None or role is Role.LAYER:
        return layer.stack if layer else ()
    if role is Role.OPTIMIZER:
        owners = [each for each in spec.optimizers if not set(read).isdisjoint(each.variables)]
        found: Sequence[Component] = owners or spec.optimizers
    else:
        scopes = {name for scope in op.name.split("/") for name in (scope, unnumbered(scope))}
        known = spec.losses if role is Role.LOSS else spec.metrics
        found = [each for each in known if each.name in scopes]
    stacks = {each.stack[:1]: each.stack for each in found}
    return (len(stacks) == 1 and stacks.popitem()[1]) or spec.compiled_at
