"""Notices ops that run eagerly, outside any function: they change variables, and go unchecked."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from types import FrameType, ModuleType
from typing import Any

import tensorflow as tf

from nbtfdbg.engines.activation import admit_blind_spot, watches
from nbtfdbg.engines.patches import Patches
from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.functions import functions_of
from nbtfdbg.engines.tensorflow.tables import TABLE_READS
from nbtfdbg.graph.libraries import is_users
from nbtfdbg.runtime.guard import guard

_UNCHECKED = (
    "Some ops ran eagerly, outside any tf.function, and were not checked. Put the step in a "
    "tf.function, or compile the model without run_eagerly."
)
# Libraries run small eager ops for their own books. With one of these, a model is running.
_MODEL_OPS = (
    "MatMul",
    "BatchMatMul",
    "Einsum",
    "Conv",
    "DepthwiseConv",
    "BiasAdd",
    "ResourceApply",
)
# These bring data in or look at it, and can make no NaN.
_HARMLESS_OPS = frozenset(
    {"Identity", "Reshape", "StridedSlice", "Slice", "GatherV2", "Pack", "Unpack", "ConcatV2"}
    | {"Fill", "ExpandDims", "Squeeze", "Transpose", "AssignVariableOp", "_EagerConst"}
)
_ONLY_READ = frozenset(
    {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp"}
    | {"IteratorGetNext", "IteratorGetNextAsOptional", "DisableCopyOnRead", *TABLE_READS}
)


def install(patches: Patches, library: ModuleType) -> None:
    callbacks = internals.op_callback_list()
    patches.on_undo(lambda: internals.remove_op_callback(_op_ran, callbacks))
    internals.op_callbacks.add_op_callback(_op_ran)
    # An op callback comes too late to read what an assignment replaces, and on one thread only.
    patches.observe(internals.variable_ops, "assign_variable_op", _before_write, _after_write)
    for name in ("assign_add_variable_op", "assign_sub_variable_op"):
        patches.observe(internals.variable_ops, name, _before_write, _after_update)
    for change in ("insert", "import", "remove"):
        patches.observe(internals.lookup_ops, f"lookup_table_{change}_v2", after=_after_table_write)


def _before_write(resource: Any, *_: Any, **__: Any) -> None:
    for watch in watches() if tf.executing_eagerly() else ():
        functions_of(watch).before_writes([resource])


def _after_write(resource: Any, *_: Any, **__: Any) -> None:
    for watch in watches() if tf.executing_eagerly() else ():
        functions_of(watch).after_writes([resource])


def _after_table_write(table_handle: Any, *_: Any, **__: Any) -> None:
    _after_write(table_handle)


def _after_update(resource: Any, value: Any, *_: Any, **__: Any) -> None:
    _after_write(resource)
    is_unseen = _op_ran not in internals.op_callback_list()  # on another thread
    if is_unseen and tf.executing_eagerly() and _any_floating([value]):
        admit_blind_spot(_UNCHECKED)


def _op_ran(
    op_type: Any,
    inputs: Sequence[Any],
    attrs: Any,
    outputs: Any,
    op_name: Any = None,
    graph: Any = None,
) -> Any:
    """What it returns goes to the next callback, and then takes the place of the op's outputs,
    as a tuple where the program would have had a list. So on its own it returns nothing."""
    if graph is None:
        with guard("An eager op was not followed", admit_blind_spot):
            if name := _name_if_of_interest(op_type):
                _note_op(name, inputs, outputs)
    return outputs if len(internals.op_callback_list()) > 1 else None


@functools.lru_cache(maxsize=2048)
def _name_if_of_interest(op_type: str | bytes) -> str | None:
    """None for a function, and for an op that only reads."""
    name = tf.compat.as_str(op_type)
    return name if name not in _ONLY_READ and internals.op_def_registry.get(name) else None


def _note_op(op_type: str, inputs: Sequence[Any], outputs: Any) -> None:
    active = watches()
    for watch in active:
        functions_of(watch).after_writes(inputs)
    if op_type in _HARMLESS_OPS or all(_UNCHECKED in each.store.blind_spots for each in active):
        return
    computes = _any_floating(inputs) and _any_floating(outputs or ())
    if op_type.startswith(_MODEL_OPS) or (computes and _user_called()):
        admit_blind_spot(_UNCHECKED)


def _any_floating(values: Sequence[Any]) -> bool:
    return any(getattr(getattr(x, "dtype", None), "is_floating", False) for x in values)


def _user_called() -> bool:
    """Whether the first frame outside TensorFlow is the user's."""
    frame: FrameType | None = inspect.currentframe()
    passed = ("tensorflow.", __name__)
    while frame is not None and frame.f_globals.get("__name__", "").startswith(passed):
        frame = frame.f_back
    return frame is not None and is_users(frame.f_code.co_filename)
