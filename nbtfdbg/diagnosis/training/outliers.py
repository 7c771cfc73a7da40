"""Values so far from the rest of their column that they own it."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.examples import field_of, the_data
from nbtfdbg.diagnosis.training.heads import width_of
from nbtfdbg.diagnosis.training.model import ModelInfo
from nbtfdbg.diagnosis.training.programs import Inference
from nbtfdbg.diagnosis.training.registry import Diagnostic, Remedy
from nbtfdbg.diagnosis.training.sample import Sample
from nbtfdbg.diagnosis.training.values import op_of, source_of
from nbtfdbg.experiments.trials import changes
from nbtfdbg.experiments.trials.batches import Columns
from nbtfdbg.experiments.trials.changes import Change
from nbtfdbg.experiments.trials.tasks import Task
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.trace import Value

_FEWEST_ROWS = 50
_FAR, _OWNING, _MOST_OUTLIERS = 15, 0.9, 0.3  # spreads from the median; shares of squares and rows


class Quantity(NamedTuple):
    value: Value
    is_target: bool


def quantities_in(sample: Sample, model: ModelInfo) -> list[Quantity]:
    """Tables and sequences of numbers. An image has no columns."""
    targets = [head.labels for head in model.heads if head.task is Task.REGRESSION]
    targets += model.targets if not model.heads else ()
    # A normalisation that comes first hides the data from the layers, but not its outliers.
    labels = {source_of(x) for x in (*model.targets, *(head.labels for head in model.heads))}
    used = (x for x in sample.data if x in sample.forward_values and x.array.ndim > 1)
    inputs = [x for x in model.inputs if x.array.ndim > 1] or [x for x in used if x not in labels]
    return [
        Quantity(value, value in targets)
        for value in (*targets, *inputs)
        if value.is_floating and 0 < value.array.ndim <= 3
        if not (value.event and value.event.iteration)
    ]


def outliers_in(
    quantity: Quantity, examples: np.ndarray, run: StoredRun, judge: Inference | None = None
) -> Diagnostic | None:
    """With a `judge`, the fix is tried in its graph first."""
    value = quantity.value
    table = examples.reshape(-1, width_of(value))
    if len(table) < _FEWEST_ROWS:
        return None
    median = np.median(table, 0)
    distances = np.abs(table - median)
    spread = 1.5 * np.median(distances, 0)
    # Where most values are alike, as in a sparse column, the other columns set the scale.
    spread = np.where(spread > 0, spread, max(np.median(spread), 1.0))
    is_far, squares = distances > _FAR * spread, np.square(distances)
    owned = (squares * is_far).sum(0) / np.maximum(squares.sum(0), 1e-300)
    is_bad = (owned >= _OWNING) & (is_far.mean(0) <= _MOST_OUTLIERS)
    if not is_bad.any():
        return None
    column = int(np.where(is_bad, squares.sum(0), 0).argmax())
    far, counts = np.unique(table[is_far[:, column], column], return_counts=True)
    is_sentinel = counts.max() >= max(counts.sum() / 2, 2)
    example = far[counts.argmax() if is_sentinel else np.abs(far).argmax()]
    kind = "a sentinel for a missing value, perhaps" if is_sentinel else "far outside the rest"
    source = source_of(value)
    return Diagnostic(
        op_of(source),
        f"Outliers own {_column(run, source, column)}: {is_far[:, column].mean():.1%} of its "
        f"values are such as {format_number(example)}, which is {kind}. The others are about "
        f"{format_number(median[column])}, give or take {format_number(spread[column])}.",
        Fix("remove_outliers"),
        is_sure=False,
        remedies=_without(quantity, median, np.where(is_bad, _FAR * spread, np.inf), judge),
    )


def _without(
    quantity: Quantity, median: np.ndarray, reach: np.ndarray, judge: Inference | None
) -> list[Remedy]:
    """An input can be filled in. A target that is not known cannot be judged."""
    tensor, low, high = quantity.value.tensor, median - reach, median + reach

    def keeps(columns: Columns) -> np.ndarray:
        rows = columns[tensor].reshape(len(columns[tensor]), -1, len(median))
        return np.asarray(((rows >= low) & (rows <= high)).all(axis=(1, 2)))

    def filled(batch: np.ndarray) -> np.ndarray:
        rows = batch.reshape(-1, len(median))
        rows = np.where((rows < low) | (rows > high), median, rows)
        return rows.reshape(batch.shape).astype(batch.dtype)

    if quantity.is_target and not tensor.op.inputs:
        return [Remedy(Change("Without those examples", keeps=keeps))]
    rewrite = changes.outliers_replaced(tensor, low, high, median)
    change = Change("With those replaced by the median", [rewrite])
    if judge is None:
        return [Remedy(change)]
    feeds = {judge.twins[source_of(quantity.value).tensor]: filled}
    return [Remedy(dataclasses.replace(change, feeds=feeds), judge=judge), Remedy(change)]


def _column(run: StoredRun, value: Value, number: int) -> str:
    name, field = the_data(run, value.tensor), field_of(run, value.tensor)
    if label := field and run.job and run.job.data and run.job.data.column(field, number):
        return f"column `{label}` of {name}"
    return f"column {number} of {name}" if width_of(value) > 1 else name
