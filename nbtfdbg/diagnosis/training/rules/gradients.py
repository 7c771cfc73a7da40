"""Gradients that fade, grow or end on their way back through the layers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.registry import Rank, Remark, rule
from nbtfdbg.diagnosis.training.sample import (
    COPIES,
    PRODUCTS,
    Sample,
    behind,
    is_gradient,
    numbers,
    rms,
    size_of,
    source_of,
)
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.wording import some_of
from nbtfdbg.runs.trace import Event, Value

_VANISHED, _VANISHED_IN_TIME, _EXPLODED = 1e-3, 1e-4, 1e3
_LEFT_BEHIND = 1e-2  # the first layer's movement, over that of the weight that moved most


def _incoming(event: Event) -> Iterator[Value]:
    """The inputs of a gradient op that are gradients, not values kept from the forward pass."""
    for value in event.inputs:
        made = source_of(value, COPIES).event
        if value.is_floating and made and is_gradient(made) and not made.recalled:
            yield value


def _backflow(sample: Sample) -> list[tuple[Operation, float]]:
    """The norm of the gradient that reaches each layer, from the loss backwards."""
    fresh_reads = {
        value: event.op.forward
        for event in sample.events
        if event.op.forward and event.op.forward.type in PRODUCTS
        if event.op.type in PRODUCTS or "Backprop" in event.op.type
        for value in _incoming(event)
    }
    ordered = sorted(fresh_reads, key=lambda value: value.event.number if value.event else 0)
    return [(fresh_reads[v], rms(numbers(v)) * size_of(v) ** 0.5) for v in ordered]


def _gain(sample: Sample) -> float:
    """NaN where there is nothing to compare."""
    flow = _backflow(sample)
    return flow[-1][1] / flow[0][1] if len(flow) > 2 and flow[0][1] > 0 else np.nan


def _squashes(sample: Sample) -> list[tuple[Operation, float]]:
    """Each squashing activation, with the factor by which it shrank the gradient."""
    return [
        (event.op.forward, rms(numbers(event.outputs[0])) / rms(numbers(event.inputs[1])))
        for event in sample.events
        if event.op.forward and event.op.type in ("SigmoidGrad", "TanhGrad")
        if numbers(event.inputs[1]).any()
    ]


@rule("vanishing_gradient", Rank.SYMPTOM)
def vanishing_gradient(evidence: Evidence) -> Iterator[Remark]:
    sample = evidence.last
    if not (evidence.is_poor and evidence.has_moved and evidence.model.layers):
        return
    gains = [_gain(each) for each in evidence.samples[1:]]
    if not all(0 < gain <= _VANISHED for gain in gains):
        return
    first, flow = next(iter(evidence.model.layers)), _backflow(sample)
    # Adam scales a faint gradient back up, and a recurrent weight has its later uses to learn from.
    is_still = evidence.movement(first) <= _LEFT_BEHIND * max(
        map(evidence.movement, sample.updates)
    )
    if not is_still and not (max(gains) <= _VANISHED_IN_TIME and evidence.is_stuck):
        return
    squashes = _squashes(sample)
    factor = float(np.prod([factor for _, factor in squashes]))
    if factor <= gains[-1] ** 0.5:
        lines = Counter((op.type, op.source) for op, _ in squashes)
        op = max((op for op, _ in squashes), key=lambda op: (lines[op.type, op.source], -op.id))
        why = f"{len(squashes):,} passes through {op.type} multiply it by {factor:.0e}."
        fix = Fix("avoid_squashing")
    else:
        op, why = flow[-1][0], "The weights shrink it at each layer."
        fix = Fix("larger_initial_weights")
    yield Remark(
        op,
        f"The gradient vanishes on its way back: its norm is {format_number(flow[0][1])} at "
        f"{flow[0][0].name} and {format_number(flow[-1][1])} at {flow[-1][0].name}, so the first "
        f"layers hardly learn. {why}",
        fix,
    )


@rule("exploding_gradient", Rank.SYMPTOM)
def exploding_gradient(evidence: Evidence) -> Iterator[Remark]:
    exploded = [s for s in evidence.samples if evidence.is_poor and _EXPLODED <= _gain(s) < np.inf]
    if exploded:
        flow = _backflow(exploded[0])
        yield Remark(
            flow[-1][0],
            f"The gradient explodes on its way back: over {len(flow):,} products its norm grows "
            f"from {format_number(flow[0][1])} at {flow[0][0].name} to "
            f"{format_number(flow[-1][1])} at {flow[-1][0].name}.",
            Fix("clip_exploding_gradient"),
            run=exploded[0].run,
        )


def _is_zero(value: Value | None) -> bool:
    return value is not None and value.is_floating and size_of(value) > 0 and not value.array.any()


@rule("zero_gradient", Rank.LAST_RESORT)
def zero_gradient(evidence: Evidence) -> Iterator[Remark]:
    if not evidence.is_poor or not evidence.losses[-1:].any():
        return
    starved = {
        variable: update.gradient
        for variable, update in evidence.last.updates.items()
        if update.gradient and update.before.size > 1
        if all(
            _is_zero(s.updates[variable].gradient)
            for s in evidence.samples[1:]
            if variable in s.updates
        )
    }
    zeros = behind(starved.values(), lambda event: filter(_is_zero, _incoming(event)))
    ends = [v.event for v in zeros if v.event and not any(map(_is_zero, _incoming(v.event)))]
    ends.sort(key=lambda event: not any(_incoming(event)))
    if ends:
        op = ends[0].op.original
        is_underflow = ends[0].outputs[0].array.itemsize == 2
        yield Remark(
            op,
            f"The gradient becomes exactly 0 at {op.name} ({op.type}), so "
            f"{some_of([variable.name for variable in starved])} never learn.",
            Fix("scale_loss") if is_underflow else Fix("find_zero_factor"),
            evidence.is_stuck or len(starved) >= len(evidence.model.layers) > 0,
        )
