"""Data that no model could learn from as it is given."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nbtfdbg.advice.edits.intents import NewKeyword
from nbtfdbg.diagnosis.training import parts
from nbtfdbg.diagnosis.training.causes import LONG_TRAINING
from nbtfdbg.diagnosis.training.evidence import FEWEST, Evidence
from nbtfdbg.diagnosis.training.heads import width_of
from nbtfdbg.diagnosis.training.model import Head
from nbtfdbg.diagnosis.training.op_types import ACTIVATION_RANGES, LOOKUPS, RESHAPES
from nbtfdbg.diagnosis.training.outliers import outliers_in, quantities_in
from nbtfdbg.diagnosis.training.registry import Diagnostic, Rank, Remedy, rule
from nbtfdbg.diagnosis.training.values import (
    ancestors,
    called,
    made_by,
    numbers,
    op_of,
    size_of,
    source_of,
    span,
)
from nbtfdbg.experiments.trials import changes
from nbtfdbg.experiments.trials.changes import Change
from nbtfdbg.experiments.trials.tasks import Task
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.runs.trace import Value

_FEWEST_PAIRS, _MOST_NEIGHBOURS, _MOST_FEATURES = 50, 1000, 2000
_CONFLICTING, _UNRELATED, _SORTED = 0.85, 0.92, 0.3  # as disagreements, where chance is 1
_CODES = 10  # a table of so few rows, or an input of so few values, holds categories
_PADDED, _UNKNOWN = 0.4, 0.7
_RECURRENT = ("RNN", "LSTM", "GRU", "Bidirectional")
_BEYOND = 2  # times the range of a generator's activation
_NO_INFERENCE = (
    "Outliers in the inputs may have spoiled the moving averages of a batch normalisation. That "
    "was not checked, since the recording has no evaluation or prediction to try it in."
)


def _only_head(evidence: Evidence) -> Head | None:
    """If its labels are among the kept examples."""
    heads, program = evidence.model.heads, evidence.program
    is_kept = program and len(heads) == 1 and heads[0].labels.tensor in program.batches.columns
    return heads[0] if is_kept else None


def _disagreement(head: Head, labels: np.ndarray, one: np.ndarray, other: np.ndarray) -> float:
    """How far the labels of pairs of examples differ, where 1 is as far as those of any two."""
    table = labels.reshape(len(labels), -1).astype(np.float64)
    if head.task is Task.CLASSES and table.shape[1] < width_of(head.predictions):
        chance = 1 - np.square(np.unique(table, return_counts=True)[1] / table.size).sum()
        return float((table[one] != table[other]).mean() / chance)
    return float(np.square(table[one] - table[other]).mean() / (2 * table.var(0).mean()))


@rule("conflicting_labels", Rank.MISTAKE, needs_trend=True)
def conflicting_labels(evidence: Evidence) -> Iterator[Diagnostic]:
    if not (head := _only_head(evidence)) or not evidence.program or not evidence.is_poor:
        return
    batches = evidence.program.batches
    order = np.argsort(batches.keys, kind="stable")
    again = np.flatnonzero(np.diff(batches.keys[order]) == 0)
    labels, first, second = batches.columns[head.labels.tensor], order[again], order[again + 1]
    if min(len(again), len(np.unique(batches.keys[first]))) < _FEWEST_PAIRS:
        return
    if _disagreement(head, labels, first, second) >= _CONFLICTING:
        share = (labels[first] != labels[second]).reshape(len(again), -1).any(1).mean()
        yield Diagnostic(
            op_of(head.labels),
            f"The labels are unrelated to their inputs: when the very same input came again, it "
            f"had another label {share:.0%} of the time. They seem to have been shuffled apart.",
            Fix("shuffle_together"),
            # The same word or the same click may well have several outcomes, and a measurement not.
            any(x.is_floating and len(np.unique(x.array)) > _CODES for x in evidence.model.inputs),
        )


@rule("unrelated_labels", Rank.UNEXPLAINED)
def unrelated_labels(evidence: Evidence) -> Iterator[Diagnostic]:
    head, inputs = _only_head(evidence), evidence.model.inputs
    # A model that fits them may have learned them by heart. Validation would tell, if there is one.
    are_words = len(_sequences(evidence, with_floats=False)) == 1
    are_words &= not any(each.is_floating for each in inputs)
    is_unverified = are_words or (len(inputs) == 1 and inputs[0].is_floating)
    is_unverified &= not any(each.has_labels for each in evidence.inferences)
    if not (head and evidence.program and (evidence.is_poor or is_unverified)):
        return
    examples = dict(evidence.program.batches.examples(_MOST_NEIGHBOURS))
    labels = examples.pop(head.labels.tensor)
    features = max(examples.values(), key=np.size, default=np.zeros(0, object))
    if features.dtype.kind not in "fiub" or len(labels) < 2 * _FEWEST_PAIRS:
        return
    table = features.reshape(len(labels), -1)
    table = _bags_of(table) if are_words else _standardised(table)
    distances = np.square(table).sum(1) - 2 * table @ table.T
    np.fill_diagonal(distances, np.inf)
    if _disagreement(head, labels, np.arange(len(labels)), distances.argmin(1)) >= _UNRELATED:
        yield Diagnostic(
            op_of(head.labels),
            "The labels seem unrelated to their inputs: examples that look most alike agree on "
            "their labels no more than any two, and the model does no better than a guess on "
            "examples that it has not seen.",
            Fix("shuffle_together"),
            is_sure=evidence.is_stuck and evidence.step_count >= LONG_TRAINING,
            is_guess=not evidence.is_stuck,
        )


def _standardised(table: np.ndarray) -> np.ndarray:
    table = table[:, :: table.shape[1] // _MOST_FEATURES + 1].astype(np.float32)
    return (table - table.mean(0)) / np.maximum(table.std(0), 1e-30)


def _bags_of(words: np.ndarray) -> np.ndarray:
    """Unit vectors of which words each row has, with the rare ones counting for more."""
    bags = np.zeros((len(words), _MOST_FEATURES), np.float32)
    np.put_along_axis(bags, words.astype(np.int64) % _MOST_FEATURES, 1, axis=1)
    bags *= np.log(len(bags) / np.maximum(bags.sum(0), 1))
    return bags / np.maximum(np.linalg.norm(bags, axis=1, keepdims=True), 1e-30)


@rule("sorted_examples", Rank.SETTING)
def sorted_examples(evidence: Evidence) -> Iterator[Diagnostic]:
    if not (head := _only_head(evidence)) or not evidence.program or head.task is Task.REGRESSION:
        return
    batches, job = evidence.program.batches, evidence.last.run.job
    labels = batches.columns[head.labels.tensor]
    rows = np.arange(len(labels) - 1)
    is_cut_up = len(batches.distinct) >= 2 * batches.size
    if is_cut_up and _disagreement(head, labels, rows, rows + 1) <= _SORTED:
        is_told_not_to = (fit := evidence.model.fit) and fit.keeps_order
        edits = [NewKeyword(job.stack, "shuffle", True)] if job and is_told_not_to else []
        yield Diagnostic(
            op_of(head.labels),
            "The examples come sorted by class, and are not shuffled. So each stretch of batches "
            "undoes what the one before taught.",
            Fix("shuffle_examples"),
            is_sure=False,
            remedies=[Remedy(Change("With the examples shuffled", shuffles=True), edits)],
        )


@rule("outliers", Rank.SETTING)
def outliers(evidence: Evidence) -> Iterator[Diagnostic]:
    sample = evidence.last
    for each in quantities_in(sample, evidence.model):
        # A batch without them is normalised as it should be, so training mode may hide the harm.
        is_averaged = not each.is_target and any(parts.moving_averages(sample))
        source, uses = source_of(each.value).tensor, evidence.inferences if is_averaged else ()
        judge = next((x for x in uses if source in x.twins and x.program), None)
        if found := outliers_in(each, evidence.examples(each.value), sample.run, judge):
            yield found._replace(blind_spot=_NO_INFERENCE if is_averaged and not judge else "")


@rule("unmasked_padding", Rank.SETTING)
def unmasked_padding(evidence: Evidence) -> Iterator[Diagnostic]:
    sample, spec = evidence.last, evidence.model.spec
    layers = spec.layers if spec else []
    if any(x.settings.get("mask_zero") or x.kind == "Masking" for x in layers) or evidence.is_good:
        return
    is_recurrent = any(event.iteration for event in sample.forward)
    is_recurrent |= any(x.kind.endswith(_RECURRENT) for x in layers)  # eagerly, Python loops
    for value in _sequences(evidence, with_floats=is_recurrent):
        rows = evidence.examples(value)
        is_real = np.count_nonzero(rows.reshape(*rows.shape[:2], -1), axis=2)
        trailing = (np.cumsum(is_real[:, ::-1], 1) == 0).mean()
        source = _fed_as(evidence, value)
        if trailing < _PADDED or len(rows) < FEWEST or _may_be_masked(evidence, source):
            continue
        answers = (*evidence.model.predictions, *(x.predictions for x in evidence.model.heads))
        if any(each.array.shape[:-1] == value.array.shape[:2] for each in answers):
            continue  # each step has an answer of its own, which does not wait for the padding
        change = Change("With the padding in front", [changes.padding_first(value.tensor)])
        user = next(iter(sample.users[value]), None)
        effect = (
            "The recurrent layer forgets the sequence" if is_recurrent else "It drowns the rest"
        )
        is_forgotten = is_recurrent and evidence.shows("signal_lost")
        yield Diagnostic(
            user.op if user and not value.is_floating else op_of(source),
            f"{trailing:.0%} of the input is padding at the ends of its sequences, and nothing "
            f"masks it. {effect} as the model reads on through the zeros.",
            Fix("mask_padding"),
            is_sure=is_forgotten or (evidence.is_stuck and trailing >= _UNKNOWN),
            remedies=[Remedy(change)] if is_recurrent else [],
        )


def _fed_as(evidence: Evidence, value: Value) -> Value:
    """An embedding may pass its indices through ops that change none of them."""
    same = (x for x in evidence.last.data if np.array_equal(x.array, value.array))
    return next(same, source_of(value))


def _may_be_masked(evidence: Evidence, source: Value) -> bool:
    """By a test of its elements, or by another input, such as lengths."""
    sample, labels = evidence.last, {head.labels for head in evidence.model.heads}
    tests = (e for e in sample.forward if e.op.type in ("Equal", "NotEqual", "Greater", "Sign"))
    used = (source_of(x) for x in sample.data if x in sample.forward_values)
    text = ancestors([source])  # which the model may itself split into tokens
    others = {x for x in used if not x.is_floating} - {*text, *labels, *evidence.model.targets}
    return bool(others) or any(source_of(event.inputs[0]) is source for event in tests)


def _sequences(evidence: Evidence, with_floats: bool) -> list[Value]:
    """The numbers that an embedding looks up, and perhaps inputs with an axis of time."""
    sample = evidence.last
    lookups = (e for e in sample.of_type(*LOOKUPS) if e.inputs[0] in sample.learned)
    lookups = (event for event in lookups if len(event.inputs[0].array) > _CODES)
    tokens = [e.inputs[1] for e in lookups if e.inputs[1].array.ndim == 2 and not e.iteration]
    floats = [x for x in sample.data if x.is_floating and x.array.ndim == 3 and with_floats]
    return [x for x in tokens or floats[:1] if x.array.shape[1] >= FEWEST]


@rule("unknown_tokens", Rank.SETTING)
def unknown_tokens(evidence: Evidence) -> Iterator[Diagnostic]:
    for value in _sequences(evidence, with_floats=False) if not evidence.is_good else ():
        rows = evidence.examples(value)
        rows = rows[:, : rows.shape[1] // 4] if rows[:, 0].all() else rows  # any id may pad the end
        tokens, counts = np.unique(rows[rows != 0], return_counts=True)
        if counts.size and (share := counts.max() / counts.sum()) >= _UNKNOWN:
            source = source_of(value)
            yield Diagnostic(
                op_of(source),
                f"Padding aside, {share:.0%} of the tokens are {tokens[counts.argmax()]:.0f}. "
                "If that stands for a word that is out of the vocabulary, the model sees almost "
                "nothing of its text.",
                Fix("check_vocabulary"),
                evidence.is_poor,
            )


@rule("generator_range", Rank.MISTAKE)
def generator_range(evidence: Evidence) -> Iterator[Diagnostic]:
    """One layer takes both real examples and made ones, which can never look alike."""
    sample = evidence.last
    by_weight: dict[object, list[Value]] = {}
    for event in (e for e in sample.forward if e.op in evidence.model.products):
        weights = [x.variable for x in map(source_of, event.inputs) if x.variable]
        given = [source_of(x, (*RESHAPES, "Pad")) for x in event.inputs]
        for value in (x for x in given if not x.variable and weights):
            joined = made_by(value, "ConcatV2")
            is_stacked = joined and not numbers(joined.inputs[-1]).any()
            parts = joined.inputs[:-1] if joined and is_stacked else [value]
            by_weight.setdefault(weights[0], []).extend(map(source_of, parts))
    for values in by_weight.values():
        made = next(filter(None, (made_by(x, "Tanh", "Sigmoid") for x in values)), None)
        real = next(
            (x for x in values if x in sample.from_data - sample.learned and not x.event), None
        )
        if made is None or real is None or size_of(real) < FEWEST:
            continue
        (low, high), array = ACTIVATION_RANGES[made.op.type], numbers(real)
        outside = ((array < low - 0.1) | (array > high + 0.1)).mean()
        if outside >= 0.1 or (low < 0 <= array.min()):
            yield Diagnostic(
                made.op,
                f"{called(made.op)} makes values in the range {low} to {high}, but the real "
                f"examples that they are compared with span {span(real)}.",
                Fix("scale_to_generator", low=low, high=high),
                outside >= 0.25 or np.ptp(array) >= _BEYOND * (high - low),
            )
