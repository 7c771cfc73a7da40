"""Metrics that add up over batches in local variables. Each gives its value and its update."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.graph import get_default_graph
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder import build
from nbtfdbg.ops.builder.build import apply, convert, name_scope
from nbtfdbg.tf._api.arrays import arrays, creation
from nbtfdbg.tf._api.control.assertions import assert_greater_equal, assert_less_equal
from nbtfdbg.tf._api.framework import control_dependencies, identity
from nbtfdbg.tf._api.math.elementwise import cast, div_no_nan, equal, sqrt, squared_difference
from nbtfdbg.tf._api.math.reductions import count_nonzero, reduce_mean, reduce_sum
from nbtfdbg.tf._api.math.segments import confusion_matrix
from nbtfdbg.tf._api.state.variables import Variable

Metric = tuple[Tensor, Tensor]

_OUTCOMES = {  # the label, and the prediction
    "true_positives": (True, True),
    "false_negatives": (True, False),
    "true_negatives": (False, False),
    "false_positives": (False, True),
}
_MARGIN = 1e-7  # puts the outer thresholds beyond 0 and 1
_SMOOTHING = 1e-6  # keeps a rate defined where its class is absent


def _published(function: Callable[..., Metric]) -> Callable[..., Metric]:
    """Adds the name scope and the collections that every metric takes."""

    @functools.wraps(function)
    def metric(
        *args: Any,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> Metric:
        with name_scope(name, function.__name__, [*args, *kwargs.values()]):
            value, update = function(*args, **kwargs)
            get_default_graph().add_to_collections(metrics_collections or (), value)
            get_default_graph().add_to_collections(updates_collections or (), update)
        return value, update

    return metric


def _running(formula: Callable[..., Tensor], **increments: Tensor) -> Metric:
    """`formula` of a running total for each increment: as they stand, and after adding to them."""
    totals = [
        Variable(
            functools.partial(creation.zeros, step.shape, step.dtype),
            trainable=False,
            collections=[GraphKeys.LOCAL_VARIABLES, GraphKeys.METRIC_VARIABLES],
            name=name,
        )
        for name, step in increments.items()
    ]
    value = identity(formula(*map(convert, totals)), "value")
    updated = [total.assign_add(step) for total, step in zip(totals, increments.values())]
    return value, identity(formula(*updated), "update_op")


def _aligned(labels: Any, predictions: Any) -> tuple[Tensor, Tensor]:
    """Both in one shape. One may have a last axis of size 1 that the other lacks."""
    pair = [convert(labels), convert(predictions)]
    for i, (x, other) in enumerate((pair, pair[::-1])):
        if x.dims and other.rank == len(x.dims) - 1 and x.dims[-1] in (1, None):
            pair[i] = arrays.squeeze(x, [-1])
    pair[0].shape.assert_is_compatible_with(pair[1].shape)
    return pair[0], pair[1]


def _weights_for(values: Tensor, weights: Any, dtype: Any = dtypes.float32) -> Tensor:
    if weights is None:
        return creation.ones_like(values, dtype)
    weights = cast(weights, dtype)
    if weights.rank and values.rank is not None and abs(weights.rank - values.rank) == 1:
        is_long = weights.rank > values.rank
        weights = arrays.squeeze(weights, [-1]) if is_long else arrays.expand_dims(weights, -1)
    return arrays.broadcast_to(weights, build.shape_of(values))


def _mean(values: Any, weights: Any, formula: Callable[..., Tensor] = div_no_nan) -> Metric:
    values = cast(values, dtypes.float32)
    weights = _weights_for(values, weights)
    return _running(formula, total=reduce_sum(values * weights), count=reduce_sum(weights))


@_published
def mean(values: Any, weights: Any = None) -> Metric:
    return _mean(values, weights)


@_published
def mean_tensor(values: Any, weights: Any = None) -> Metric:
    values = cast(values, dtypes.float32)
    weights = _weights_for(values, weights)
    return _running(div_no_nan, total_tensor=values * weights, count_tensor=weights)


@_published
def percentage_below(values: Any, threshold: Any, weights: Any = None) -> Metric:
    return _mean(convert(values) < threshold, weights)


@_published
def accuracy(labels: Any, predictions: Any, weights: Any = None) -> Metric:
    labels, predictions = _aligned(labels, predictions)
    return _mean(equal(labels, cast(predictions, labels.dtype)), weights)


@_published
def mean_absolute_error(labels: Any, predictions: Any, weights: Any = None) -> Metric:
    labels, predictions = _aligned(labels, predictions)
    return _mean(abs(predictions - labels), weights)


@_published
def mean_squared_error(labels: Any, predictions: Any, weights: Any = None) -> Metric:
    return _mean(squared_difference(*_aligned(labels, predictions)), weights)


@_published
def root_mean_squared_error(labels: Any, predictions: Any, weights: Any = None) -> Metric:
    errors = squared_difference(*_aligned(labels, predictions))
    return _mean(errors, weights, lambda total, count: sqrt(div_no_nan(total, count)))


@_published
def mean_relative_error(
    labels: Any, predictions: Any, normalizer: Any, weights: Any = None
) -> Metric:
    labels, predictions = _aligned(labels, predictions)
    normalizer, _ = _aligned(normalizer, predictions)
    return _mean(div_no_nan(abs(predictions - labels), normalizer), weights)


def _outcomes(
    names: Sequence[str], labels: Any, predictions: Any, weights: Any, thresholds: Any = None
) -> dict[str, Tensor]:
    """The weight of each outcome in one batch: a number, or one for each threshold."""
    labels, predictions = _aligned(labels, predictions)
    weights = arrays.reshape(_weights_for(predictions, weights), [-1])
    actual, scores = (arrays.reshape(x, [-1]) for x in (cast(labels, dtypes.bool), predictions))
    if thresholds is None:
        predicted = cast(scores, dtypes.bool)
    else:
        scores, message = cast(scores, dtypes.float32), "predictions must be from 0 to 1"
        checks = [
            assert_greater_equal(scores, 0.0, message=message),
            assert_less_equal(scores, 1.0, message=message),
        ]
        with control_dependencies(checks):
            predicted = scores > np.asarray(thresholds, np.float32).reshape(-1, 1)

    def weight_of(label: bool, prediction: bool) -> Tensor:
        hits = equal(actual, label) & equal(predicted, prediction)
        return reduce_sum(cast(hits, dtypes.float32) * weights, -1)

    return {name: weight_of(*_OUTCOMES[name]) for name in names}


def _of_outcomes(
    name: str, formula: Callable[..., Tensor], *outcomes: str
) -> tuple[Callable[..., Metric], Callable[..., Metric]]:
    """A metric for yes-or-no predictions, and its form for scores at several thresholds."""

    def plain(labels: Any, predictions: Any, weights: Any = None) -> Metric:
        return _running(formula, **_outcomes(outcomes, labels, predictions, weights))

    def swept(labels: Any, predictions: Any, thresholds: Any, weights: Any = None) -> Metric:
        return _running(formula, **_outcomes(outcomes, labels, predictions, weights, thresholds))

    plain.__name__, swept.__name__ = name, f"{name}_at_thresholds"
    return _published(plain), _published(swept)


def _share(part: Tensor, rest: Tensor) -> Tensor:
    return div_no_nan(part, part + rest)


precision, precision_at_thresholds = _of_outcomes(
    "precision", _share, "true_positives", "false_positives"
)
recall, recall_at_thresholds = _of_outcomes("recall", _share, "true_positives", "false_negatives")
(
    (true_positives, true_positives_at_thresholds),
    (false_negatives, false_negatives_at_thresholds),
    (true_negatives, true_negatives_at_thresholds),
    (false_positives, false_positives_at_thresholds),
) = (_of_outcomes(name, convert, name) for name in _OUTCOMES)


@_published
def auc(
    labels: Any,
    predictions: Any,
    weights: Any = None,
    num_thresholds: int = 200,
    *,
    curve: str = "ROC",
    summation_method: str = "trapezoidal",
    thresholds: Any = None,
) -> Metric:
    """The area under the "ROC" curve, or the "PR" curve of precision against recall."""
    heights: dict[str, Callable[..., Tensor]] = {
        "trapezoidal": lambda left, right: (left + right) / 2,
        "minoring": functools.partial(apply, "Minimum"),
        "majoring": functools.partial(apply, "Maximum"),
    }
    if curve not in ("ROC", "PR") or summation_method not in heights:
        raise ValueError(
            f"curve must be 'ROC' or 'PR', and summation_method one of {list(heights)}, "
            f"not {curve!r} and {summation_method!r}."
        )
    inner = np.linspace(0, 1, num_thresholds)[1:-1] if thresholds is None else sorted(thresholds)

    def area(hits: Tensor, misses: Tensor, rejections: Tensor, alarms: Tensor) -> Tensor:
        found = (hits + _SMOOTHING) / (hits + misses + _SMOOTHING)
        if curve == "ROC":
            x, y = alarms / (alarms + rejections + _SMOOTHING), found
        else:
            x, y = found, (hits + _SMOOTHING) / (hits + alarms + _SMOOTHING)
        return reduce_sum((x[:-1] - x[1:]) * heights[summation_method](y[:-1], y[1:]))

    limits = [-_MARGIN, *inner, 1 + _MARGIN]
    return _running(area, **_outcomes(list(_OUTCOMES), labels, predictions, weights, limits))


def _confusion(labels: Any, predictions: Any, classes: int, weights: Any, dtype: Any) -> Tensor:
    labels, predictions = convert(labels), convert(predictions)
    parts = labels, predictions, _weights_for(labels, weights, dtype)
    labels, predictions, weights = (arrays.reshape(x, [-1]) for x in parts)
    counts = confusion_matrix(labels, predictions, classes, dtype, weights=weights)
    counts.set_shape([classes, classes])
    return counts


@_published
def mean_iou(labels: Any, predictions: Any, num_classes: int, weights: Any = None) -> Metric:
    """Over the classes that occur. The update gives the confusion matrix so far."""
    batch = _confusion(labels, predictions, num_classes, weights, dtypes.float64)
    total, update = _running(convert, total_confusion_matrix=batch)
    counts = cast(total, dtypes.float32)
    overlap = apply("DiagPart", counts)
    union = reduce_sum(counts, 0) + reduce_sum(counts, 1) - overlap
    occurring = count_nonzero(union, dtype=dtypes.float32)
    return div_no_nan(reduce_sum(div_no_nan(overlap, union)), occurring), update


@_published
def mean_per_class_accuracy(
    labels: Any, predictions: Any, num_classes: int, weights: Any = None
) -> Metric:
    """The update gives the accuracy of each class."""
    batch = _confusion(labels, predictions, num_classes, weights, dtypes.float32)
    each, update = _running(div_no_nan, count=apply("DiagPart", batch), total=reduce_sum(batch, 1))
    return reduce_mean(each), update
