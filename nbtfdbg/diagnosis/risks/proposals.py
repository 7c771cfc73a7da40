"""The plausible changes to a step that may make its suspects fail.

None feeds NaN or gives data a sign that it never had, and settings such as a rate stay as they are.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from nbtfdbg.diagnosis.risks import batches
from nbtfdbg.diagnosis.risks.batches import Pattern
from nbtfdbg.diagnosis.risks.ranges import Ranges
from nbtfdbg.diagnosis.risks.step import ReplayedStep, is_numeric, peak
from nbtfdbg.diagnosis.risks.suspects import NEAR, Danger, RiskyOp
from nbtfdbg.diagnosis.risks.witness import Alteration
from nbtfdbg.diagnosis.training.values import ancestors, made_by, operands, source_of
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.wording import some_of
from nbtfdbg.ops.common import idioms
from nbtfdbg.ops.control.control_flow import role_of
from nbtfdbg.runs.jobs import VALIDATION
from nbtfdbg.runs.trace import Value

# How far training may take a layer's weights, and a bias or a free parameter.
_LARGEST_WEIGHT, _MOST_GROWTH, _DRIFT = 300, 1e4, 4
_UNSCALED = 256  # what a model that only predicts may be given, as with raw pixels
_LEVEL = 3e4  # times its spread, as for a meter's readings or a timestamp
_FITTED = 0.05  # of the targets' spread
_COPIES = ("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "StopGradient")


@dataclass(frozen=True)
class Proposal:
    """One change, or with a `span`, one for each amount in it: a factor for the alterations'
    `scale`, or if they have an `offset`, for that.

    In `condition`, "{amount}" stands for that amount. `remoteness` is lower for a likelier change.
    Only the `aimed_at` ops count as culprits of one that `is_drastic`. `fix` replaces their own.
    """

    alterations: tuple[Alteration, ...]
    condition: str
    remoteness: float
    span: tuple[float, float] | None = None
    is_drastic: bool = False
    of_weights: bool = False
    fix: Fix | None = dataclasses.field(default=None, compare=False)
    aimed_at: set[Operation] = dataclasses.field(default_factory=set, compare=False)

    @property
    def is_shift(self) -> bool:
        return self.span is not None and bool(self.alterations[0].offset)

    def by(self, amount: float) -> tuple[Alteration, ...]:
        if self.is_shift:
            return tuple(each._replace(offset=each.offset * amount) for each in self.alterations)
        return tuple(each._replace(scale=each.scale * amount) for each in self.alterations)


def proposals_for(
    step: ReplayedStep, ranges: Ranges, suspects: Sequence[RiskyOp]
) -> list[Proposal]:
    """The likeliest first."""
    found: dict[Proposal, Proposal] = {}
    patterns = list(batches.patterns_of(step)) if suspects else []
    for suspect in suspects:
        for proposal in _aimed_at(step, ranges, suspect, patterns):
            found.setdefault(proposal, proposal).aimed_at.add(suspect.op)
    return sorted(found, key=lambda proposal: proposal.remoteness)


def scaling(values: Sequence[Value], most: float, condition: str, remoteness: float) -> Proposal:
    alterations = tuple(sorted(Alteration(value.name, scale=1.0) for value in values))
    of_weights = values[0].variable is not None
    return Proposal(alterations, condition, remoteness, (1, most), most > NEAR, of_weights)


def _aimed_at(
    step: ReplayedStep, ranges: Ranges, suspect: RiskyOp, patterns: Sequence[Pattern]
) -> Iterator[Proposal]:
    inputs, danger = step.inputs_of(suspect.op), suspect.danger
    behind = ancestors(inputs)
    data = [value for value in behind if value in step.data]
    if danger in (Danger.POLE, Danger.EMPTY):
        is_masked_now = any(
            v.has_nonfinite for e in step.events_of.get(suspect.op, ()) for v in e.outputs
        )
        for pattern in patterns:
            if any(v in data for v in pattern.of) and (is_masked_now or not pattern.belies_mask):
                yield Proposal(pattern.alterations, pattern.condition, pattern.remoteness)
    if danger is Danger.POLE:
        near = ranges.behind(inputs)
        yield from _exact_fits(step, near)
        yield from _extreme_draws(step, near)
        if any(idioms.is_uncentred_variance(value.tensor) for value in near):
            yield from _levels(step, data)
    if danger in (Danger.POLE, Danger.STEEP, Danger.OVERFLOW):
        is_near = danger is Danger.OVERFLOW
        is_served = not step.weights and step.run.phase != VALIDATION
        yield from _larger_data(step, data, _UNSCALED if is_served and not is_near else NEAR)
        yield from _trained_further(step, inputs, behind, is_near)
    if danger is Danger.LOOP:
        yield from _longer_loops(step)


def _larger_data(step: ReplayedStep, data: Sequence[Value], most: float) -> Iterator[Proposal]:
    for value in data:
        if value.is_floating and not batches.is_binary(value.array):
            condition = f"if the values of {step.name_of(value)} are {{amount}} times as large"
            yield scaling([value], most, condition, 3)


def _trained_further(
    step: ReplayedStep, inputs: Sequence[Value], behind: Sequence[Value], is_near: bool
) -> Iterator[Proposal]:
    """The last layers before an op grow, or all of them do, or what is added after them drifts."""
    nearest = ancestors(inputs, lambda each: [] if step.is_product(each) else operands(each))
    for values, remoteness in (nearest, 1.0), (behind, 1.5):
        products = (v.event for v in values if v.event and step.is_product(v.event))
        if weights := list(dict.fromkeys(w for each in products for w in step.weights_in(each))):
            room = _LARGEST_WEIGHT / max(*map(peak, weights), _LARGEST_WEIGHT / _MOST_GROWTH)
            condition = "once the weights are {amount} times as large as now"
            grown = scaling(weights, NEAR if is_near else max(room, 2), condition, remoteness)
            if values is nearest or not is_near:
                yield grown
            # All of a young layer's outputs may happen to lie on the harmless side.
            if values is nearest and not is_near and all(w.array.min() < 0 for w in weights):
                opposite = tuple(each._replace(scale=-1.0) for each in grown.alterations)
                yield dataclasses.replace(grown, alterations=opposite, remoteness=4)
    free = [v for v in nearest if v in step.weights and not _is_constrained(step.after(v))]
    if free and not is_near:
        most, names = max(_DRIFT, *(2 * peak(each) for each in free)), _names(free)
        verb = "is" if len(free) == 1 else "are"
        for sign, word in (-1.0, "lower"), (1.0, "higher"):
            alterations = tuple(Alteration(each.name, (), 1.0, sign) for each in free)
            condition = f"once {names} {verb} {{amount}} {word} than now"
            yield Proposal(alterations, condition, 3.5, (most / 256, most), True, True)


def _is_constrained(updated: Value) -> bool:
    event = updated.event
    return event is not None and made_by(event.inputs[-1], "Relu", *idioms.CLIPS) is not None


def _exact_fits(step: ReplayedStep, near: Sequence[Value]) -> Iterator[Proposal]:
    for event in (value.event for value in near if value.event and not value.event.iteration):
        if event.op.type not in ("Sub", "SquaredDifference"):
            continue
        for given, predicted in itertools.permutations(event.inputs):
            target = source_of(given, _COPIES)
            is_fit = target in step.data and target.is_floating and predicted in step.learned
            if is_fit and target.array.size == predicted.array.size:
                condition = f"if the model matches {step.name_of(target)} exactly for"
                alteration = Alteration(target.name, (0,), 1.0, 0.0, predicted.name, (0,))
                yield Proposal((alteration,), f"{condition} an example", 2.5)
                if _is_nearly_fitted(target, predicted):
                    alteration = alteration._replace(part=(), source_part=())
                    yield Proposal((alteration,), f"{condition} a whole batch", 4)


def _is_nearly_fitted(target: Value, predicted: Value) -> bool:
    """Noisy targets are never matched all at once."""
    given, fitted = (each.array.astype(np.float64).ravel() for each in (target, predicted))
    return bool(np.abs(given - fitted).mean() <= _FITTED * given.std())


def _extreme_draws(step: ReplayedStep, near: Sequence[Value]) -> Iterator[Proposal]:
    for draw in (value for value in near if value in step.draws and value.event):
        assert draw.event is not None and draw.event.definition is not None
        low, high = draw.event.definition.output_range
        if math.isfinite(high - low):
            short = high - float(ml_dtypes.finfo(draw.array.dtype).eps)
            for number, words in (low, f"exactly {low:g}"), (short, f"just under {high:g}"):
                alteration = Alteration(draw.name, (0,) * draw.array.ndim, 0.0, number)
                yield Proposal((alteration,), f"if {draw.name} draws {words}", 2)


def _levels(step: ReplayedStep, data: Sequence[Value]) -> Iterator[Proposal]:
    for value in (each for each in data if each.is_floating and not each.has_nonfinite):
        if spread := float(np.std(value.array, dtype=np.float64)):
            name = step.name_of(value)
            condition = f"if the values of {name} are {{amount}} higher, and vary as they do now"
            alteration = Alteration(value.name, (), 1.0, 1.0)
            yield Proposal((alteration,), condition, 4, (spread, _LEVEL * spread), True)


def _longer_loops(step: ReplayedStep) -> Iterator[Proposal]:
    """What ends a loop is raised to the length of the data that the loop could read."""
    tests = (event.inputs[0] for event in step.events if role_of(event.op) == "LoopCond")
    lengths = {size for value in step.data for size in value.array.shape}
    for value in ancestors(tests):
        is_count = is_numeric(value) and value.array.dtype.kind in "iu" and value.array.ndim < 2
        if is_count and (value in step.sizes or value in step.data):
            for length in sorted(n for n in lengths if n > peak(value))[-2:]:
                condition = f"if {step.name_of(value)} is {length:,}"
                alteration = Alteration(value.name, offset=length)
                yield Proposal((alteration,), condition, 1, fix=Fix("bound_loop_state"))


def _names(variables: Sequence[Value]) -> str:
    return some_of([f"`{each.tensor.op.name}`" for each in variables], 3)
