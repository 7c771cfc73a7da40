"""Notices ops that run eagerly, outside any function: they change variables, and go unchecked."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

from nbtfdbg.bridge import internals
from nbtfdbg.bridge.activation import Patches, admit_blind_spot, watches
from nbtfdbg.bridge.functions import Functions
from nbtfdbg.graph.source import is_users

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


def install(patches: Patches) -> None:
    internals.op_callbacks.add_op_callback(_op_ran)
    patches.on_undo(internals.op_callback_remover(_op_ran))


def _op_ran(
    op_type: Any,
    inputs: Sequence[Any],
    attrs: Any,
    outputs: Any,
    op_name: Any = None,
    graph: Any = None,
) -> None:
    is_function = isinstance(op_type, bytes) or op_type.startswith("__")
    active = watches() if graph is None and not is_function else ()
    if not active or op_type == "ReadVariableOp":
        return
    for watch in active:
        if functions := watch.parts.get(Functions):
            functions.note_writes(inputs)
    if op_type in _HARMLESS_OPS or all(
        _UNCHECKED in each.recording._blind_spots for each in active
    ):
        return
    if op_type.startswith(_MODEL_OPS) or (_computes(inputs, outputs) and _user_called()):
        admit_blind_spot(_UNCHECKED)


def _computes(inputs: Sequence[Any], outputs: Sequence[Any] | None) -> bool:
    def any_floating(values: Sequence[Any]) -> bool:
        return any(getattr(getattr(x, "dtype", None), "is_floating", False) for x in values)

    return any_floating(inputs) and any_floating(outputs or ())


def _user_called() -> bool:
    """Whether the first frame outside TensorFlow is the user's."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_globals.get("__name__", "").startswith("tensorflow."):
        frame = frame.f_back
    return frame is not None and is_users(frame.f_code.co_filename)
