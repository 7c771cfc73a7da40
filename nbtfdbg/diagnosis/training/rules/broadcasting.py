"""A column and a row of the same examples, combined into a matrix by accident."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.op_types import RESHAPES
from nbtfdbg.diagnosis.training.registry import Diagnostic, Rank, rule
from nbtfdbg.diagnosis.training.sample import Sample
from nbtfdbg.diagnosis.training.values import numbers, op_of, size_of, source_of
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.runs.trace import Event, Value

_ARITHMETIC = ("Add", "AddV2", "Sub", "Mul", "RealDiv", "SquaredDifference", "Equal")
_SUMS = ("Mean", "Sum", "L2Loss")
_ROW_MAKERS = ("ExpandDims", "Reshape", "Transpose", "StridedSlice")
_REARRANGEMENTS = (*RESHAPES, "Transpose", "StridedSlice")


@rule("unintended_broadcast", Rank.MISTAKE)
def unintended_broadcast(evidence: Evidence) -> Iterator[Diagnostic]:
    sample = evidence.first
    broadcasts = [
        event for event in sample.events if not event.op.forward and _makes_a_matrix(event)
    ]
    if not evidence.models[sample].objectives or any(map(_pairs_a_batch_with_itself, broadcasts)):
        return
    broadcasts = [event for event in broadcasts if not _is_spelled_out(event)]
    derived = {event.outputs[0] for event in broadcasts}
    for event in sample.events:
        if not derived.isdisjoint(event.inputs):
            derived.update(event.outputs)
    for event in broadcasts:
        is_used = event.outputs[0] in sample.forward_values or event.op.type == "Equal"
        if is_used and _is_only_averaged(sample, event, derived):
            left, right = (f"{x.name} {list(x.array.shape)}" for x in event.inputs)
            yield Diagnostic(
                event.op,
                f"{event.op.name} broadcasts {left} and {right} to "
                f"{list(event.outputs[0].array.shape)}, which is then averaged. So each example "
                "is paired with every other one's value instead of its own.",
                Fix("match_shapes"),
            )


def _makes_a_matrix(event: Event) -> bool:
    """Whether the operands differ only by axes of size 1, and the result is larger than both."""
    if event.op.type not in _ARITHMETIC or size_of(event.outputs[0]) <= size_of(event.inputs[0]):
        return False
    left, right = (value.array.squeeze().shape for value in event.inputs)
    return left == right


def _pairs_a_batch_with_itself(event: Event) -> bool:
    """That is never an accident, and shows that the program is about pairs."""
    left, right = (source_of(value, _REARRANGEMENTS) for value in event.inputs)
    column, row = (numbers(value).ravel() for value in event.inputs)
    return left is right or (left.is_floating and np.array_equal(column, row))


def _is_spelled_out(event: Event) -> bool:
    """Whether an operand was turned into a row on purpose, as in `a[:, None] - b[None, :]`."""
    row = min(event.inputs, key=lambda value: value.array.shape[0])
    is_same_rank = len({value.array.ndim for value in event.inputs}) == 1
    return is_same_rank and op_of(row).type in _ROW_MAKERS


def _is_only_averaged(sample: Sample, broadcast: Event, derived: set[Value]) -> bool:
    """Whether the matrix meets labels and is summed whole. A pairwise loss masks it or picks."""
    count, is_summed = size_of(broadcast.inputs[0]), False
    has_labels = not sample.learned.issuperset(broadcast.inputs)
    is_in_model = broadcast.outputs[0] in sample.forward_values
    pending, seen = [broadcast.outputs[0]], set()
    for value in pending:
        is_summed |= size_of(value) == 1
        for user in sample.users[value] if size_of(value) > 1 else ():
            if user in seen or (is_in_model and sample.forward_values.isdisjoint(user.outputs)):
                continue
            seen.add(user)
            if user.op.type not in (*_SUMS, *RESHAPES):
                others = [x for x in user.inputs if x not in derived and _varies(x)]
                is_label = [size_of(x) == count < size_of(value) for x in others]
                if not (user.definition and user.definition.is_elementwise and all(is_label)):
                    return False
                has_labels |= not sample.learned.issuperset(others)
            pending += user.outputs[:1]
    return is_summed and has_labels


def _varies(value: Value) -> bool:
    return size_of(value) > 1 and np.ptp(numbers(value)) != 0
