"""Ways in which validation, or prediction, differs from training."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from nbtfdbg.diagnosis.examples import data_name
from nbtfdbg.diagnosis.findings import Trial, format_error
from nbtfdbg.diagnosis.training import parts
from nbtfdbg.diagnosis.training.causes import REAL_TRAINING
from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.heads import width_of
from nbtfdbg.diagnosis.training.programs import Inference
from nbtfdbg.diagnosis.training.registry import Diagnostic, Rank, rule
from nbtfdbg.diagnosis.training.trials import helps
from nbtfdbg.diagnosis.training.values import called, layer_of
from nbtfdbg.experiments.trials.batches import Columns
from nbtfdbg.experiments.trials.bench import Test
from nbtfdbg.experiments.trials.tasks import Score, Task, classes_in, measure_of
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.wording import some_of
from nbtfdbg.kernels.statistics import MEAN
from nbtfdbg.runs.jobs import VALIDATION

_FEWEST_EXAMPLES, _MOST_ELEMENTS = 20, 2**20
_SHIFTED, _STRETCHED, _OTHER_UNITS = 0.5, 1.6, 20  # deviations; and ratios of deviations
_MOST = 0.9
_UNSEEN, _COMMON, _EXPECTED = 0.15, 0.7, 5
_CHANGING, _LEAKED = 1.3, 0.5
_STALE = 0.02  # the share of their initial values that moving averages still hold
_HIGHER_LOSS, _AT_CHANCE, _LEARNED, _GAP = 1.5, 0.9, 0.5, 0.2
_PREDICTION_WORK = 0.3
_MOMENTUM = 0.9


def _on_training_graph(evidence: Evidence, examples: Columns) -> Score:
    return evidence.bench.score(Test(evidence.bench.program.batches.batched(examples)))


def _as_in(inference: Inference, evidence: Evidence, examples: Columns) -> Score:
    """In training mode, a batch's own statistics would make up for its scale."""
    if inference.program is None or not any(parts.moving_averages(evidence.last)):
        return _on_training_graph(evidence, examples)
    return evidence.bench.score(inference.test_of(examples))


def _count(evidence: Evidence) -> int:
    return evidence.bench.examples_for(_PREDICTION_WORK)


def _told(evidence: Evidence, score: Score) -> str:
    return format_error(score.error, measure_of(evidence.bench.program.readouts))


def _range(array: np.ndarray) -> str:
    return f"{format_number(array.min())} to {format_number(array.max())}"


@rule("scaled_differently", Rank.MISTAKE, needs_trend=True)
def scaled_differently(evidence: Evidence) -> Iterator[Diagnostic]:
    are_classes = {x.labels.tensor for x in evidence.model.heads if x.task is not Task.REGRESSION}
    used = {value.tensor for value in evidence.last.forward_values if value.is_floating}
    for inference in evidence.inferences:
        for tensor in (each for each in inference.twins if each in used - are_classes):
            if diagnostic := _scales(evidence, inference, tensor):
                yield diagnostic
                return


def _scales(evidence: Evidence, inference: Inference, tensor: Tensor) -> Diagnostic | None:
    batches = evidence.bench.program.batches
    most = max(_MOST_ELEMENTS // max(batches.columns[tensor][0].size, 1), _FEWEST_EXAMPLES)
    ours, theirs = (x.examples(most)[tensor].astype(np.float64) for x in (batches, inference))
    # Pixels share one scale, and the columns of a table each have their own.
    views = [None, tuple(range(ours.ndim - 1))] if ours.ndim > 1 else [None]
    found = [(axes, *_differences(ours, theirs, axes)) for axes in views]
    found = [each for each in found if each[1] >= _SHIFTED or each[2] >= _STRETCHED]
    is_large = len(theirs) >= _FEWEST_EXAMPLES
    # An outlier that one side happens to have in a column changes its deviation, and not its unit.
    reaches = [np.quantile(np.abs(each), _MOST) for each in (ours, theirs)]
    is_other_unit = bool(found) and found[0][2] >= _OTHER_UNITS
    is_other_unit &= not max(reaches) < _STRETCHED * min(reaches)
    # Later targets of a series may well lie elsewhere, but not on another scale.
    is_target = any(tensor is head.labels.tensor for head in evidence.model.heads)
    if not (is_other_unit or (found and is_large and not is_target)):
        return None
    trial, works = None, False
    if inference.has_labels and is_large:
        examples = inference.examples(_count(evidence))
        before, afters = _as_in(inference, evidence, examples), []
        for axes, *_ in found:
            scale = np.nan_to_num(ours.std(axes) / theirs.std(axes), nan=1, posinf=1)
            moved = (examples[tensor] - theirs.mean(axes)) * scale + ours.mean(axes)
            moved = moved.astype(examples[tensor].dtype)
            afters.append(_as_in(inference, evidence, {**examples, tensor: moved}))
        after, measure = min(afters), measure_of(evidence.bench.program.readouts)
        trial = Trial("With them on the training's scale", 0, before.error, after.error, measure)
        if not ((works := helps(before, after)) or is_other_unit):
            return None  # a trend or an outlier moves them too, and does no harm that this undoes
    twin = inference.twins[tensor]
    return Diagnostic(
        twin.op,
        f"The {_named(inference, twin)} are scaled differently from those of training: they span "
        f"{_range(theirs)} around {format_number(theirs.mean())}, against {_range(ours)} around "
        f"{format_number(ours.mean())}.",
        Fix("preprocess_alike"),
        is_sure=works if trial else is_other_unit and is_large,
        run=inference.run,
        trial=trial,
    )


def _named(inference: Inference, tensor: Tensor) -> str:
    name = data_name(inference.run, tensor)
    return name if name.endswith("s") and name != tensor.name else f"values of {name}"


def _differences(
    ours: np.ndarray, theirs: np.ndarray, axes: Sequence[int] | None
) -> tuple[float, float]:
    """How far the typical column is shifted, in deviations, and by what ratio it is stretched."""
    deviations = np.atleast_1d(ours.std(axes)), np.atleast_1d(theirs.std(axes))
    varies = (deviations[0] > 0) & (deviations[1] > 0)
    if not varies.any():
        return 0, 1
    shifts = np.atleast_1d(np.abs(ours.mean(axes) - theirs.mean(axes)))[varies]
    ratios = np.abs(np.log(deviations[0][varies] / deviations[1][varies]))
    return float(np.median(shifts / deviations[0][varies])), float(np.exp(np.median(ratios)))


@rule("missing_classes", Rank.MISTAKE, needs_trend=True)
def missing_classes(evidence: Evidence) -> Iterator[Diagnostic]:
    heads = [head for head in evidence.model.heads if head.task is not Task.REGRESSION]
    for inference in evidence.inferences:
        for head in (each for each in heads if each.labels.tensor in inference.twins):
            tensor, batches = head.labels.tensor, evidence.bench.program.batches
            labels = [x.examples(_MOST_ELEMENTS)[tensor] for x in (batches, inference)]
            width = 1 if head.task is Task.BINARY else width_of(head.predictions)
            if labels[0][0].size not in (1, width) or min(map(len, labels)) < _FEWEST_EXAMPLES:
                continue
            ours, theirs = (classes_in(each, len(each)) for each in labels)
            unseen, lacking = _missing(theirs, ours), _missing(ours, theirs)
            is_within_fit = inference.run.job and inference.run.job.stack == _stack_of(evidence)
            if batches.spans_all and (share := np.isin(theirs, unseen).mean()) >= _UNSEEN:
                how = f"{share:.0%} of its examples are of {_classes(unseen)}, which training lacks"
            elif is_within_fit and (share := np.isin(ours, lacking).mean()) >= 1 - _COMMON:
                how = f"it lacks {_classes(lacking)}, which {share:.0%} of the training is of"
            else:
                continue
            yield Diagnostic(
                inference.twins[tensor].op,
                f"Validation does not have the classes of training: {how}. The data seems to have "
                "been split while it was sorted by class.",
                Fix("shuffle_before_split"),
                run=inference.run,
            )
            return


def _missing(classes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Those that the `others` lack, though they are too common for that to be chance."""
    found, counts = np.unique(classes, return_counts=True)
    return np.setdiff1d(found[(counts - 1) / len(classes) * len(others) >= _EXPECTED], others)


@rule("leaked_validation", Rank.MISTAKE, needs_trend=True)
def leaked_validation(evidence: Evidence) -> Iterator[Diagnostic]:
    """To validate on the training set is a choice. Another part of it each epoch is not."""
    for inference in evidence.inferences[:1]:
        batches, positions = inference.batches, [run.position or {} for run in inference.runs]
        per_pass = (max(each.get("batch", np.inf) for each in positions) + 1) * batches.size
        if not inference.has_labels or len(batches.distinct) < _CHANGING * per_pass:
            continue
        ours = evidence.bench.program.batches
        share = np.isin(ours.keys_of(inference.examples(_MOST_ELEMENTS)), ours.keys).mean()
        if share >= _LEAKED:
            yield Diagnostic(
                next(iter(inference.twins.values())).op,
                f"Validation leaks: it has other examples each epoch, and {share:.0%} of them were "
                "also trained on. The data is shuffled anew before it is split.",
                Fix("split_before_shuffle"),
                run=inference.run,
            )


def _stack_of(evidence: Evidence) -> object:
    job = evidence.last.run.job
    return job and job.stack


def _classes(numbers: np.ndarray) -> str:
    return f"{'class' if len(numbers) == 1 else 'classes'} {some_of(list(map(str, numbers)))}"


def _has_higher_loss(evidence: Evidence, inference: Inference) -> bool:
    """By what Keras reported last. Without that it may have."""
    pair = evidence.runs[-1], inference.runs[-1]
    fetches = ((run, t) for run in pair for t in run.series.fetches if t.op.name == "loss")
    losses = [row[MEAN] for run, tensor in fetches for _, row in run.rows_of(tensor)]
    return inference.has_labels and (len(losses) < 2 or losses[1] > _HIGHER_LOSS * losses[0] > 0)


@rule("inference_mode", Rank.SETTING)
def inference_mode(evidence: Evidence) -> Iterator[Diagnostic]:
    averages = list(parts.moving_averages(evidence.last)) if evidence.score else []
    dropouts = list(parts.dropouts(evidence.last)) if evidence.score else []
    inference = next((x for x in evidence.inferences if (averages or dropouts) and x.program), None)
    if inference is None or inference.program is None:
        return
    slowest = max(averages, key=lambda each: each.momentum, default=None)
    left = slowest.momentum**evidence.step_count if slowest else 0
    if left < _STALE and not _has_higher_loss(evidence, inference):
        return
    bench = evidence.bench
    examples = bench.program.batches.examples(_count(evidence))
    training = _on_training_graph(evidence, examples)
    score = bench.score(inference.test_of(examples))
    if not helps(score, training) or score.error - training.error < _GAP * score.baseline:
        return
    gap = (
        f"The same examples have an error of {_told(evidence, training)} in training mode and "
        f"{_told(evidence, score)} in inference mode."
    )
    if slowest is None:
        op = dropouts[0].result.op
        yield Diagnostic(op, f"{gap} Only dropout should differ.", Fix("same_in_inference"))
        return
    layer = layer_of(slowest.variable)
    why = "do not match the statistics of its batches"
    if left >= _STALE:
        why = f"still hold {left:.0%} of their initial values after {evidence.step_count:,} steps"
    slow = [each for each in averages if each.momentum > _MOMENTUM * 1.001]
    remedies = evidence.remedies.momentum(slow, _MOMENTUM) if slow else []
    yield Diagnostic(
        slowest.variable if layer else slowest.update.op,
        f"{gap} With a momentum of {slowest.momentum:.5g}, the moving averages of "
        f"{called(slowest.variable)} {why}.",
        Fix("set_momentum", momentum=_MOMENTUM) if slow else Fix("steadier_batches"),
        remedies=[each._replace(judge=inference) for each in remedies],
    )


@rule("overfitting", Rank.LAST_RESORT)
def overfitting(evidence: Evidence) -> Iterator[Diagnostic]:
    """Plain overfitting is a note. To have learned nothing that carries over is a fault."""
    found = (x for x in evidence.inferences if x.run.phase in (VALIDATION, None))
    inference = next((each for each in found if _has_higher_loss(evidence, each)), None)
    if inference is None or evidence.score is None or evidence.is_poor:
        return
    bench, count = evidence.bench, _count(evidence)
    if len(inference.batches.distinct) < _FEWEST_EXAMPLES:
        return
    seen, unseen = (
        _on_training_graph(evidence, x.examples(count)) for x in (bench.program.batches, inference)
    )
    if not unseen.relative - seen.relative >= _GAP:
        return
    has_classes = bench.program.readouts[0].task is not Task.REGRESSION
    is_at_chance = has_classes and unseen.relative >= _AT_CHANCE and seen.relative <= _LEARNED
    is_worse = unseen.error > unseen.baseline + 3 * unseen.noise
    errors = _told(evidence, seen), _told(evidence, unseen)
    told = "The error is {} in training and {} in validation".format(*errors)
    if is_at_chance:
        told += (
            ", which is no better than a guess. The model has learned its examples by heart: on "
            "one side the labels are unrelated to the inputs, or are numbered differently."
        )
    labels, batches = bench.program.readouts[0].labels, bench.program.batches
    has_several = batches.spans_all and any((x.position or {}).get("batch") for x in evidence.runs)
    if has_several and len(batches.distinct) <= batches.size:
        yield Diagnostic(
            next(iter(batches.columns)).op,
            f"Every step gets the same batch of {len(batches.distinct)} examples. {told}"
            f"{'' if is_at_chance else '.'}",
            Fix("advance_batches"),
        )
        return
    yield Diagnostic(
        inference.twins.get(labels, next(iter(inference.twins.values()))).op,
        told if is_at_chance else f"{told}, so the model overfits.",
        Fix("same_labels") if is_at_chance else Fix("regularise"),
        is_sure=is_at_chance and (is_worse or evidence.step_count >= REAL_TRAINING),
        run=inference.run,
    )
