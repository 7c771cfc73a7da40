"""What the tracer's rules ask about one op. Only its type and edges count, not how it was built."""

from __future__ import annotations

from nbtfdbg.graph.operation import Operation

DEFAULT_LEVEL = 3
_TYPES_BY_PRIORITY = {
    1: "Exp MatMul Maximum Mean Mul RandomUniform Rsqrt Select Square Variance",
    3: "Add AddN AddV2 BiasAdd CrossReplicaSum Sum",
    4: "GreaterEqual Pad RandomUniformInt",
    5: "CollectivePermute Concat ConcatV2 DynamicPartition Pack Slice SplitV StridedSlice Tile",
    6: "Cast ExpandDims Gather GatherNd Identity PreventGradient Reshape Squeeze StopGradient",
    7: "BroadcastGradientArgs Const Fill OneHot Range Shape ShapeN VariableShape",
}
_PRIORITIES = {name: level for level, names in _TYPES_BY_PRIORITY.items() for name in names.split()}
_UNSAFE_SCALARS = {
    *("Const", "Enter", "Less", "LoopCond", "Merge", "StridedSlice", "Switch"),
    *("Placeholder", "PlaceholderWithDefault", "ReadVariableOp", "VarHandleOp"),
    *("BatchDatasetV2", "FixedLengthRecordDataset", "MapDataset", "TakeDataset", "ZipDataset"),
    *("IteratorGetNext", "IteratorToStringHandle", "IteratorV2", "MakeIterator", "OneShotIterator"),
}


def op_priority(op_type: str) -> int:
    """The lowest `trace_level` at which ops of this type are traced."""
    return _PRIORITIES.get(op_type, 2)


def plain_type(op: Operation) -> str:
    """The op's type, with `RefSwitch` counted as `Switch` and so on."""
    return op.type.removeprefix("Ref")


def loop_cond_op(op: Operation) -> bool:
    return plain_type(op) == "LoopCond"


def control_flow_op(op: Operation) -> bool:
    return plain_type(op) in ("Switch", "Merge")


def while_loop_op(op: Operation) -> bool:
    """Whether the op is part of a loop's machinery, as opposed to its condition or body."""
    kind = plain_type(op)
    if kind == "Switch":
        return loop_cond_op(op.inputs[1].op)
    if kind == "Merge":
        return any(plain_type(tensor.op) == "NextIteration" for tensor in op.inputs)
    return kind in ("Enter", "Exit", "NextIteration", "LoopCond")


def unsafe_op(op: Operation) -> bool:
    return op.type == "Assign"


def unsafe_scalar_trace(op: Operation) -> bool:
    return op.type in _UNSAFE_SCALARS


def device_mismatch(device_type: str, op: Operation) -> bool:
    """Whether a TPU is traced, and the op is not marked as part of its computation."""
    if device_type != "tpu":
        return False
    try:
        op.get_attr("_tpu_replicate")
    except ValueError:
        return True
    return False
