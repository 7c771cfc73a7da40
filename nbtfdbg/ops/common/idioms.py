"""Recognises common idioms around an op, so that a fix can suit what the user wrote."""

from __future__ import annotations

from collections.abc import Collection

from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.ops.builder.build import constant_value

# These take nothing from their input but its shape.
SHAPE_READERS = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "VariableShape")
ADDITIONS = frozenset({"Add", "AddV2"})
DIVISIONS = frozenset({"RealDiv", "Div"})
CLIPS = frozenset({"Maximum", "Minimum", "ClipByValue"})

# Ops whose first input holds the same numbers as their output.
_CARRIERS = frozenset(
    {"Identity", "StopGradient", "CheckNumerics", "Cast", "Reshape", "Squeeze", "ExpandDims"}
    | {"Transpose", "Tile", "Slice", "StridedSlice", "Gather", "GatherV2", "GatherNd"}
    | {"Switch", "Enter"}
)
_SQUARES = frozenset({"Square", "SquaredDifference", "L2Loss"})
_REACH = 6  # how many ops away an idiom may end


def maker(tensor: Tensor) -> Operation:
    """The op that computed a tensor's numbers, before any reshaping, slicing or casting."""
    op = tensor.op
    for _ in range(_REACH):
        if op.type in _CARRIERS:
            op = op.inputs[0].op
    return op


def scalar_constant(tensor: Tensor) -> float | None:
    op = maker(tensor)
    value = constant_value(op.outputs[0]) if op.type == "Const" else None
    return None if value is None or value.size != 1 else float(value.item())


def terms(tensor: Tensor, through: Collection[str]) -> list[Operation]:
    """The ops that `tensor` is made from, looking through those whose types are in `through`."""
    ops = [maker(tensor)]
    for _ in range(_REACH):
        expanded = (map(maker, op.inputs) if op.type in through else [op] for op in ops)
        ops = list(dict.fromkeys(op for group in expanded for op in group))
    return ops


def is_square(op: Operation) -> bool:
    if op.type == "Mul":
        return op.inputs[0] is op.inputs[1]
    return op.type in _SQUARES or (op.type == "Pow" and scalar_constant(op.inputs[1]) == 2)


def is_sum_of_squares(op: Operation) -> bool:
    return op.type in ("Sum", "Mean") and is_square(maker(op.inputs[0]))


def is_shifted_exponential(op: Operation) -> bool:
    """Whether `op` is exp(x - max(x)), as in a stable softmax or log-sum-exp."""
    if op.type != "Exp" or (shifted := maker(op.inputs[0])).type != "Sub":
        return False
    return any(term.type == "Max" for term in terms(shifted.inputs[1], {"Select", "SelectV2"}))


def is_uncentred_variance(tensor: Tensor) -> bool:
    """Whether `tensor` is E[x^2] - E[x]^2, perhaps with an epsilon."""
    for op in terms(tensor, ADDITIONS):
        if op.type == "Sub":
            first, second = map(maker, op.inputs)
            if is_sum_of_squares(first) and is_square(second):
                return True
    return False


def is_expanded_distance(tensor: Tensor) -> bool:
    """Whether `tensor` is |a|^2 - 2ab + |b|^2."""
    parts = terms(tensor, ADDITIONS | {"Sub", "Mul"})
    has_norms = any(is_sum_of_squares(op) or "DiagPart" in op.type for op in parts)
    return has_norms and any("MatMul" in op.type for op in parts)


def is_added_to_logits(tensor: Tensor) -> bool:
    sums = (op.outputs[0] for op in tensor.consumers() if op.type in ADDITIONS)
    return any("Softmax" in op.type for total in sums for op in total.consumers())


def lost_epsilon(tensor: Tensor) -> Operation | None:
    """The op that adds to `tensor` a constant which has rounded to 0."""
    op = maker(tensor)
    adds_zero = op.type in ADDITIONS and 0 in map(scalar_constant, op.inputs)
    return op if adds_zero else None


def subtracted_from_one(tensor: Tensor) -> Tensor | None:
    """`p`, if `tensor` is `1 - p`."""
    op = maker(tensor)
    return op.inputs[1] if op.type == "Sub" and scalar_constant(op.inputs[0]) == 1 else None


def masking_select(op: Operation) -> Operation | None:
    """The `tf.where` that has the result of `op`, or simple arithmetic on it, as a branch."""
    frontier = op.outputs[:1]
    for _ in range(_REACH):
        following = []
        for tensor in frontier:
            for user in tensor.consumers():
                if user.forward is not op.forward or user.definition is None:
                    continue
                if user.type in ("Select", "SelectV2") and tensor in user.inputs[1:]:
                    return user
                if user.definition.is_elementwise and any(
                    t.dtype.is_floating for t in user.outputs
                ):
                    following.append(user.outputs[0])
        frontier = list(dict.fromkeys(following))
    return None
