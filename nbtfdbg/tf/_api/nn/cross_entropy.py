"""Softmax, and losses that are computed from logits without ever taking log(0)."""

from __future__ import annotations

import math
from typing import Any

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder import build
from nbtfdbg.ops.builder.build import apply, convert, name_scope
from nbtfdbg.tf._api.nn.layout import known_rank, transposed
from nbtfdbg.tf._api.renamed import renamed


def _along_axis(op_type: str, logits: Any, axis: int | None, name: str | None) -> Tensor:
    logits = convert(logits)
    if axis is None or axis == -1:
        return apply(op_type, logits, name=name)
    order = list(range(known_rank(logits, f"{op_type} along axis {axis}")))
    axis = shapes.normalize_axis(axis, len(order))
    if axis == order[-1]:
        return apply(op_type, logits, name=name)
    order[axis], order[-1] = order[-1], order[axis]
    return transposed(apply(op_type, transposed(logits, order)), order, name)


def softmax(
    logits: Any, axis: int | None = None, name: str | None = None, dim: int | None = None
) -> Tensor:
    return _along_axis("Softmax", logits, renamed("axis", axis, "dim", dim), name)


def log_softmax(
    logits: Any, axis: int | None = None, name: str | None = None, dim: int | None = None
) -> Tensor:
    return _along_axis("LogSoftmax", logits, renamed("axis", axis, "dim", dim), name)


def _require_both(labels: Any, logits: Any) -> None:
    if labels is None or logits is None:
        raise ValueError("A cross-entropy needs both labels= and logits=.")


def require_same_shape(labels: Tensor, predictions: Tensor) -> None:
    """Broadcasting would compare each label with every prediction, without a word."""
    if not shapes.are_compatible(labels.dims, predictions.dims):
        raise ValueError(
            f"{labels.name} has shape {shapes.describe(labels.dims)} and {predictions.name} "
            f"{shapes.describe(predictions.dims)}, but a loss needs the same shape for both."
        )


def _matched(labels: Any, logits: Any) -> tuple[Tensor, Tensor]:
    _require_both(labels, logits)
    logits = convert(logits, name="logits")
    labels = convert(labels, name="labels", preferred_dtype=logits.dtype)
    require_same_shape(labels, logits)
    return labels, logits


def sigmoid_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, name: str | None = None
) -> Tensor:
    with name_scope(name, "logistic_loss", [logits, labels]) as scope:
        labels, logits = _matched(labels, logits)
        # Selecting, unlike relu and abs, has the right gradient at a logit of exactly 0.
        zeros = build.zeros_like(logits)
        is_positive = logits >= zeros
        excess = apply("Select", is_positive, logits, zeros)
        below_zero = apply("Select", is_positive, -logits, logits)
        linear = excess - logits * labels
        return apply("AddV2", linear, apply("Log1p", apply("Exp", below_zero)), name=scope)


def weighted_cross_entropy_with_logits(
    labels: Any = None,
    logits: Any = None,
    pos_weight: Any = None,
    name: str | None = None,
    targets: Any = None,
) -> Tensor:
    labels = renamed("labels", labels, "targets", targets)
    if pos_weight is None:
        raise ValueError("weighted_cross_entropy_with_logits needs pos_weight.")
    with name_scope(name, "logistic_loss", [logits, labels]) as scope:
        labels, logits = _matched(labels, logits)
        weight = 1 + (pos_weight - 1) * labels
        linear = (1 - labels) * logits
        softplus = apply("Log1p", apply("Exp", -apply("Abs", logits))) + apply("Relu", -logits)
        return apply("AddV2", linear, weight * softplus, name=scope)


def _rows(x: Tensor) -> Tensor:
    """`x` as a matrix with one row for each example."""
    if x.rank == 2:
        return x
    classes = x.dims[-1] if x.dims else None
    return apply("Reshape", x, [-1, build.shape_of(x)[-1] if classes is None else classes])


def _classes_last(x: Tensor, axis: int | None) -> Tensor:
    if axis is None or axis == -1:
        return x
    order = list(range(known_rank(x, f"A cross-entropy along axis {axis}")))
    order.append(order.pop(shapes.normalize_axis(axis, len(order))))
    return x if order == sorted(order) else transposed(x, order)


def _precise(logits: Tensor) -> Tensor:
    return build.cast(logits, dtypes.float32) if logits.dtype.size == 2 else logits


def softmax_cross_entropy_with_logits_v2(
    labels: Any,
    logits: Any,
    axis: int | None = None,
    name: str | None = None,
    dim: int | None = None,
) -> Tensor:
    """The loss of each example. Gradients flow into the labels too."""
    _require_both(labels, logits)
    axis = renamed("axis", axis, "dim", dim)
    with name_scope(name, "softmax_cross_entropy_with_logits", [logits, labels]) as scope:
        logits = convert(logits, name="logits")
        precise = _classes_last(_precise(logits), axis)
        labels = _classes_last(build.cast(convert(labels, name="labels"), precise.dtype), axis)
        loss, _ = apply("SoftmaxCrossEntropyWithLogits", _rows(precise), _rows(labels), name=scope)
        # Scripts fetch the loss by the name that it has in TensorFlow.
        shape = [-1] if precise.rank == 2 else build.shape_of(precise)[:-1]
        loss = apply("Reshape", loss, shape, name="Reshape_2")
        loss.set_shape(precise.shape[:-1])
        return build.cast(loss, logits.dtype)


def softmax_cross_entropy_with_logits(
    labels: Any = None,
    logits: Any = None,
    dim: int | None = -1,
    name: str | None = None,
    axis: int | None = None,
) -> Tensor:
    """The loss of each example. No gradient flows into the labels."""
    _require_both(labels, logits)
    axis = renamed("axis", axis, "dim", None if dim == -1 else dim)
    with name_scope(name, "softmax_cross_entropy_with_logits_sg", [logits, labels]) as scope:
        labels = apply("StopGradient", labels, name="labels_stop_gradient")
    return softmax_cross_entropy_with_logits_v2(labels, logits, axis, scope)


def sparse_softmax_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, name: str | None = None
) -> Tensor:
    """The loss of each example, whose label is the number of a class."""
    _require_both(labels, logits)
    op_type = "SparseSoftmaxCrossEntropyWithLogits"
    with name_scope(name, op_type, [labels, logits]):
        labels, logits = convert(labels), convert(logits)
        if not labels.dtype.is_integer:
            raise TypeError(
                f"Labels must be class numbers, but {labels.name} is {labels.dtype.name}. Use "
                "tf.cast, or softmax_cross_entropy_with_logits if they are probabilities."
            )
        if logits.rank == 0 or not logits.shape[:-1].is_compatible_with(labels.shape):
            raise ValueError(
                f"Labels of shape {shapes.describe(labels.dims)} do not fit logits of shape "
                f"{shapes.describe(logits.dims)}: they need one class number for each row."
            )
        if logits.rank == 2:
            loss, _ = apply(op_type, _precise(logits), labels, name=name)
        else:
            rows = _rows(_precise(logits))
            loss, _ = apply(op_type, rows, apply("Reshape", labels, [-1]), name=name)
            loss = apply("Reshape", loss, build.shape_of(labels))
            loss.set_shape(labels.dims)
        return build.cast(loss, logits.dtype)


def log_poisson_loss(
    targets: Any, log_input: Any, compute_full_loss: bool = False, name: str | None = None
) -> Tensor:
    """With `compute_full_loss`, Stirling's formula stands in for log(targets!)."""
    with name_scope(name, "log_poisson_loss", [log_input, targets]):
        targets, log_input = _matched(targets, log_input)
        loss = apply("Exp", log_input) - log_input * targets
        if not compute_full_loss:
            return loss
        stirling = targets * apply("Log", targets) - targets
        stirling += 0.5 * apply("Log", 2 * math.pi * targets)
        is_small = (targets >= 0) & (targets <= 1)
        return loss + apply("Select", is_small, build.zeros_like(targets), stirling)
