"""The end of a model: its last scores, their activation, the labels, and the loss between them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np

from nbtfdbg.diagnosis.training.model import Head, LossKind, ModelInfo, Output
from nbtfdbg.diagnosis.training.op_types import ACTIVATIONS, RESHAPES
from nbtfdbg.diagnosis.training.sample import Sample
from nbtfdbg.diagnosis.training.values import ancestors, made_by, numbers, size_of, source_of
from nbtfdbg.experiments.trials.tasks import Task
from nbtfdbg.graph.model_spec import ModelSpec
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.source import SourceLine
from nbtfdbg.runs.trace import Event, Value

_GUARDS = ("Log", "ClipByValue", "Maximum", "Minimum", "Add", "AddV2", "Sub")  # with a number
_MADE_FOR = {
    LossKind.SOFTMAX: Task.CLASSES,
    LossKind.SPARSE_SOFTMAX: Task.CLASSES,
    LossKind.SIGMOID: Task.BINARY,
    LossKind.LOG: Task.CLASSES,
    LossKind.DISTANCE: Task.REGRESSION,
}
# Keras's own losses, by their names without underscores or capitals.
_STOCK_LOSSES = {
    Task.CLASSES: "(sparse)?categorical(focal)?crossentropy",
    Task.BINARY: "binary(focal)?crossentropy|bce",
    Task.REGRESSION: "m[sa][lp]?e|mean(squared|absolute)(logarithmic|percentage)?error|huber"
    "(loss)?|logcosh|poisson",
}
_FEWEST_LABELS = 16  # to take zeros and ones for classes, where the loss does not


def stock_loss(spec: ModelSpec | None) -> Task | None:
    """What a compiled model's only loss is made for, if it is one of Keras's own."""
    if spec is None or len(spec.losses) != 1:
        return None
    name = spec.losses[0].kind.replace("_", "").lower()
    return next((task for task, names in _STOCK_LOSSES.items() if re.fullmatch(names, name)), None)


def loss_stack(head: Head, model: ModelInfo) -> tuple[SourceLine, ...]:
    """Where the user chose its loss."""
    if (spec := model.spec) and stock_loss(spec) and spec.compiled_at:
        return spec.losses[0].stack or spec.compiled_at
    return head.loss.stack


def has_unfit_loss(head: Head) -> bool:
    """A cross-entropy for quantities that are no shares, or a categorical one for yes or no."""
    labels = numbers(head.labels)
    if head.task is Task.REGRESSION and head.loss_task is not Task.REGRESSION:
        return not 0 <= labels.min() <= labels.max() <= 1
    return head.task is Task.BINARY and head.loss_task is Task.CLASSES


def heads_of(model: ModelInfo, sample: Sample) -> list[Head]:
    """Weights on a loss may be masks or rewards, unless `fit` put them on whole examples."""
    is_fit = sample.run.position is not None
    outputs = [
        each
        for each in model.outputs
        if each.sign > 0 and each.predictions in sample.learned
        if each.is_unweighted or (is_fit and size_of(each.labels) <= _width(each) * _rows(sample))
    ]
    return list(_recognised(outputs, model, sample)) or list(_as_compiled(model, sample))


def _width(output: Output) -> int:
    is_sparse = output.loss_kind is LossKind.SPARSE_SOFTMAX
    return 1 if is_sparse else width_of(output.predictions)


def _rows(sample: Sample) -> int:
    return max((len(value.array) for value in sample.data), default=0)


def width_of(value: Value) -> int:
    return value.array.shape[-1] if value.array.ndim > 1 else 1


def _recognised(outputs: Sequence[Output], model: ModelInfo, sample: Sample) -> Iterator[Head]:
    groups: dict[Value, list[tuple[Output, set[str]]]] = {}
    for output in outputs:
        given, guards = behind_guards(output.predictions, sample)
        groups.setdefault(given, []).append((output, {event.op.type for event in guards}))
    for given, group in groups.items():
        output, passed = min(group, key=lambda each: "Sub" in each[1])
        # Written out, a binary cross-entropy has a second log, of one less the prediction.
        has_both = output.loss_kind is LossKind.LOG and any("Sub" in each for _, each in group)
        made_for = Task.BINARY if has_both else _MADE_FOR[output.loss_kind]
        if made_for is Task.REGRESSION and passed:
            given = source_of(output.predictions)
        is_fused = output.loss_kind not in (LossKind.LOG, LossKind.DISTANCE)
        takes_logits = is_fused and "Log" not in passed
        unused = (made_by(each, *ACTIVATIONS) for each in model.predictions)
        bypassed = next((e for e in unused if e and source_of(e.inputs[0]) is given), None)
        activation = bypassed or made_by(given, *ACTIVATIONS)
        labels = source_of(output.labels, (*RESHAPES, "StopGradient", "OneHot"))
        if made_for is not Task.REGRESSION:  # they may have been smoothed
            fed = (x for x in ancestors([labels]) if x in model.targets)
            labels = next((x for x in fed if size_of(x) == size_of(labels)), labels)
        head = _head(given, activation, labels, made_for, output.event.op)
        # Other likelihoods, such as Poisson's, have labels times a log too.
        is_entropy = stock_loss(model.spec) in (Task.CLASSES, Task.BINARY)
        is_known = output.loss_kind is not LossKind.LOG or has_both or is_entropy
        if head and (is_known or head.task is Task.CLASSES):
            yield head._replace(takes_logits=takes_logits, is_bypassed=bypassed is not None)


def behind_guards(value: Value, sample: Sample) -> tuple[Value, list[Event]]:
    """What the model gave, before the loss clipped or normalised it, and the ops in between."""
    passed = []
    while event := (value := source_of(value)).event:
        learned = [each for each in event.inputs if each in sample.learned]
        is_guard = event.op.type in _GUARDS and len(learned) == 1
        is_guard &= all(size_of(each) == 1 for each in event.inputs if each not in learned)
        if not learned or not (
            is_guard or (event.op.type == "RealDiv" and made_by(event.inputs[1], "Sum"))
        ):
            break
        passed.append(event)
        value = learned[0]
    return value, passed


def _as_compiled(model: ModelInfo, sample: Sample) -> Iterator[Head]:
    made_for = stock_loss(model.spec)
    if made_for and model.objectives and len(model.predictions) == len(model.targets) == 1:
        (given,), (labels,) = model.predictions, model.targets
        is_masked = made_for is not Task.REGRESSION and given.array.ndim == 3
        activation, op = made_by(given, *ACTIVATIONS), model.objectives[0].tensor.op
        if not is_masked and (head := _head(given, activation, labels, made_for, op)):
            # A batch of rare counts may hold only zeros and ones.
            are_counts = model.spec and model.spec.losses[0].kind.lower() == "poisson"
            yield head._replace(task=Task.REGRESSION) if are_counts else head


def _head(
    given: Value, activation: Event | None, labels: Value, made_for: Task, loss: Operation
) -> Head | None:
    scores = activation.inputs[0] if activation else given
    predictions = activation.outputs[0] if activation else given
    task = _task(numbers(labels), predictions, made_for) if predictions.array.ndim else None
    return task and Head(task, scores, activation, predictions, labels, loss, made_for)


def _task(labels: np.ndarray, predictions: Value, made_for: Task) -> Task | None:
    """What the labels ask for, whatever the model and its loss are made for."""
    width, values = width_of(predictions), np.unique(labels)
    if not labels.size or not np.isfinite(values).all():
        return None
    if labels.size != size_of(predictions):
        are_numbered = not (values % 1).any() and 0 <= values[0] <= values[-1] < width
        return (
            Task.CLASSES if are_numbered and labels.size * width == size_of(predictions) else None
        )
    is_distance = made_for is Task.REGRESSION
    are_bits = np.isin(values, (0, 1)).all() and not (is_distance and len(values) < 2)
    if is_distance and not (are_bits and labels.size >= _FEWEST_LABELS):
        return Task.REGRESSION
    sums = labels.reshape(-1, width).sum(1)
    sums = sums[sums != 0] if made_for is Task.CLASSES else sums  # a row of zeros is padding
    if width > 1 and np.allclose(sums, 1, atol=0.01) and (are_bits or made_for is Task.CLASSES):
        return Task.CLASSES
    return Task.BINARY if len(values) <= 2 else Task.REGRESSION
