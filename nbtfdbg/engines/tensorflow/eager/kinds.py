"""What the log does with an op, by its type."""

from __future__ import annotations

import enum
import functools

import tensorflow as tf

from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.kernels import CUDNN_RNN, Reach, describe, reach_of_type
from nbtfdbg.engines.tensorflow.tables import TABLE_READS

# These bring data in or move it, and can make no NaN.
_HARMLESS = (
    *("Identity", "IdentityN", "Reshape", "StridedSlice", "Slice", "GatherV2", "Pack", "Unpack"),
    *("ConcatV2", "Fill", "ExpandDims", "Squeeze", "Transpose", "Cast", "ZerosLike", "OnesLike"),
    *("AssignVariableOp", "ReadVariableOp", "Split", "SplitV", "OneHot"),
)
_UPKEEP = ("VarHandleOp", "VarIsInitializedOp", "DisableCopyOnRead", "DestroyResourceOp")
_ONLY_READ = (*_UPKEEP, *TABLE_READS, "IteratorGetNext", "IteratorGetNextAsOptional")
SHAPE_READERS = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")


class Kind(enum.Enum):
    PURE = enum.auto()  # given its inputs and the variables
    RANDOM = enum.auto()  # what it gave is kept
    WRITE = enum.auto()
    FUNCTION = enum.auto()
    # The rest are not logged. What they give is data to the ops that are.
    OUTSIDE = enum.auto()
    OUTSIDE_WRITE = enum.auto()  # it may change a table or a variable that it is given


@functools.cache
def _kind_of_op(op_type: str) -> Kind:
    declared, reach = internals.op_def_registry.get(op_type), reach_of_type(op_type)
    arguments = (*declared.input_arg, *declared.output_arg)
    is_opaque = any(each.type == tf.variant.as_datatype_enum for each in arguments)
    is_opaque |= any(each.type in ("func", "list(func)") for each in declared.attr)
    if op_type in _ONLY_READ or op_type.startswith("Optional"):
        return Kind.OUTSIDE
    if op_type.startswith(CUDNN_RNN):
        return Kind.PURE
    if is_opaque or reach in (Reach.THE_WORLD, Reach.OTHER_WORKERS):
        return Kind.OUTSIDE_WRITE
    if reach is Reach.RANDOM_STATE:
        return Kind.RANDOM
    definition = describe(op_type)
    return Kind.WRITE if definition and definition.updates else Kind.PURE


class _Kinds(dict[str | bytes, Kind]):
    """A function's name is not kept, since there is no end of them."""

    def __missing__(self, op_type: str | bytes) -> Kind:
        name = tf.compat.as_str(op_type)
        if internals.op_def_registry.get(name) is None:
            return Kind.FUNCTION
        return self.setdefault(op_type, _kind_of_op(name))


KINDS = _Kinds()


def computes(op_type: str, tensors: list[tf.Tensor]) -> bool:
    """Whether an op with these inputs and outputs is worth a run. Loading data is not."""
    floats = sum(each.dtype.is_floating or each.dtype.is_complex for each in tensors)
    return op_type not in _HARMLESS and floats > (KINDS[op_type] is not Kind.WRITE)
