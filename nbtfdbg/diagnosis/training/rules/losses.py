"""A loss that is given the wrong kind of input, or that points the wrong way."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nbtfdbg.diagnosis.examples import data_name
from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.heads import behind_guards, has_unfit_loss, width_of
from nbtfdbg.diagnosis.training.model import LossKind, Output
from nbtfdbg.diagnosis.training.op_types import ACTIVATION_RANGES, ACTIVATIONS, RESHAPES, SELECTIONS
from nbtfdbg.diagnosis.training.registry import Diagnostic, Rank, rule
from nbtfdbg.diagnosis.training.sample import Sample, Update
from nbtfdbg.diagnosis.training.values import (
    called,
    made_by,
    numbers,
    op_of,
    rms,
    size_of,
    source_of,
    span,
)
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.kernels.statistics import MAX, MIN
from nbtfdbg.ops.common.idioms import CLIPS
from nbtfdbg.runs.trace import Event, Value

_SOFTMAX_LOSSES = ("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits")
_SOFTMAXES = ("Softmax", "LogSoftmax", *_SOFTMAX_LOSSES)
_FROM_LOGITS = (LossKind.SOFTMAX, LossKind.SPARSE_SOFTMAX, LossKind.SIGMOID)
_SHARE = 0.1  # of the examples, for bad labels and for logits that a ReLU cuts off
_EPSILON = 1e-5  # more than a loss keeps a probability away from 0 and 1
_SUM_TOLERANCE = 0.05
_CLIPPED = 0.2
_UNREACHABLE = 0.25  # of the targets' variance
_FEWEST_LABELS, _JUMP, _SMALL_LOSS = 64, 2, 0.01
_WORSE, _RUNAWAY = 1.5, 100  # times the first loss


def _outputs(evidence: Evidence, *kinds: LossKind) -> list[Output]:
    return [each for each in evidence.model.outputs if each.loss_kind in kinds]


def _softmax_behind(value: Value) -> Event | None:
    """Looks past an epsilon, a clip and transposes."""
    guards = ("Add", "AddV2", "Maximum", "Minimum", "ClipByValue", "Transpose")
    return made_by(source_of(value, (*RESHAPES, *guards)), "Softmax")


@rule("squashed_logits", Rank.MISTAKE)
def squashed_logits(evidence: Evidence) -> Iterator[Diagnostic]:
    fused = [(each.predictions, each) for each in _outputs(evidence, *_FROM_LOGITS)]
    logs = (_softmax_behind(each.predictions) for each in _outputs(evidence, LossKind.LOG))
    softmaxes = [*filter(None, logs), *evidence.last.of_type("LogSoftmax")]
    for logits, output in [*fused, *((e.inputs[0], None) for e in softmaxes)]:
        activation = made_by(source_of(logits, (*RESHAPES, "Transpose")), *ACTIVATION_RANGES)
        if activation is None or logits not in evidence.last.learned:
            continue
        is_sure = activation.op.type in ("Softmax", "Sigmoid") or _is_held_back(evidence, output)
        yield Diagnostic(
            activation.op,
            f"The loss wants logits, but gets the output of {activation.op.name}, which spans "
            f"only {span(logits)}. Squashed twice, predictions cannot become confident, and "
            "their gradients are weak.",
            Fix("pass_logits", activation=activation.op.type),
            is_sure,
            remedies=evidence.remedies.usual_heads(),
        )


def _is_held_back(evidence: Evidence, output: Output | None) -> bool:
    """Logits from a ReLU or a tanh often do well enough."""
    if output is None or evidence.is_good or not evidence.is_long:
        return False
    if output.loss_kind is LossKind.SIGMOID:
        return True
    if not made_by(output.predictions, "Relu", "Relu6"):
        return evidence.is_poor
    logits, labels = numbers(output.predictions), numbers(output.labels)
    classes = labels.argmax(1) if labels.ndim > 1 else labels.astype(int)
    return (logits[np.arange(len(logits)), classes] == 0).mean() >= _SHARE


@rule("logits_as_probabilities", Rank.MISTAKE)
def logits_as_probabilities(evidence: Evidence) -> Iterator[Diagnostic]:
    if any(map(has_unfit_loss, evidence.model.heads)):  # which logits would not mend
        return
    for sample, model in reversed(evidence.models.items()):
        for output in (each for each in model.outputs if each.loss_kind is not LossKind.DISTANCE):
            raw, guards = behind_guards(output.predictions, sample)
            clip = next((event for event in guards if event.op.type in CLIPS), None)
            is_logged = output.loss_kind is LossKind.LOG or made_by(output.predictions, "Log")
            share = ((numbers(raw) < 0) | (numbers(raw) > 1)).mean()
            is_bare = not made_by(raw, *ACTIVATIONS, *SELECTIONS)  # a dropout has its own rule
            if clip and is_logged and share >= _CLIPPED and is_bare:
                yield Diagnostic(
                    clip.op,
                    f"The loss takes the output of {called(op_of(raw))} for probabilities, but it "
                    f"gives logits, which span {span(raw)}. The loss clips {share:.0%} of them, "
                    "and those get no gradient.",
                    Fix("loss_from_logits"),
                    remedies=evidence.remedies.usual_heads(),
                )
                return


@rule("softmax_axis", Rank.MISTAKE)
def softmax_axis(evidence: Evidence) -> Iterator[Diagnostic]:
    sample = evidence.last
    # Attention over a growing sequence starts with one position.
    wide = {
        (event.op.type, event.op.stack)
        for each in evidence.samples
        for event in each.of_type(*_SOFTMAXES)
        if event.inputs[0].array.shape[-1] > 1
    }
    bypassed = [each.activation for each in evidence.model.heads if each.is_bypassed]
    unused = [event for event in bypassed if event and event.op.type == "Softmax"]
    for event in (*unused, *sample.of_type(*_SOFTMAXES)):
        logits, effect = event.inputs[0], "and passes back no gradient"
        if event in unused:
            effect = "so every prediction is the same, whatever the loss says"
        is_narrow = logits.array.shape[-1] == 1 and (event.op.type, event.op.stack) not in wide
        if is_narrow and logits in sample.learned:
            yield Diagnostic(
                event.op,
                f"{called(event.op)} takes a softmax over an axis of size 1 ({logits.name} is "
                f"{list(logits.array.shape)}). That is always 1, {effect}.",
                _cure_for_narrow_softmax(event, evidence),
                remedies=evidence.remedies.usual_heads(),
            )
    for output in _outputs(evidence, LossKind.LOG):
        softmax = _softmax_behind(output.predictions)
        labels, given = numbers(output.labels), numbers(output.predictions)
        if softmax is None or labels.ndim < 2 or not _sums_to_one(labels).all():
            continue
        if _sums_to_one(given).mean() < 0.5 and _sums_to_one(given.T).all():
            yield Diagnostic(
                softmax.op,
                f"{softmax.op.name} normalises over the batch: each example's labels add up "
                f"to 1, but its predictions to about {format_number(given.sum(-1).mean())}.",
                Fix("softmax_over_classes"),
            )


def _cure_for_narrow_softmax(event: Event, evidence: Evidence) -> Fix:
    """Within a model, as in attention, the choices lie along another axis."""
    axes = [axis for axis, size in enumerate(event.inputs[0].array.shape) if axis and size > 1]
    is_last = any(head.activation is event for head in evidence.model.heads)
    if axes and evidence.model.heads and not is_last:
        return Fix("softmax_over_axis", axis=str(axes[-1]))
    return Fix("sigmoid_for_one_output")


def _sums_to_one(rows: np.ndarray) -> np.ndarray:
    return np.abs(rows.sum(-1) - 1) <= _SUM_TOLERANCE


@rule("bad_labels", Rank.MISTAKE)
def bad_labels(evidence: Evidence) -> Iterator[Diagnostic]:
    # Beside a cross-entropy, its reverse is a known remedy for noisy labels.
    if not evidence.model.outputs and (swap := _swapped_probabilities(evidence.first)):
        yield swap
    for sample, model in evidence.models.items():
        for output in model.outputs:
            if diagnostic := _swapped(sample, output) or _impossible_labels(sample, output):
                has_classes = diagnostic.fix == Fix("binary_labels") and _count_of_classes(output)
                fix = (
                    Fix("unit_for_each_class", count=has_classes) if has_classes else diagnostic.fix
                )
                remedies = () if has_classes else evidence.remedies.usual_heads()
                yield diagnostic._replace(run=sample.run, fix=fix, remedies=remedies)
                return


def _count_of_classes(output: Output) -> int:
    """If labels that are meant to be yes or no seem to number more classes than two."""
    values = np.unique(numbers(output.labels))
    is_numbering = len(values) > 2 and values[0] >= 0 and not (values % 1).any()
    return int(values[-1]) + 1 if is_numbering and width_of(output.predictions) == 1 else 0


def _swapped(sample: Sample, output: Output) -> Diagnostic | None:
    _, event, logits, labels, *_ = output
    if output.loss_kind not in _FROM_LOGITS or logits in sample.learned:
        return None
    if labels not in sample.learned or not np.isin(numbers(logits), (0, 1)).all():
        return None
    return _told_of_swap(event.op, "logits", labels)


def _swapped_probabilities(sample: Sample) -> Diagnostic | None:
    """The log is taken of the labels, which a loss clips to just within 0 and 1."""
    for event in sample.of_type("Mul"):
        for factor, labels in event.inputs, event.inputs[::-1]:
            log = made_by(factor, "Log")
            if log and factor in sample.from_data - sample.learned and labels in sample.learned:
                given = numbers(log.inputs[0])
                whole = given.round()
                if set(np.unique(whole)) == {0, 1} and np.abs(given - whole).max() < _EPSILON:
                    return _told_of_swap(event.op, "predictions", labels)
    return None


def _told_of_swap(op: Operation, role: str, labels: Value) -> Diagnostic:
    """It blames the call of a loss, and not where that was made."""
    spec = op.graph.model
    made_at = {line for loss in spec.losses for line in loss.stack[:1]} if spec else set()
    return Diagnostic(
        op,
        f"The labels and {role} of the loss are swapped: as {role} it is given zeros and ones, and "
        f"as labels the model's output, {span(labels)}.",
        Fix("swap_labels_and_logits"),
        stack=tuple(line for line in op.stack if line not in made_at) if made_at else (),
    )


def _impossible_labels(sample: Sample, output: Output) -> Diagnostic | None:
    labels, op = numbers(output.labels), output.event.op
    given = source_of(output.labels, (*RESHAPES, "StopGradient"))
    if not output.is_unweighted:  # a mask may hide them
        return None
    if (one_hot := made_by(given, "OneHot")) and size_of(one_hot.inputs[0]):
        largest, depth = numbers(one_hot.inputs[0]).max(), numbers(one_hot.inputs[1])
        if largest == depth:
            return Diagnostic(
                one_hot.op,
                f"{one_hot.op.name} has {depth:.0f} classes, counted from 0, but is given the "
                f"label {largest:.0f}. Such examples get a row of zeros, and are never learned.",
                Fix("labels_from_zero"),
            )
    if output.loss_kind is LossKind.SOFTMAX and labels.shape[-1] > 1:
        is_bad = (~_sums_to_one(labels) & labels.any(-1)) | (labels < 0).any(-1)
        if is_bad.mean() >= _SHARE:
            return Diagnostic(
                op,
                f"The labels of {op.name} are not distributions: {is_bad.mean():.0%} of the rows "
                f"of {given.name} are not, such as one that adds up to "
                f"{format_number(labels[is_bad][0].sum())}.",
                Fix("labels_as_distributions"),
            )
    if output.loss_kind is LossKind.SIGMOID and (np.abs(labels - 0.5) > 0.7).mean() >= _SHARE:
        return Diagnostic(
            op,
            f"A binary cross-entropy needs labels from 0 to 1, but those in "
            f"{data_name(sample.run, given.tensor)} span {span(given)}. With those, the loss has "
            "no minimum.",
            Fix("binary_labels"),
        )
    return None


@rule("constant_labels", Rank.MISTAKE, needs_trend=True)
def constant_labels(evidence: Evidence) -> Iterator[Diagnostic]:
    outputs = _outputs(evidence, *_FROM_LOGITS)
    if evidence.is_adversarial or len(evidence.model.outputs) != 1 or not outputs:
        return
    labels = source_of(outputs[0].labels, (*RESHAPES, "StopGradient", "OneHot"))
    if labels not in evidence.last.data:
        return
    seen = np.concatenate([array.ravel() for array in evidence.values(labels.tensor)])
    if seen.size < _FEWEST_LABELS or np.ptp(seen.astype(float)):
        return
    # A rare class may have missed the samples, but not the statistics, and it makes the loss jump.
    rows = (row for run in evidence.runs for _, row in run.rows_of(labels.tensor))
    jumps = evidence.losses[1:] > _JUMP * np.maximum(evidence.losses[:-1], _SMALL_LOSS)
    if all(row[MIN] == row[MAX] == seen[0] for row in rows) and not jumps.any():
        yield Diagnostic(
            op_of(labels),
            f"Every label seen in {labels.name} is {format_number(seen[0])}, so there is nothing "
            "to tell apart.",
            Fix("check_labels"),
        )


@rule("unreachable_targets", Rank.MISTAKE)
def unreachable_targets(evidence: Evidence) -> Iterator[Diagnostic]:
    for output in _outputs(evidence, LossKind.DISTANCE):
        activation, targets = (
            made_by(output.predictions, *ACTIVATION_RANGES),
            numbers(output.labels),
        )
        if activation is None or not output.is_unweighted or output.sign <= 0:
            continue
        low, high = ACTIVATION_RANGES[activation.op.type]
        excess = targets - targets.clip(low, high)
        if rms(excess) ** 2 > _UNREACHABLE * targets.var() > 0 and (excess != 0).mean() >= _SHARE:
            yield Diagnostic(
                activation.op,
                f"The {ACTIVATIONS[activation.op.type]} of {called(activation.op)} gives only "
                f"values from {low} to {format_number(high)}, but "
                f"{(excess != 0).mean():.0%} of its targets lie outside: "
                f"{output.labels.name} spans {span(output.labels)}.",
                Fix("linear_output"),
                remedies=evidence.remedies.usual_heads(),
            )


@rule("loss_maximised", Rank.MISTAKE)
def loss_maximised(evidence: Evidence) -> Iterator[Diagnostic]:
    sample, losses = evidence.last, evidence.losses
    weights = (v for v in sample.forward_values if v.variable and v.is_floating)
    # An adversary, or an attack on a fixed model, raises an error on purpose.
    is_fixed = any(v.array.ndim > 1 and v.variable not in sample.updates for v in weights)
    if evidence.is_adversarial or is_fixed:
        return
    signs = {each.sign for each in evidence.model.outputs}
    if len(losses) < 3 or not sample.from_data or abs(losses[-1]) < _WORSE * abs(losses[0]):
        return
    start, end = evidence.initial_error, evidence.loss_error
    if not start or end is None or end < _WORSE * start:
        return
    growth = f"The error grew {format_number(end / start)} times."
    climbs = [_climbs(update) for each in evidence.samples for update in each.updates.values()]
    if signs == {-1} and not any(climbs):
        terms = evidence.model.terms
        flips = (e for e in terms if terms[e].sign > 0 and e.op.type in ("Neg", "Sub"))
        yield Diagnostic(
            next(flips, next(iter(terms))).op,
            f"The loss falls as the predictions get worse, so minimising it unlearns. {growth}",
            Fix("negate_loss"),
        )
    elif signs == {1} and climbs and all(climbs):
        op = next(iter(evidence.model.optimizers.values())).op
        yield Diagnostic(
            op,
            f"{op.name} moves the weights along the gradient, and so up the loss. {growth}",
            Fix("subtract_gradient"),
        )


def _climbs(update: Update) -> bool:
    if update.gradient is None or update.gradient.array.shape != update.before.shape:
        return False
    return bool(((update.after - update.before) * numbers(update.gradient)).sum() > 0)


@rule("unbounded_loss", Rank.LAST_RESORT)
def unbounded_loss(evidence: Evidence) -> Iterator[Diagnostic]:
    losses = evidence.losses
    if evidence.is_adversarial or len(losses) < 4:
        return
    start, middle, end = losses[[0, (len(losses) - 1) // 2, -1]]
    if end < -_RUNAWAY * max(abs(start), 1) and middle - end > 2 * (start - middle) > 0:
        objective = evidence.reported_loss
        yield Diagnostic(
            op_of(objective),
            f"{objective.name} has no minimum: it fell to {format_number(middle)} half way and to "
            f"{format_number(end)} in the end, ever faster.",
            Fix("bound_loss"),
        )
