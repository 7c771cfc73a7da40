"""A last activation, a loss, a metric or a callback that does not fit the task."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np

from nbtfdbg.advice.edits.intents import Intent, NewMetric
from nbtfdbg.diagnosis.findings import format_error
from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.heads import loss_stack, stock_loss, width_of
from nbtfdbg.diagnosis.training.model import Head, ModelInfo
from nbtfdbg.diagnosis.training.op_types import ACTIVATIONS
from nbtfdbg.diagnosis.training.registry import Diagnostic, Rank, Remedy, rule
from nbtfdbg.diagnosis.training.sample import Sample
from nbtfdbg.diagnosis.training.values import (
    called,
    made_by,
    numbers,
    op_of,
    size_of,
    source_of,
    span,
)
from nbtfdbg.experiments.trials.changes import Change
from nbtfdbg.experiments.trials.tasks import Task
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.model_spec import Component
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.runs.spans import ReplayedRun

_OTHER_RULES = (
    *("squashed_logits", "logits_as_probabilities", "softmax_axis", "bad_labels"),
    *("unreachable_targets", "unintended_broadcast", "excessive_dropout"),
)
_LOSSES = {
    Task.CLASSES: "a categorical cross-entropy",
    Task.BINARY: "a binary cross-entropy",
    Task.REGRESSION: "a distance, as for a regression",
}
_LABELS = {
    Task.CLASSES: "each name one of several classes",
    Task.BINARY: "are yes or no",
    Task.REGRESSION: "are quantities",
}
_MISREPORTED = 0.25
_MODES = {"min": "loss$|error$|m[as]e$", "max": "acc(uracy)?$|auc$|precision$|recall$"}


@rule("output_mismatch", Rank.MISTAKE)
def output_mismatch(evidence: Evidence) -> Iterator[Diagnostic]:
    if evidence.is_adversarial or evidence.shows(*_OTHER_RULES):
        return
    model = evidence.model
    for diagnostic in (_wrong_loss(head, model) or _wrong_activation(head) for head in model.heads):
        if diagnostic and (diagnostic.is_sure or not evidence.is_good):
            yield diagnostic._replace(remedies=evidence.remedies.usual_heads())
    broadcasts = stock_loss(model.spec) in (Task.BINARY, Task.REGRESSION)
    if broadcasts and not model.heads and len(model.predictions) == len(model.targets) == 1:
        (given,), (targets,) = model.predictions, model.targets
        if size_of(given) > size_of(targets):
            yield Diagnostic(
                op_of(given),
                f"The model's output has the shape {list(given.array.shape)} and its targets "
                f"{list(targets.array.shape)}, so the loss broadcasts each target to several "
                "outputs.",
                Fix("match_output_shape"),
            )


def _wrong_loss(head: Head, model: ModelInfo) -> Diagnostic | None:
    labels, task, made_for = numbers(head.labels), head.task, head.loss_task
    are_shares = 0 <= labels.min() <= labels.max() <= 1
    if task is made_for or (task is Task.REGRESSION and made_for is Task.BINARY and are_shares):
        return None
    # A squared error, or a binary loss for each class, often does well enough.
    is_sure = task is Task.REGRESSION or made_for is Task.CLASSES or head.is_sparse
    return Diagnostic(
        head.loss,
        f"The loss is {_LOSSES[made_for]}, but the labels {_LABELS[task]}: they span "
        f"{span(head.labels)}, for {width_of(head.predictions)} outputs.",
        _usual(head),
        is_sure,
        stack=loss_stack(head, model),
    )


def _usual(head: Head) -> Fix:
    if head.task is Task.CLASSES:
        return Fix("head_for_numbered_classes") if head.is_sparse else Fix("head_for_classes")
    return Fix("head_for_yes_or_no") if head.task is Task.BINARY else Fix("head_for_quantities")


def _wrong_activation(head: Head) -> Diagnostic | None:
    kind = head.activation.op.type if head.activation else None
    usual = {Task.CLASSES: "Softmax", Task.BINARY: "Sigmoid"}.get(head.loss_task)
    are_shares = 0 <= numbers(head.predictions).min() <= numbers(head.predictions).max() <= 1
    if kind == usual or (kind is None and (head.takes_logits or are_shares)):
        return None
    if kind == "Sigmoid" and head.is_bypassed:  # it keeps the order of the classes
        return None
    op, name = op_of(head.predictions), ACTIVATIONS[kind] if kind else "no activation"
    if usual is None:
        why = f"which limits what it can predict: the targets span {span(head.labels)}"
    elif head.is_bypassed:
        why = "so its predictions are wrong, though Keras takes the loss from the logits before it"
    else:
        wanted = "logits" if head.takes_logits else f"the probabilities of a {ACTIVATIONS[usual]}"
        why = f"but the loss takes {wanted}"
    return Diagnostic(
        op,
        f"The last activation does not fit: {called(op)} ends in {name}, {why}.",
        _usual(head),
        is_sure=head.is_bypassed or (usual is not None and not head.takes_logits and not kind),
        is_guess=usual is None and kind != "Softmax" and bool(np.ptp(numbers(head.predictions))),
    )


@rule("misleading_metric", Rank.MISTAKE, needs_trend=True)
def misleading_metric(evidence: Evidence) -> Iterator[Diagnostic]:
    spec, score, heads = evidence.model.spec, evidence.score, evidence.model.heads
    if (
        spec is None
        or score is None
        or len(heads) != 1
        or evidence.shows("output_mismatch", *_OTHER_RULES)
    ):
        return
    fetches = {tensor.op.name: tensor for tensor in evidence.last.run.series.fetches}
    for metric in (each for each in spec.metrics if each.name in fetches and _is_accuracy(each)):
        shown = [_on_batch(sample, fetches[metric.name]) for sample in evidence.late]
        total, count = np.sum(shown, axis=0)
        reported, is_regression = float(total / count), heads[0].task is Task.REGRESSION
        if is_regression:
            why, fix = (
                "the targets are quantities, which are never exactly equal",
                Fix("error_metric"),
            )
        elif abs(reported - (1 - score.error)) >= _MISREPORTED:
            right = format_error(1 - score.error, "error")
            why, fix = f"the model is right on {right}", Fix("accuracy_by_name")
            if metric.kind == "Accuracy":
                why += ". It counts only probabilities that are exactly equal to their labels"
        else:
            continue
        watchers = _callbacks(evidence, metric.name, f"val_{metric.name}")
        effect, remedies = _early_stop(evidence, watchers, *_right_metric(metric, heads[0]))
        yield Diagnostic(
            fetches[metric.name].op,
            f"The metric `{metric.name}` does not measure this task: it gives "
            f"{format_error(reported, 'error')} on the last batches, but {why}.{effect}",
            fix,
            is_sure=not is_regression or bool(effect) or len(fetches) <= 2,
            remedies=remedies,
            stack=metric.stack or spec.compiled_at,
        )


def _is_accuracy(metric: Component) -> bool:
    name = str(metric.settings.get("fn", metric.kind)).replace("_", "").lower()
    is_named = metric.kind == "MeanMetricWrapper" and metric.name in ("acc", "accuracy")
    stock = ("", "binary", "categorical", "sparsecategorical")
    return is_named or name in (f"{prefix}accuracy" for prefix in stock)


def _on_batch(sample: Sample, fetch: Tensor) -> tuple[float, float]:
    """What it added to the total and the count, which Keras carries through the epoch."""
    value = sample.trace.values.get(sample.run.graph.namesake(fetch), {}).get(())
    ratio = value and made_by(value, "DivNoNan", "RealDiv")
    ends = [source_of(each) for each in ratio.inputs] if ratio else []
    starts = [sample.variables.get(op_of(each)) for each in ends]
    if not ends or None in starts:
        return np.nan, np.nan
    total, count = (numbers(end) - numbers(start) for end, start in zip(ends, starts) if start)
    return float(total.sum()), float(count.sum())


def _right_metric(metric: Component, head: Head) -> tuple[str, list[Intent]]:
    if head.task is Task.REGRESSION:
        return "With a metric that moves", []
    of_classes = "SparseCategoricalAccuracy" if head.is_sparse else "CategoricalAccuracy"
    new = "BinaryAccuracy" if head.task is Task.BINARY else of_classes
    return f"With {new}", [NewMetric(metric.stack, metric.kind, new)]


@rule("callback_direction", Rank.MISTAKE)
def callback_direction(evidence: Evidence) -> Iterator[Diagnostic]:
    fit, job = evidence.model.fit, evidence.last.run.job
    for callback in fit.callbacks if fit else ():
        monitor, mode, test = (
            str(callback.settings.get(x)) for x in ("monitor", "mode", "monitor_op")
        )
        mode = {"less": "min", "greater": "max"}.get(test, mode)
        right = next((each for each in _MODES if re.search(_MODES[each], monitor)), mode)
        if job and mode in _MODES and mode != right:
            effect, remedies = _early_stop(evidence, [callback], f'With mode="{right}"', [])
            yield Diagnostic(
                evidence.last.run.series.fetches[0].op,
                f'{callback.kind} has mode="{mode}", so it takes a better `{monitor}` for a worse '
                f"one.{effect}",
                Fix("set_mode", mode=right),
                remedies=remedies,
                stack=callback.stack or job.stack,
            )


def _callbacks(evidence: Evidence, *monitors: str) -> list[Component]:
    fit = evidence.model.fit
    return [x for x in fit.callbacks if x.settings.get("monitor") in monitors] if fit else []


def _early_stop(
    evidence: Evidence, callbacks: Sequence[Component], change: str, edits: Sequence[Intent]
) -> tuple[str, list[Remedy]]:
    """What came of callbacks that were misled, and the trial of training on without that."""
    fit, job = evidence.model.fit, evidence.last.run.job
    stopper = next((each for each in callbacks if each.kind == "EarlyStopping"), None)
    runs = [run for run in evidence.runs if run.job is job and isinstance(run, ReplayedRun)]
    epochs = [(run.position or {}).get("epoch", 0) for run in runs]
    if not fit or not stopper or not epochs or epochs[-1] + 1 >= fit.epochs:
        return (f" {callbacks[0].kind} goes by it." if callbacks else ""), []
    effect = f" So early stopping ended training after {epochs[-1] + 1} of {fit.epochs} epochs"
    kept = epochs[-1]
    if stopper.settings.get("restore_best_weights"):
        kept = int(stopper.settings.get("best_epoch", kept))
        effect += f", and went back to the weights of epoch {kept}"
    ends = [run for run, epoch in zip(runs, epochs) if epoch == kept and run.has_values][-1:]
    steps = len(runs) * fit.epochs // (epochs[-1] - epochs[0] + 1)
    going_on = Change(f"{change}, which lets training go on")
    return f"{effect}.", [Remedy(going_on, edits, against=run, steps=steps) for run in ends]
