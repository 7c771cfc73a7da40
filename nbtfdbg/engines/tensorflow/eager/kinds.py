"""What the log does with an op, by its type."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence

import tensorflow as tf

from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.kernels import CUDNN_RNN, Reach, describe, reach_of_type
from nbtfdbg.engines.tensorflow.tables import TABLE_READS
from nbtfdbg.ops.common.idioms import SHAPE_READERS

# These bring data in or move it, and can make no NaN.
_HARMLESS = (
    *("Identity", "IdentityN", "Reshape", "StridedSlice", "Slice", "GatherV2", "Pack", "Unpack"),
    *("ConcatV2", "Fill", "ExpandDims", "Squeeze", "Transpose", "ZerosLike", "OnesLike"),
    *("AssignVariableOp", "ReadVariableOp", "Split", "SplitV", "OneHot"),
)
_UPKEEP = ("VarHandleOp", "VarIsInitializedOp", "DisableCopyOnRead", "DestroyResourceOp")
_ONLY_READ = (*_UPKEEP, *TABLE_READS, "IteratorGetNext", "IteratorGetNextAsOptional")


_SLICERS = ("StridedSlice", "Slice", "Gather", "GatherV2", "GatherNd")
_TESTS = ("IsNan", "IsInf", "IsFinite")
SPLITTERS = ("Unpack", "Split", "SplitV")
# An Inf that is given to one of these is a mask or a bound.
MASKERS = (
    "Select",
    "Fill",
    "Maximum",
    "Minimum",
    "Clip",
    "Pad",
    "TensorScatter",
    "Less",
    "Greater",
)


class Use(enum.Enum):
    """What an op makes of its inputs."""

    WHOLE = enum.auto()  # a NaN in one goes on to its result, or is masked
    PART = enum.auto()
    DECISION = enum.auto()  # it gives no floats
    SHAPE = enum.auto()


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
    if op_type == "StringFormat":  # which is how `tf.print` reads a tensor
        return Kind.OUTSIDE_WRITE
    if op_type.startswith(CUDNN_RNN):
        return Kind.PURE
    if is_opaque or reach in (Reach.THE_WORLD, Reach.OTHER_WORKERS):
        return Kind.OUTSIDE_WRITE
    if reach is Reach.RANDOM_STATE:
        return Kind.RANDOM
    definition = describe(op_type)
    return Kind.WRITE if definition and definition.updates else Kind.PURE


def name_of(op_type: str | bytes) -> str:
    return op_type if isinstance(op_type, str) else op_type.decode()


class _Kinds(dict[str | bytes, Kind]):
    """A function's name is not kept, since there is no end of them."""

    def __missing__(self, op_type: str | bytes) -> Kind:
        name = name_of(op_type)
        if name.startswith("__") or internals.op_def_registry.get(name) is None:
            return Kind.FUNCTION
        return self.setdefault(op_type, _kind_of_op(name))


KINDS = _Kinds()


def is_inexact(tensor: tf.Tensor) -> bool:
    """Whether it can hold NaN."""
    return _is_inexact(internals.dtype_number_of(tensor))


@functools.cache
def _is_inexact(dtype: int) -> bool:
    return tf.as_dtype(dtype).is_floating or tf.as_dtype(dtype).is_complex


@functools.cache
def takes_lists(op_type: str | bytes) -> list[bool]:
    """For each of its input arguments, whether that is a list of tensors."""
    declared = internals.op_def_registry.get(name_of(op_type))
    return [bool(each.number_attr or each.type_list_attr) for each in declared.input_arg]


def computes(op_type: str, inputs: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor]) -> bool:
    """Whether an op is worth a run. Loading data is not."""
    floats = sum(map(is_inexact, (*inputs, *outputs)))
    if op_type == "Cast":  # to 16 bits or fewer, which can overflow
        return bool(outputs) and outputs[0].dtype.is_floating and outputs[0].dtype.size <= 2
    return op_type not in _HARMLESS and floats > (KINDS[op_type] is not Kind.WRITE)


def use_of(op_type: str, outputs: Sequence[tf.Tensor]) -> Use:
    if op_type in SHAPE_READERS:
        return Use.SHAPE
    if outputs and op_type not in _TESTS and not any(map(is_inexact, outputs)):
        return Use.DECISION
    return Use.PART if op_type in _SLICERS else Use.WHOLE
