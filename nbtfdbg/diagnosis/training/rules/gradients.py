"""Gradients that fade, grow or end on their way back through the layers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator

import numpy as np

from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.op_types import PRODUCTS
from nbtfdbg.diagnosis.training.parts import incoming
from nbtfdbg.diagnosis.training.registry import Diagnostic, Rank, rule
from nbtfdbg.diagnosis.training.sample import Sample
from nbtfdbg.diagnosis.training.values import ancestors, names_of, numbers, rms, size_of, source_of
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.runs.trace import Event, Value

_VANISHED, _VANISHED_IN_TIME, _EXPLODED = 1e-3, 1e-4, 1e3
_LEFT_BEHIND = 1e-2  # the first layer's movement, over that of the weight that moved most
_RECURRENT = 8  # uses of one weight in a step
_STEPS_TO_LOWER_A_SCALE = 20  # a loss scale starts at 2**15, and each overflow halves it


def _gradient_norms(evidence: Evidence, sample: Sample) -> list[tuple[Operation, float]]:
    """The norm of the gradient that reaches each layer, from the loss backwards."""
    products = {
        value: event.op.forward
        for event in sample.events
        if event.op.forward and event.op.forward in evidence.models[sample].products
        if event.op.type in PRODUCTS or "Backprop" in event.op.type
        for value in incoming(event)
    }
    ordered = sorted(products, key=lambda value: value.event.number if value.event else 0)
    return [(products[v], rms(numbers(v)) * size_of(v) ** 0.5) for v in ordered]


def _at(product: Operation, norm: float) -> str:
    return f"{format_number(norm)} at {product.name}"


def _gain(evidence: Evidence, sample: Sample) -> float:
    """NaN where there is nothing to compare."""
    norms = _gradient_norms(evidence, sample)
    return norms[-1][1] / norms[0][1] if len(norms) > 2 and norms[0][1] > 0 else np.nan


def _activation_gains(sample: Sample, gates: Container[Operation]) -> list[tuple[Operation, float]]:
    """Each squashing activation, with the factor by which it shrank the gradient. Gates stand
    beside its path, so theirs do not multiply."""
    return [
        (event.op.forward, rms(numbers(event.outputs[0])) / rms(numbers(event.inputs[1])))
        for event in sample.events
        if event.op.forward and event.op.type in ("SigmoidGrad", "TanhGrad")
        if event.op.forward not in gates and numbers(event.inputs[1]).any()
    ]


@rule("vanishing_gradient", Rank.SYMPTOM)
def vanishing_gradient(evidence: Evidence) -> Iterator[Diagnostic]:
    sample, layers = evidence.last, evidence.model.layers
    if not (evidence.is_poor and evidence.has_moved and layers):
        return
    gains = [_gain(evidence, each) for each in evidence.samples[1:]]
    if not all(0 < gain <= _VANISHED for gain in gains):
        return
    # Adam scales a faint gradient back up, and a recurrent weight has its later uses to learn from.
    furthest = max(map(evidence.movement, sample.updates))
    is_still = evidence.movement(next(iter(layers))) <= _LEFT_BEHIND * furthest
    if not is_still and not (max(gains) <= _VANISHED_IN_TIME and evidence.is_stuck):
        return
    gates = dict.fromkeys(op for op, each in evidence.model.activations.items() if each.is_gate)
    norms, passes = _gradient_norms(evidence, sample), _activation_gains(sample, gates)
    factor = float(np.prod([factor for _, factor in passes]))
    if gates and (steps := _most_uses_of_a_weight(sample)) >= _RECURRENT:
        op, why = next(iter(gates)), f"The gates forget over the {steps:,} steps of a sequence."
        fix = Fix("shorten_memory")
    elif factor <= gains[-1] ** 0.5:
        lines = Counter((op.type, op.source) for op, _ in passes)
        op = max((op for op, _ in passes), key=lambda op: (lines[op.type, op.source], -op.id))
        why = f"{len(passes):,} passes through {op.type} multiply it by {factor:.0e}."
        fix = Fix("avoid_squashing")
    else:
        op, why = norms[-1][0], "The weights shrink it at each layer."
        fix = Fix("larger_initial_weights")
    yield Diagnostic(
        op,
        f"The gradient vanishes on its way back: its norm is {_at(*norms[0])} and "
        f"{_at(*norms[-1])}, so the first layers hardly learn. {why}",
        fix,
    )


def _most_uses_of_a_weight(sample: Sample) -> int:
    factors = (source_of(x).variable for e in sample.of_type(*PRODUCTS) for x in e.inputs)
    return max(Counter(filter(None, factors)).values(), default=0)


@rule("exploding_gradient", Rank.SYMPTOM)
def exploding_gradient(evidence: Evidence) -> Iterator[Diagnostic]:
    exploded = (each for each in evidence.samples if _EXPLODED <= _gain(evidence, each) < np.inf)
    if evidence.is_poor and (sample := next(exploded, None)):
        norms = _gradient_norms(evidence, sample)
        yield Diagnostic(
            norms[-1][0],
            f"The gradient explodes on its way back: over {len(norms):,} products its norm grows "
            f"from {_at(*norms[0])} to {_at(*norms[-1])}.",
            Fix("clip_exploding_gradient"),
            run=sample.run,
        )


@rule("skipped_updates", Rank.MISTAKE)
def skipped_updates(evidence: Evidence) -> Iterator[Diagnostic]:
    """Loss scaling skips a step whose gradient is not finite, and that may be every step."""
    origins = [_first_bad_gradient(sample) for sample in evidence.samples]
    products = evidence.last.of_type(*PRODUCTS)
    weights = {source_of(value).variable for event in products for value in event.inputs}
    if evidence.step_count < _STEPS_TO_LOWER_A_SCALE or not all(origins):
        return
    changes = (evidence.change(variable) for variable in weights if variable)
    moves = [change.any() for change in changes if change is not None]
    if moves and not any(moves) and origins[-1]:
        op = origins[-1].op.original
        yield Diagnostic(
            op,
            f"The gradient of {op.name} ({op.type}) is NaN or Inf in every step that was replayed, "
            "so the updates are skipped and the weights do not change.",
            Fix("find_skipped_gradient"),
        )


def _first_bad_gradient(sample: Sample) -> Event | None:
    gradients = (event for event in sample.events if event.op.forward)
    return next((e for e in gradients if any(value.has_nonfinite for value in e.outputs)), None)


def _is_zero(value: Value | None) -> bool:
    return value is not None and value.is_floating and size_of(value) > 0 and not value.array.any()


@rule("zero_gradient", Rank.LAST_RESORT)
def zero_gradient(evidence: Evidence) -> Iterator[Diagnostic]:
    if not evidence.is_poor or not evidence.losses[-1:].any():
        return
    later = [sample.updates for sample in evidence.samples[1:]]
    starved = {
        variable: update.gradient
        for variable, update in evidence.last.updates.items()
        if update.gradient and update.before.size > 1
        if all(_is_zero(updates[variable].gradient) for updates in later if variable in updates)
    }
    zeros = ancestors(starved.values(), lambda event: filter(_is_zero, incoming(event)))
    ends = [v.event for v in zeros if v.event and not any(map(_is_zero, incoming(v.event)))]
    ends.sort(key=lambda event: not any(incoming(event)))
    if ends:
        op = ends[0].op.original
        is_underflow = ends[0].outputs[0].array.itemsize == 2
        yield Diagnostic(
            op,
            f"The gradient becomes exactly 0 at {op.name} ({op.type}), so "
            f"{names_of(starved)} never learn.",
            Fix("scale_loss") if is_underflow else Fix("find_zero_factor"),
            evidence.is_stuck or len(starved) >= len(evidence.model.layers) > 0,
        )
