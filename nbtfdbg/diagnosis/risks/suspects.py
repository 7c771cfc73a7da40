"""The ops of a step that may be able to make NaN or Inf. Only a witness shows that one can."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.risks.ranges import Ranges, largest_of
from nbtfdbg.diagnosis.risks.step import ReplayedStep, is_numeric, peak
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Operation
from nbtfdbg.ops.common.elementwise import Elementwise
from nbtfdbg.ops.common.hazards import Hazard
from nbtfdbg.ops.control.control_flow import role_of
from nbtfdbg.runs.trace import Event, Value

# Data or weights this many times as large are no surprise. A square of them is its square times.
NEAR = 10
_HUGE = 1e15  # in a wide type, only something that compounds gets so far
_LOOP_GROWTH, _PASS_GROWTH = 8, 1.3


class Danger(enum.Enum):
    POLE = enum.auto()  # ordinary numbers are outside its domain, as 0 is for a log
    STEEP = enum.auto()  # ordinary numbers make it overflow, as 100 does an exponential
    EMPTY = enum.auto()  # it masks with an infinity, or selects, and nothing may be left
    OVERFLOW = enum.auto()  # its values are near the end of their dtype
    LOOP = enum.auto()  # it grows with each pass


class RiskyOp(NamedTuple):
    """`op` is the forward op, even if its gradient is what may fail."""

    op: Operation
    danger: Danger


def is_heeded(op: Operation) -> bool:
    """Keras's own layers, losses and optimizers guard themselves, but not for float16."""
    return not op.original.is_stock or any(t.dtype is dtypes.float16 for t in op.outputs)


def may_have_suspects(ops: Iterable[Operation]) -> bool:
    """From the graph alone, so that a model of stock parts costs no replay."""
    return any(
        is_heeded(op) and not (op.definition and op.definition.moves_elements)
        for op in ops
        if op.inputs and any(tensor.dtype.is_floating for tensor in op.outputs)
    )


def suspects_in(step: ReplayedStep, ranges: Ranges) -> list[RiskyOp]:
    found = (
        RiskyOp(event.op.original, danger)
        for event in step.events
        if is_heeded(event.op)
        for danger in _dangers(step, ranges, event)
    )
    return [*dict.fromkeys(found), *_growing_in_loops(step)]


def _dangers(step: ReplayedStep, ranges: Ranges, event: Event) -> Iterator[Danger]:
    definition, result = event.definition, next(filter(is_numeric, event.outputs))
    if definition is None or step.varying.isdisjoint(event.inputs):
        return
    if result.is_floating and (hazards := _hazards_of(event)) and ranges.can_fail(event):
        yield Danger.STEEP if all(each.overflow for each in hazards) else Danger.POLE
    if event.op.forward:
        return
    if definition.has_singular_inputs:
        yield Danger.POLE
    if definition.may_be_empty or any(map(_has_infinity, event.inputs)):
        yield Danger.EMPTY
    if result.is_floating and not definition.moves_elements and result not in step.gradients:
        largest = largest_of(result.array.dtype)
        terms = np.size(event.inputs[0].array) if definition.is_monotone else 0
        total = peak(result) * max(terms / result.array.size, 1)  # a mean adds before it divides
        if total >= min(largest / NEAR**2, _HUGE):
            yield Danger.OVERFLOW


def _hazards_of(event: Event) -> list[Hazard]:
    """Those that finite numbers can meet. A gradient's own ops count only if its op has any."""
    own, forward = event.op.definition, event.op.forward
    hazards = list(own.hazards) if isinstance(own, Elementwise) else []
    if forward is not None and isinstance(forward.definition, Elementwise):
        hazards = [h for h in forward.definition.gradient_hazards if event.op.type in h.within]
    elif forward is not None:
        is_told = forward.definition and forward.definition.overrides("explain_gradient")
        hazards = hazards if is_told else []
    return [hazard for hazard in hazards if not hazard.needs_infinity(len(event.inputs))]


def _has_infinity(value: Value) -> bool:
    return value.has_nonfinite and bool(np.isinf(value.array).any())


def _growing_in_loops(step: ReplayedStep) -> Iterator[RiskyOp]:
    for op, events in step.events_of.items():
        if role_of(op) == "NextIteration" and len(events) > 2 and events[-1].outputs[0].is_floating:
            carried = [event.inputs[0] for event in (events[0], *events[-2:])]
            first, before, last = map(peak, carried)
            grows = last > _LOOP_GROWTH * first > 0 and last > _PASS_GROWTH * before
            maker = carried[-1].event
            if grows and maker and is_heeded(maker.op) and carried[-1] not in step.gradients:
                yield RiskyOp(maker.op, Danger.LOOP)
