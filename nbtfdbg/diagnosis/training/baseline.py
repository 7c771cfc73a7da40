"""How well a model does beside one that predicts a constant."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from nbtfdbg.diagnosis.training.model import LossKind, Output
from nbtfdbg.diagnosis.training.values import numbers, rms
from nbtfdbg.graph.operation import Operation

_FEWEST_EXAMPLES = 8
_EXAMPLES_PER_CLASS = 4  # with fewer, a batch says too little about how common each class is


def relative_error(outputs: Iterable[Output]) -> float | None:
    """The model's error over that of the best constant prediction, on one step or several.

    None if the loss is of another form, or masks its elements, or the labels do not vary.
    """
    by_op: dict[Operation, list[Output]] = {}
    for output in (each for each in outputs if each.sign):
        if not output.is_unweighted:
            return None
        by_op.setdefault(output.event.op, []).append(output)
    if len(by_op) == 1 and _is_lone_log(next(iter(by_op.values()))[0]):
        return None
    errors = [_errors(group) for group in by_op.values()]
    error, baseline = np.sum(errors, axis=0) if errors else (np.nan, np.nan)
    return float(error / baseline) if baseline > 0 and error >= 0 else None


def _is_lone_log(output: Output) -> bool:
    """One label times one log is only a term of some other likelihood, such as Poisson's."""
    shape = output.predictions.array.shape
    return output.loss_kind is LossKind.LOG and len(shape) > 1 and shape[-1] == 1


def _errors(group: Sequence[Output]) -> tuple[float, float]:
    kind, shape = group[0].loss_kind, group[0].predictions.array.shape
    width = shape[-1] if len(shape) > 1 else 1
    group = [each for each in group if each.predictions.array.shape[1:] == shape[1:]]
    predicted = np.concatenate([numbers(c.predictions).reshape(-1, width) for c in group])
    labels = np.concatenate([numbers(c.labels).ravel() for c in group]).reshape(len(predicted), -1)
    if len(predicted) < _FEWEST_EXAMPLES:
        return np.nan, np.nan
    if kind is LossKind.DISTANCE:
        return rms(predicted - labels) ** 2, rms(labels - labels.mean(0)) ** 2
    if kind is LossKind.SIGMOID:
        error = (np.logaddexp(0, predicted) - predicted * labels).mean()
        return error, (_entropy(labels.mean(0)) + _entropy(1 - labels.mean(0))) / width
    if kind is LossKind.SPARSE_SOFTMAX:
        shares = np.bincount(labels.ravel().astype(int).clip(0, width)) / len(labels)
    else:
        shares = labels.mean(0)
    if kind is LossKind.LOG:
        error = -(labels * np.log(predicted)).sum(1).mean()
    else:
        error = np.concatenate([numbers(each.event.outputs[0]) for each in group]).mean()
    is_scarce = width > 1 and len(labels) < _EXAMPLES_PER_CLASS * width
    return error, np.log(width) if is_scarce else _entropy(shares)


def _entropy(shares: np.ndarray) -> float:
    shares = shares[shares > 0]
    return float(-(shares * np.log(shares)).sum())
