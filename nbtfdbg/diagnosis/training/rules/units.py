"""Units that no longer respond, or that are copies of one another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.op_types import ADD_OR_BIAS, LOOKUPS, PRODUCTS, RESHAPES, SELECTIONS
from nbtfdbg.diagnosis.training.registry import Diagnostic, Rank, rule
from nbtfdbg.diagnosis.training.sample import Sample, Update
from nbtfdbg.diagnosis.training.values import (
    ancestors,
    called,
    numbers,
    op_of,
    operands,
    rms,
    size_of,
    source_of,
)
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.kernels.statistics import MAX
from nbtfdbg.runs.trace import Event, Value

_SATURATING = ("Sigmoid", "Tanh", "Softmax")
_FEWEST_EXAMPLES, _FEWEST_ELEMENTS = 16, 32
_NEARLY_ALL_DEAD, _MOSTLY_DEAD = 0.9, 0.75
_FIRINGS = 3
_CONFIDENTLY_WRONG = 1.5  # times the error of a constant prediction
_FLAT = 0.975  # beyond this, a tanh has less than 5% of its slope at 0
_SATURATED, _SATURATED_THROUGHOUT = 0.6, 0.7
_ALIKE = 1e-4
_FLATTENS = "passes back a quarter of the gradient at most, at each layer that has one"
_ADDING = (*ADD_OR_BIAS, *RESHAPES)
_LINEAR = (*PRODUCTS, *ADD_OR_BIAS, *RESHAPES, *SELECTIONS, *LOOKUPS, "Mul", "Mean", "ConcatV2")


def _units(samples: Sequence[Sample], op: Operation) -> np.ndarray:
    """One row for each example, and one column for each unit."""
    passes = (v for each in samples for v in each.trace.values.get(op.outputs[0], {}).values())
    arrays = [array for array in map(numbers, passes) if array.size]
    width = arrays[-1].shape[-1] if arrays and arrays[-1].ndim > 1 else 1
    rows = [array.reshape(-1, width) for array in arrays if array.size % width == 0]
    return np.concatenate(rows) if rows else np.zeros((0, width))


def _firings(samples: Sequence[Sample], op: Operation) -> tuple[np.ndarray, int]:
    """For how many examples each unit was active, and how many examples there were."""
    rows = _units(samples, op)
    return np.count_nonzero(rows, axis=0), len(rows)


@rule("dead_units", Rank.SYMPTOM)
def dead_units(evidence: Evidence) -> Iterator[Diagnostic]:
    for op in (op for op in evidence.model.activations if op.type in ("Relu", "Relu6")):
        firings, examples = _firings(evidence.late, op)
        dead, share = np.count_nonzero(firings == 0), (firings == 0).mean()
        is_enough = examples >= _FEWEST_EXAMPLES or (share == 1 and examples > 1)
        if share < _MOSTLY_DEAD or not is_enough or firings.size * examples < _FEWEST_ELEMENTS:
            continue
        if not numbers(evidence.model.activations[op].event.inputs[0]).any():
            continue  # nothing reaches them, so the cause lies before
        # Where even the live units seldom fire, the others may only have had no occasion to.
        is_sparse = share < 1 and firings[firings > 0].mean() < _FIRINGS
        signs = [evidence.is_poor, share >= _NEARLY_ALL_DEAD, not is_sparse]
        shares = {each: (_firings([each], op)[0] == 0).mean() for each in evidence.samples}
        if (at_first := shares[evidence.first]) < _MOSTLY_DEAD:
            since = f" On step {evidence.steps[0]}, {1 - at_first:.0%} of them were active."
            fix = Fix("units_died")
        else:
            since, fix = "", Fix("units_began_dead")
        first = next(each.run for each in shares if shares[each] >= share)
        yield Diagnostic(
            op,
            f"{dead:,} of the {firings.size:,} units of {op.name} are dead: they gave 0 for all "
            f"of the last {examples:,} examples, and so pass back no gradient.{since}",
            fix,
            sum(signs) >= 2 and not evidence.is_good,
            evidence.onset(op.outputs[0], lambda row: row[MAX] == 0, first),
        )


def _flat_share(samples: Sequence[Sample], op: Operation) -> float:
    rows = _units(samples, op)
    if op.type == "Softmax":
        rows = rows.max(1) if rows.shape[1] > 1 else rows[:0]
    outputs = 2 * rows - 1 if op.type == "Sigmoid" else rows
    return float((np.abs(outputs) > _FLAT).mean()) if outputs.size else 0.0


@rule("saturated_units", Rank.SYMPTOM)
def saturated_units(evidence: Evidence) -> Iterator[Diagnostic]:
    for op in (op for op in evidence.model.activations if op.type in _SATURATING):
        activation, share = evidence.model.activations[op], _flat_share(evidence.late, op)
        if share < _SATURATED or evidence.is_good:
            continue
        shares = {each: _flat_share([each], op) for each in evidence.samples}
        if not activation.is_hidden:  # confident predictions are what is wanted
            is_sure = (evidence.loss_error or 0) >= _CONFIDENTLY_WRONG
        elif activation.is_gate or op.type == "Softmax":
            is_sure = evidence.is_stuck
        else:
            began_so = min(shares.values()) >= _SATURATED_THROUGHOUT and activation.follows_layer
            is_sure = evidence.is_poor or (began_so and not evidence.is_adversarial)
        yield Diagnostic(
            op,
            f"{op.name} is saturated: {share:.0%} of its outputs are at their limits, where "
            f"hardly any gradient passes. Its input is typically "
            f"{format_number(rms(numbers(activation.event.inputs[0])))} in size.",
            Fix("shrink_activation_input"),
            is_sure,
            next(each.run for each in shares if shares[each] >= _SATURATED),
        )


def _are_alike(axis: int, *matrices: np.ndarray) -> bool:
    return all(np.ptp(each, axis=axis).max() <= _ALIKE * np.abs(each).max() for each in matrices)


@rule("identical_units", Rank.MISTAKE)
def identical_units(evidence: Evidence) -> Iterator[Diagnostic]:
    yield from [*_stayed_alike(evidence)] or _began_alike(evidence)


def _stayed_alike(evidence: Evidence) -> Iterator[Diagnostic]:
    for variable, update in evidence.last.updates.items():
        weights, gradient = update.after, update.gradient
        if gradient is None or not size_of(gradient) or not _is_matrix(evidence.last, update):
            continue
        layer = evidence.model.layers.get(variable)
        is_zero = not weights.any() and not numbers(gradient).any()
        # An output layer may start at zero, and a table of zeros is stuck only beside another.
        if not (layer.is_hidden if layer else is_zero and evidence.is_poor):
            continue
        axis = layer.unit_axis if layer else -1
        if weights.shape[axis] > 1 and _are_alike(axis, weights, numbers(gradient)):
            state = "are all still 0" if is_zero else "are still alike for every unit"
            yield Diagnostic(
                variable,
                f"After {evidence.step_count:,} steps the weights in {variable.name} {state}. "
                "Units that are initialised alike stay alike, so "
                f"all {weights.shape[axis]:,} act as one.",
                Fix("random_initial_weights"),
                remedies=evidence.remedies.initial_weights(_constant_at_first(evidence)),
            )


def _began_alike(evidence: Evidence) -> Iterator[Diagnostic]:
    """Rounding or dropout may part the units in the end, and yet too late."""
    constant, layers = _constant_at_first(evidence), evidence.models[evidence.first].layers
    hidden = [x for x in constant if x in layers and layers[x].is_hidden]
    if hidden and not evidence.is_good:
        yield Diagnostic(
            hidden[0],
            f"The initial weights of {called(hidden[0])} are the same for every unit, so the "
            "units begin as copies of one, and are slow to part.",
            Fix("random_initial_weights"),
            is_sure=False,
            remedies=evidence.remedies.initial_weights(constant),
        )


def _constant_at_first(evidence: Evidence) -> list[Operation]:
    sample = evidence.first
    matrices = {v: x.before for v, x in sample.updates.items() if _is_matrix(sample, x)}
    return [
        variable
        for variable, weights in matrices.items()
        if weights.shape[-1] > 1 and _are_alike(-1, weights)
    ]


def _is_matrix(sample: Sample, update: Update) -> bool:
    """The biases of attention have two axes too, and rightly begin at 0."""
    users = (e for e in sample.forward if update.old in map(source_of, operands(e)))
    return update.old.array.ndim > 1 and any(e.op.type not in _ADDING for e in users)


@rule("hidden_activation", Rank.SETTING)
def hidden_activation(evidence: Evidence) -> Iterator[Diagnostic]:
    """Each of these is sometimes meant, so only a trial makes a finding of it."""
    sample, model = evidence.last, evidence.model
    if evidence.is_good or evidence.score is None or not sample.from_data & sample.learned:
        return
    of_layers = (x for x in model.activations.values() if x.is_hidden and x.follows_layer)
    hidden = [x.event for x in of_layers if not x.is_gate and not x.event.iteration]
    softmaxes = [e for e in hidden if e.op.type == "Softmax" and e.inputs[0].array.ndim != 3]
    sigmoids = [event for event in hidden if event.op.type == "Sigmoid"]
    for events, why in (softmaxes, "makes its units share a total of 1"), (sigmoids, _FLATTENS):
        if events and (events is softmaxes or (len(events) > 1 and evidence.may_guess)):
            op = events[0].op
            yield Diagnostic(
                op,
                f"The hidden activation of {called(op)} is a {op.type.lower()}, which {why}.",
                Fix("relu_when_hidden"),
                is_sure=False,
                remedies=evidence.remedies.activations(events, "Relu"),
                is_guess=events is sigmoids,
            )
    results = [_with_bias(sample, x.product) for x in model.layers.values() if x.is_hidden]
    within = {event.op.type for event in _within(evidence)}
    if results and within and within.issubset(_LINEAR):
        op = op_of(results[0])
        yield Diagnostic(
            op,
            f"The model is linear: no hidden layer, from {called(op)} on, has an activation, so "
            "together they can do no more than one.",
            Fix("relu_when_hidden"),
            is_sure=False,
            remedies=evidence.remedies.added_activations(results),
        )


def _with_bias(sample: Sample, product: Event) -> Value:
    sums = (user for user in sample.users[product.outputs[0]] if user.op.type in ADD_OR_BIAS)
    return next(sums, product).outputs[0]


def _within(evidence: Evidence) -> Iterator[Event]:
    """What lies between the first layer and the scores."""
    sample = evidence.last
    behind = ancestors(head.scores for head in evidence.model.heads)
    return (x.event for x in behind if x.event and x in sample.learned and x in sample.from_data)
