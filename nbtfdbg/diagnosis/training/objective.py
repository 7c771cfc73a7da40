"""What a step's loss compares, and how well the model does beside one that predicts a constant."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.training.sample import (
    ADDITIONS,
    RESHAPES,
    SELECTIONS,
    Sample,
    made_by,
    numbers,
    rms,
    size_of,
)
from nbtfdbg.runs.trace import Event, Value

_MONOTONIC = (*RESHAPES, *ADDITIONS, "AddN", "Pack", "Sum", "Mean", "Sqrt")
_SCALINGS = ("Mul", "RealDiv", "Div", "DivNoNan")
_FEWEST_EXAMPLES = 8
_EXAMPLES_PER_CLASS = 4  # with fewer, a batch says too little about how common each class is


class Measure(enum.Enum):
    SOFTMAX = enum.auto()
    SPARSE_SOFTMAX = enum.auto()
    SIGMOID = enum.auto()
    LOG = enum.auto()  # labels * log(predictions), written out
    DISTANCE = enum.auto()


class Term(NamedTuple):
    """How the objective depends on a value: with which sign, and whether elements count alike."""

    sign: int
    is_plain: bool


class Comparison(NamedTuple):
    """An error between predictions and labels. `sign` is 1 if the objective grows with it."""

    measure: Measure
    event: Event
    predictions: Value
    labels: Value
    sign: int
    is_plain: bool


def unscaled(sample: Sample, value: Value) -> Value:
    """The loss behind a loss scale."""
    while (event := value.event) and event.op.type in ("Identity", "Cast", "Mul"):
        learned = [x for x in event.inputs if x in sample.learned]
        scales = [numbers(x) for x in event.inputs if x not in learned]
        if len(learned) != 1 or not all(scale.size == 1 and scale > 0 for scale in scales):
            break
        value = learned[0]
    return value


def terms_of(sample: Sample) -> dict[Event, Term]:
    """The events from which only sums and weights lead to an objective."""
    terms = {value.event: Term(1, True) for value in sample.objectives if value.event}
    for event in reversed(sample.model):
        if event in terms:
            for value, sign, is_plain in _parts(sample, event):
                if value.event and value in sample.learned:
                    whole = terms[event]
                    terms.setdefault(
                        value.event, Term(whole.sign * sign, whole.is_plain & is_plain)
                    )
    return terms


def _parts(sample: Sample, event: Event) -> Iterator[tuple[Value, int, bool]]:
    kind, inputs = event.op.type, event.inputs
    if kind in _MONOTONIC:
        yield from ((value, 1, True) for value in inputs)
    elif kind in ("Neg", "Sub"):
        yield from ((value, sign, True) for value, sign in zip(inputs[::-1], (-1, 1)))
    elif kind in _SCALINGS:
        for value, other in [inputs, inputs[::-1]][: 2 if kind == "Mul" else 1]:
            factor = numbers(other)
            if other not in sample.learned and factor.size:
                sign = int((factor >= 0).all()) - int((factor <= 0).all())
                yield value, sign, bool(factor.min() == factor.max())


def comparisons_of(sample: Sample) -> list[Comparison]:
    terms, found = terms_of(sample), []
    for event in sample.model:
        if compared := _compared(sample, event):
            sign, is_plain = terms.get(event, Term(0, False))
            measure, predictions, labels = compared
            sign = -sign if measure is Measure.LOG else sign
            if size_of(predictions) and size_of(labels):
                found.append(Comparison(measure, event, predictions, labels, sign, is_plain))
    return found


def _compared(sample: Sample, event: Event) -> tuple[Measure, Value, Value] | None:
    kind, inputs = event.op.type, event.inputs
    if kind == "SoftmaxCrossEntropyWithLogits":
        return Measure.SOFTMAX, inputs[0], inputs[1]
    if kind == "SparseSoftmaxCrossEntropyWithLogits":
        return Measure.SPARSE_SOFTMAX, inputs[0], inputs[1]
    if kind == "Log1p":
        return _sigmoid_cross_entropy(sample, event)
    if kind == "Mul" and (pair := _learned_and_given(sample, event)):
        log = made_by(pair[0], "Log")
        is_pair = log and pair[0].array.shape == pair[1].array.shape
        return (Measure.LOG, log.inputs[0], pair[1]) if log and is_pair else None
    is_power = kind in ("Square", "Abs", "L2Loss", "Pow")
    difference = made_by(inputs[0], "Sub") if is_power else None
    difference = event if kind == "SquaredDifference" else difference
    pair = _learned_and_given(sample, difference) if difference else None
    return (Measure.DISTANCE, *pair) if pair and size_of(pair[0]) == size_of(pair[1]) else None


def _learned_and_given(sample: Sample, event: Event) -> tuple[Value, Value] | None:
    given, learned = sorted(event.inputs, key=sample.learned.__contains__)
    return (learned, given) if learned in sample.learned and given not in sample.learned else None


def _sigmoid_cross_entropy(sample: Sample, log: Event) -> tuple[Measure, Value, Value] | None:
    """It has no op of its own, but always has log1p(exp(-|logits|)) and logits * labels."""
    exp = made_by(log.inputs[0], "Exp")
    fold = made_by(exp.inputs[0], *SELECTIONS, "Neg") if exp else None
    if fold and fold.op.type == "Neg":
        fold = made_by(fold.inputs[0], "Abs")
    if fold is None:
        return None
    logits = fold.inputs[-1]
    scope = log.op.name.rpartition("/")[0]
    for user in sample.users[logits]:
        if user.op.type == "Mul" and user.op.name.rpartition("/")[0] == scope:
            labels = user.inputs[user.inputs[0] is logits]
            if size_of(labels) == size_of(logits):
                return Measure.SIGMOID, logits, labels
    return None


def relative_error(steps: Sequence[Sequence[Comparison]]) -> float | None:
    """The model's error over that of the best constant prediction, on some steps together.

    None if the loss is of another form, or masks its elements, or the labels do not vary.
    """
    by_op: dict[object, list[Comparison]] = {}
    for comparison in (each for step in steps for each in step if each.sign):
        if not comparison.is_plain:
            return None
        by_op.setdefault(comparison.event.op, []).append(comparison)
    errors = [_errors(group) for group in by_op.values()]
    error, baseline = np.sum(errors, axis=0) if errors else (np.nan, np.nan)
    return float(error / baseline) if baseline > 0 and error >= 0 else None


def _errors(group: Sequence[Comparison]) -> tuple[float, float]:
    measure, shape = group[0].measure, group[0].predictions.array.shape
    width = shape[-1] if len(shape) > 1 else 1
    group = [each for each in group if each.predictions.array.shape[1:] == shape[1:]]
    guesses = np.concatenate([numbers(c.predictions).reshape(-1, width) for c in group])
    labels = np.concatenate([numbers(c.labels).ravel() for c in group]).reshape(len(guesses), -1)
    if len(guesses) < _FEWEST_EXAMPLES:
        return np.nan, np.nan
    if measure is Measure.DISTANCE:
        return rms(guesses - labels) ** 2, rms(labels - labels.mean(0)) ** 2
    if measure is Measure.SIGMOID:
        error = (np.logaddexp(0, guesses) - guesses * labels).mean()
        return error, (_entropy(labels.mean(0)) + _entropy(1 - labels.mean(0))) / width
    if measure is Measure.SPARSE_SOFTMAX:
        shares = np.bincount(labels.ravel().astype(int).clip(0, width)) / len(labels)
    else:
        shares = labels.mean(0)
    if measure is Measure.LOG:
        error = -(labels * np.log(guesses)).sum(1).mean()
    else:
        error = np.concatenate([numbers(each.event.outputs[0]) for each in group]).mean()
    is_scarce = width > 1 and len(labels) < _EXAMPLES_PER_CLASS * width
    return error, np.log(width) if is_scarce else _entropy(shares)


def _entropy(shares: np.ndarray) -> float:
    shares = shares[shares > 0]
    return float(-(shares * np.log(shares)).sum())
