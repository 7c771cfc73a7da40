"""Weighted losses, and the collections that gather them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.graph import get_default_graph
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder import build
from nbtfdbg.ops.builder.build import apply, convert, name_scope
from nbtfdbg.tf._api.math import reductions
from nbtfdbg.tf._api.nn import cross_entropy
from nbtfdbg.tf._api.renamed import renamed


class Reduction:
    """What the sum of weighted losses is divided by."""

    NONE = "none"
    SUM = "weighted_sum"
    MEAN = "weighted_mean"
    SUM_OVER_BATCH_SIZE = "weighted_sum_over_batch_size"
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"

    @classmethod
    def all(cls) -> Iterable[str]:
        return tuple(value for name, value in vars(cls).items() if name.isupper())

    @classmethod
    def validate(cls, key: str) -> None:
        if key not in cls.all():
            raise ValueError(f"{key!r} is not one of tf.losses.Reduction: {cls.all()}.")


def add_loss(loss: Tensor, loss_collection: str | None = GraphKeys.LOSSES) -> None:
    if loss_collection:
        loss.graph.add_to_collection(loss_collection, loss)


def get_losses(scope: str | None = None, loss_collection: str = GraphKeys.LOSSES) -> list[Tensor]:
    return get_default_graph().get_collection(loss_collection, scope)


def get_regularization_losses(scope: str | None = None) -> list[Tensor]:
    return get_losses(scope, GraphKeys.REGULARIZATION_LOSSES)


def get_regularization_loss(
    scope: str | None = None, name: str = "total_regularization_loss"
) -> Tensor:
    losses = get_regularization_losses(scope)
    return apply("AddN", losses, name=name) if losses else build.constant(0.0)


def get_total_loss(
    add_regularization_losses: bool = True, name: str = "total_loss", scope: str | None = None
) -> Tensor:
    losses = get_losses(scope) + get_regularization_losses(scope) * add_regularization_losses
    if not losses:
        raise ValueError(
            "There is no loss to total: use tf.losses.add_loss or a tf.losses function."
        )
    return apply("AddN", losses, name=name)


def compute_weighted_loss(
    losses: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """`weights` is a scalar, or has the rank of `losses` and broadcasts to them."""
    Reduction.validate(reduction)
    with name_scope(scope, "weighted_loss", [losses, weights]):
        given = convert(losses)
        losses, weights = _float32(given), _float32(weights)
        _require_fitting_weights(losses, weights)
        loss = apply("Mul", losses, weights)
        if reduction != Reduction.NONE:
            loss = reductions.reduce_sum(loss)
        if reduction not in (Reduction.NONE, Reduction.SUM):
            loss = apply("DivNoNan", loss, _divisor(losses, weights, reduction), name="value")
        loss = build.cast(loss, given.dtype)
        add_loss(loss, loss_collection)
        return loss


def _float32(value: Any) -> Tensor:
    return build.cast(convert(value), dtypes.float32)


def _require_fitting_weights(losses: Tensor, weights: Tensor) -> None:
    if not weights.dims or losses.dims is None:
        return
    sizes = tuple(None if size == 1 else size for size in weights.dims)
    if not shapes.are_compatible(sizes, losses.dims):
        raise ValueError(
            f"Weights of shape {shapes.describe(weights.dims)} do not fit losses of shape "
            f"{shapes.describe(losses.dims)}: give a scalar, or the same rank with sizes that "
            "match or are 1."
        )


def _divisor(losses: Tensor, weights: Tensor, reduction: str) -> Tensor:
    if reduction == Reduction.SUM_OVER_BATCH_SIZE:
        return build.cast(apply("Size", losses), dtypes.float32, "num_elements")
    if reduction == Reduction.SUM_BY_NONZERO_WEIGHTS:
        weights = build.cast(apply("NotEqual", weights, 0), dtypes.float32)
    spread = apply("BroadcastTo", weights, build.shape_of(losses), name="broadcast_weights")
    return reductions.reduce_sum(spread, name="num_present")


def _pair(labels: Any, predictions: Any, dtype: Any = dtypes.float32) -> tuple[Tensor, Tensor]:
    """Labels and predictions of one shape, in `dtype` or else that of the predictions."""
    if labels is None or predictions is None:
        raise ValueError("A loss needs both labels and predictions.")
    predictions = convert(predictions)
    predictions = build.cast(predictions, dtype or predictions.dtype)
    labels = build.cast(convert(labels), predictions.dtype)
    cross_entropy.require_same_shape(labels, predictions)
    return labels, predictions


def mean_squared_error(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    with name_scope(scope, "mean_squared_error", [labels, predictions, weights]) as scope:
        labels, predictions = _pair(labels, predictions)
        losses = apply("SquaredDifference", predictions, labels)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def absolute_difference(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    with name_scope(scope, "absolute_difference", [labels, predictions, weights]) as scope:
        labels, predictions = _pair(labels, predictions)
        losses = apply("Abs", apply("Sub", predictions, labels))
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def huber_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    delta: float = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    with name_scope(scope, "huber_loss", [labels, predictions, weights]) as scope:
        labels, predictions = _pair(labels, predictions)
        error = apply("Abs", apply("Sub", predictions, labels))
        near = apply("Minimum", error, delta)
        far = apply("Sub", error, near)
        squared = apply("Mul", 0.5, apply("Mul", near, near))
        losses = apply("AddV2", squared, apply("Mul", delta, far), name="Add")
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def log_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    epsilon: float = 1e-7,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    with name_scope(scope, "log_loss", [labels, predictions, weights]) as scope:
        labels, predictions = _pair(labels, predictions)
        positive = -apply("Mul", labels, apply("Log", predictions + epsilon))
        losses = positive - apply("Mul", 1 - labels, apply("Log", 1 - predictions + epsilon))
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def hinge_loss(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Labels are 0 or 1."""
    with name_scope(scope, "hinge_loss", [labels, logits, weights]) as scope:
        labels, logits = _pair(labels, logits)
        signs = apply("Sub", 2 * labels, 1)
        losses = apply("Relu", apply("Sub", 1, apply("Mul", signs, logits)))
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def cosine_distance(
    labels: Any,
    predictions: Any,
    axis: int | None = None,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
    dim: int | None = None,
) -> Tensor:
    """Both arguments must have unit length already."""
    with name_scope(scope, "cosine_distance_loss", [labels, predictions, weights]) as scope:
        axis = renamed("axis", axis, "dim", dim)
        if axis is None:
            raise ValueError("cosine_distance needs the axis along which the vectors lie.")
        labels, predictions = _pair(labels, predictions)
        losses = 1 - reductions.reduce_sum(apply("Mul", predictions, labels), [axis], True)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def sigmoid_cross_entropy(
    multi_class_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    with name_scope(
        scope, "sigmoid_cross_entropy_loss", [multi_class_labels, logits, weights]
    ) as scope:
        labels, logits = _pair(multi_class_labels, logits, None)
        if label_smoothing > 0:
            labels = labels * (1 - label_smoothing) + 0.5 * label_smoothing
        losses = cross_entropy.sigmoid_cross_entropy_with_logits(labels, logits, "xentropy")
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def softmax_cross_entropy(
    onehot_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    with name_scope(scope, "softmax_cross_entropy_loss", [onehot_labels, logits, weights]) as scope:
        labels, logits = _pair(onehot_labels, logits, None)
        if label_smoothing > 0:
            classes = build.cast(build.shape_of(labels)[-1], logits.dtype)
            labels = labels * (1 - label_smoothing) + label_smoothing / classes
        labels = apply("StopGradient", labels, name="labels_stop_gradient")
        losses = cross_entropy.softmax_cross_entropy_with_logits_v2(labels, logits, name="xentropy")
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def sparse_softmax_cross_entropy(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Labels and weights may have a last axis of size 1."""
    with name_scope(scope, "sparse_softmax_cross_entropy_loss", [labels, logits, weights]) as scope:
        logits = convert(logits)
        labels, weights = (_without_class_axis(convert(x), logits) for x in (labels, weights))
        losses = cross_entropy.sparse_softmax_cross_entropy_with_logits(labels, logits, "xentropy")
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def _without_class_axis(x: Tensor, logits: Tensor) -> Tensor:
    has_axis = x.dims and x.rank == logits.rank and x.dims[-1] in (1, None)
    return apply("Squeeze", x, squeeze_dims=[-1]) if has_axis else x
