"""How well predictions fit their labels, as a user would judge it and whatever the loss."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbtfdbg.graph.operation import Tensor

_FAR_WORSE = 1.5  # times the error of a constant


class Task(enum.Enum):
    """Each with the name of its error."""

    CLASSES = "error", "one of several classes"
    BINARY = "error", "yes or no"  # for each of one or more outputs
    REGRESSION = "unexplained variance", "numbers"
    LOSS = "loss", "unknown"  # only the objective can be judged

    @property
    def measure(self) -> str:
        return self.value[0]


class Score(NamedTuple):
    """`baseline` is the error of the best constant prediction, and `noise` the standard error.

    `relative` is the first over the second, or less if another fair view of the task says so: a
    model may rank a rare class well and never predict it. `skill` is the covariance of predictions
    and labels, in standard errors, which shows what was learned where most of the error is noise.
    """

    error: float
    baseline: float
    noise: float
    relative: float
    skill: float = 0


class Readout(NamedTuple):
    """Where a step has its predictions and their labels. For yes or no, predictions are compared
    with `threshold`. With only a loss to go by, both are that."""

    task: Task
    predictions: Tensor
    labels: Tensor
    threshold: float = 0.5

    def score(self, predictions: np.ndarray, labels: np.ndarray) -> Score:
        predictions, labels = predictions.astype(np.float64), labels.astype(np.float64)
        if self.task is Task.LOSS:
            loss = float(predictions.mean())
            return Score(loss if np.isfinite(loss) else np.inf, np.nan, 0, np.nan)
        if self.task is Task.CLASSES:
            score = _classes(predictions, labels)
        elif self.task is Task.BINARY:
            score = _binary(predictions, labels, self.threshold)
        else:
            score = _regression(predictions, labels)
        if not np.isfinite(predictions).all():
            return score._replace(error=np.inf, relative=np.inf)
        return score._replace(skill=_skill(predictions, labels))


def mean_score(scores: Sequence[Score]) -> Score:
    """Several outputs count alike, so one far worse than a constant must not hide the others."""
    if len(scores) == 1:
        return scores[0]
    errors, baselines, noises, relatives, skills = np.array(scores).T
    error = np.minimum(errors / baselines, _FAR_WORSE).mean() if np.inf not in errors else np.inf
    relative = np.minimum(relatives, _FAR_WORSE).mean()
    noise = np.mean(noises / baselines)
    return Score(float(error), 1, float(noise), float(relative), float(skills.min()))


def measure_of(readouts: Sequence[Readout]) -> str:
    return readouts[0].task.measure if len(readouts) == 1 else "relative error"


def classes_in(labels: np.ndarray, rows: int) -> np.ndarray:
    """From their numbers, or from rows of shares."""
    table = labels.reshape(rows, -1)
    return table.argmax(1) if table.shape[1] > 1 else table[:, 0].astype(np.int64)


def _skill(predictions: np.ndarray, labels: np.ndarray) -> float:
    if labels.size != predictions.size:  # the numbers of classes
        labels = labels.reshape(-1, 1) == np.arange(predictions.shape[-1])
    ours, theirs = (each.reshape(len(predictions), -1) for each in (predictions, labels))
    products = ((ours - ours.mean(0)) * (theirs - theirs.mean(0))).sum(1)
    spread = products.std() / len(products) ** 0.5
    return float(products.mean() / spread) if spread > 0 else 0


def _share(wrong: np.ndarray, baseline: float, other_view: float = np.inf) -> Score:
    error = float(wrong.mean())
    noise = float(np.sqrt(max(error * (1 - error), 1 / wrong.size) / wrong.size))
    relative = min(error / baseline, other_view) if baseline > 0 else np.nan
    return Score(error, float(baseline), noise, float(relative))


def _classes(predictions: np.ndarray, labels: np.ndarray) -> Score:
    table = predictions.reshape(-1, predictions.shape[-1])
    classes = classes_in(labels, len(table))
    if labels.size == table.size and (is_known := labels.reshape(table.shape).any(1)).any():
        table, classes = table[is_known], classes[is_known]  # a row of zeros is padding
    commonest = np.unique(classes, return_counts=True)[1].max()
    is_pair = table.shape[1] == 2
    ranking = _misranked(table[:, 1] - table[:, 0], classes == 1) if is_pair else np.inf
    return _share(table.argmax(1) != classes, 1 - commonest / len(classes), ranking)


def _binary(predictions: np.ndarray, labels: np.ndarray, threshold: float) -> Score:
    table = predictions.reshape(-1, predictions.shape[-1] if predictions.ndim > 1 else 1)
    middle = (labels.min() + labels.max()) / 2 if np.ptp(labels) else 0.5
    is_yes = labels.reshape(table.shape) > middle
    shares = is_yes.mean(0)
    ranking = _misranked((table - table.mean(0)).ravel(), is_yes.ravel())
    return _share((table > threshold) != is_yes, np.minimum(shares, 1 - shares).mean(), ranking)


def _misranked(scores: np.ndarray, is_yes: np.ndarray) -> float:
    """Twice the area above the ROC curve, so 1 for a guess."""
    yes, no = scores[is_yes], np.sort(scores[~is_yes])
    if not (yes.size and no.size):
        return np.inf
    below = np.searchsorted(no, yes, "left") + np.searchsorted(no, yes, "right")
    return float(2 - below.mean() / no.size)


def _regression(predictions: np.ndarray, labels: np.ndarray) -> Score:
    table = predictions.reshape(len(predictions), -1)
    targets = labels.reshape(table.shape)
    squares, variance = np.square(table - targets).mean(1), targets.var(0).mean()
    if not variance > 0:
        return Score(np.nan, 1, 0, np.nan)
    error, spread = squares.mean() / variance, np.abs(targets - np.median(targets, 0)).mean()
    # A few large targets own the squares, and the model may rightly leave them be.
    by_distance = (np.abs(table - targets).mean() / spread) ** 2
    noise = (squares - error * np.square(targets - targets.mean(0)).mean(1)).std() / variance
    return Score(float(error), 1, float(noise / len(table) ** 0.5), float(min(error, by_distance)))
