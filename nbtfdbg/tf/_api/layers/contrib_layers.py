"""The commonest functions of `tf.contrib.layers`, which name their variables in their own way."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import convert, name_scope, shape_of
from nbtfdbg.tf._api.arrays.arrays import reshape
from nbtfdbg.tf._api.framework import (
    add_to_collections,
    control_dependencies,
    get_collection,
    get_collection_ref,
    identity,
)
from nbtfdbg.tf._api.layers import basic_layers, window_layers
from nbtfdbg.tf._api.layers.layer import Layer, activated
from nbtfdbg.tf._api.math import elementwise
from nbtfdbg.tf._api.math.reductions import reduce_sum
from nbtfdbg.tf._api.nn.activations import relu
from nbtfdbg.tf._api.nn.normalization import l2_loss
from nbtfdbg.tf._api.state.initializers import TRUNCATED_STDDEV, VarianceScaling, Zeros
from nbtfdbg.tf._api.state.variable_scopes import VariableScope, variable_scope

__all__ = [
    "apply_regularization", "avg_pool2d", "batch_norm", "conv2d", "conv2d_transpose",
    "convolution2d", "convolution2d_transpose", "dropout", "flatten", "fully_connected",
    "l1_regularizer", "l2_regularizer", "max_pool2d", "variance_scaling_initializer",
    "xavier_initializer", "xavier_initializer_conv2d",
]  # fmt: skip

Regularizer = Callable[[Any], Tensor | None]
Function = Callable[..., Any]
Scope = str | VariableScope | None
Sizes = int | Sequence[int]

_VARIABLE_NAMES = {"kernel": "weights", "bias": "biases"}
_FORMATS = {None: "channels_last", "NHWC": "channels_last", "NCHW": "channels_first"}


def variance_scaling_initializer(
    factor: float = 2.0,
    mode: str = "FAN_IN",
    uniform: bool = False,
    seed: int | None = None,
    dtype: Any = dtypes.float32,
) -> VarianceScaling:
    if uniform:
        return VarianceScaling(factor, mode.lower(), "uniform", seed, dtype)
    # contrib makes up for truncation by a round 1.3, where later versions are exact.
    scale = factor * 1.3 * TRUNCATED_STDDEV**2
    return VarianceScaling(scale, mode.lower(), "truncated_normal", seed, dtype)


def xavier_initializer(
    uniform: bool = True, seed: int | None = None, dtype: Any = dtypes.float32
) -> VarianceScaling:
    return variance_scaling_initializer(1.0, "FAN_AVG", uniform, seed, dtype)


def _regularizer(scale: Any, name: str, measure: Callable[[Tensor], Tensor]) -> Regularizer:
    if isinstance(scale, int | float) and scale < 0:
        raise ValueError(f"The scale of a regularizer cannot be negative, but is {scale}.")

    def penalty(weights: Any) -> Tensor | None:
        if isinstance(scale, int | float) and scale == 0:
            return None
        with name_scope(name, None, [weights]) as scope:
            return elementwise.multiply(measure(weights), scale, name=scope)

    return penalty


def l1_regularizer(scale: Any, scope: str | None = None) -> Regularizer:
    return _regularizer(scale, scope or "l1_regularizer", lambda w: reduce_sum(abs(w)))


def l2_regularizer(scale: Any, scope: str | None = None) -> Regularizer:
    """`scale` times half the sum of squares."""
    return _regularizer(scale, scope or "l2_regularizer", l2_loss)


def apply_regularization(
    regularizer: Regularizer, weights_list: Sequence[Any] | None = None
) -> Tensor:
    weights = weights_list or get_collection(GraphKeys.WEIGHTS)
    if not weights:
        raise ValueError("There are no weights to regularize. Pass them as weights_list.")
    penalties = [0.0 if (each := regularizer(w)) is None else each for w in weights]
    total = reduce_sum(convert(penalties), name="get_regularization_penalty")
    add_to_collections(GraphKeys.REGULARIZATION_LOSSES, total)
    return total


def _renaming(getter: Function, name: str, **options: Any) -> Any:
    scope, slash, last = name.rpartition("/")
    return getter(name=scope + slash + _VARIABLE_NAMES.get(last, last), **options)


def _weighted(
    kind: Callable[..., Layer],
    default_scope: str,
    inputs: Any,
    *sizes: Any,
    activation_fn: Function | None = relu,
    normalizer_fn: Function | None = None,
    normalizer_params: Mapping[str, Any] | None = None,
    weights_initializer: Any = xavier_initializer(),  # noqa: B008  (None means the scope's)
    weights_regularizer: Regularizer | None = None,
    biases_initializer: Any = Zeros,
    biases_regularizer: Regularizer | None = None,
    reuse: Any = None,
    trainable: bool = True,
    scope: Scope = None,
) -> Tensor:
    """A layer with a kernel, then a bias or a normalizer, then the activation."""
    with variable_scope(
        scope, default_scope, [inputs], reuse=reuse, custom_getter=_renaming
    ) as own:
        layer = kind(
            *sizes,
            use_bias=normalizer_fn is None and biases_initializer is not None,
            kernel_initializer=weights_initializer,
            bias_initializer=biases_initializer,
            kernel_regularizer=weights_regularizer,
            bias_regularizer=biases_regularizer,
            trainable=trainable,
            _scope=own,
        )
        outputs = layer(inputs)
        if normalizer_fn is not None:
            outputs = normalizer_fn(outputs, **(normalizer_params or {}))
        return activated(activation_fn, outputs)


def fully_connected(
    inputs: Any, num_outputs: int, activation_fn: Function | None = relu, **options: Any
) -> Tensor:
    options["activation_fn"] = activation_fn
    return _weighted(basic_layers.Dense, "fully_connected", inputs, num_outputs, **options)


def conv2d(
    inputs: Any,
    num_outputs: int,
    kernel_size: Sizes,
    stride: Sizes = 1,
    padding: str = "SAME",
    data_format: str | None = None,
    rate: Sizes = 1,
    **options: Any,
) -> Tensor:
    sizes = num_outputs, kernel_size, stride, padding, _FORMATS.get(data_format, data_format), rate
    return _weighted(window_layers.Conv2D, "Conv", inputs, *sizes, **options)


def conv2d_transpose(
    inputs: Any,
    num_outputs: int,
    kernel_size: Sizes,
    stride: Sizes = 1,
    padding: str = "SAME",
    data_format: str | None = None,
    **options: Any,
) -> Tensor:
    sizes = num_outputs, kernel_size, stride, padding, _FORMATS.get(data_format, data_format)
    return _weighted(window_layers.Conv2DTranspose, "Conv2d_transpose", inputs, *sizes, **options)


def _pooling(kind: Callable[..., Layer], default_scope: str) -> Callable[..., Tensor]:
    def pool(
        inputs: Any,
        kernel_size: Sizes,
        stride: Sizes = 2,
        padding: str = "VALID",
        data_format: str | None = None,
        *,
        scope: str | None = None,
    ) -> Tensor:
        layout = _FORMATS.get(data_format, data_format)
        return kind(kernel_size, stride, padding, layout, name=scope or default_scope)(inputs)

    return pool


max_pool2d = _pooling(window_layers.MaxPooling2D, "MaxPool2D")
avg_pool2d = _pooling(window_layers.AveragePooling2D, "AvgPool2D")
convolution2d, convolution2d_transpose = conv2d, conv2d_transpose
xavier_initializer_conv2d = xavier_initializer


def flatten(inputs: Any, *, scope: str | None = None) -> Tensor:
    return basic_layers.flatten(inputs, scope or "Flatten")


def dropout(
    inputs: Any,
    keep_prob: Any = 0.5,
    noise_shape: Any = None,
    is_training: Any = True,
    *,
    scope: str | None = None,
    seed: int | None = None,
) -> Tensor:
    name = scope or "Dropout"
    return basic_layers.dropout(inputs, 1 - keep_prob, noise_shape, seed, is_training, name)


def batch_norm(
    inputs: Any,
    decay: Any = 0.999,
    center: bool = True,
    scale: bool = False,
    epsilon: float = 0.001,
    activation_fn: Function | None = None,
    param_initializers: Mapping[str, Any] | None = None,
    param_regularizers: Mapping[str, Regularizer] | None = None,
    updates_collections: str | Sequence[str] | None = GraphKeys.UPDATE_OPS,
    is_training: Any = True,
    reuse: Any = None,
    *,
    trainable: bool = True,
    fused: bool | None = None,
    data_format: str = "NHWC",
    scope: Scope = None,
) -> Tensor:
    """With `updates_collections=None`, the averages move whenever the output is computed."""
    settings = {f"{name}_initializer": each for name, each in (param_initializers or {}).items()}
    settings |= {f"{name}_regularizer": each for name, each in (param_regularizers or {}).items()}
    is_channels_first = basic_layers.has_leading_channels(_FORMATS.get(data_format, data_format))
    with variable_scope(scope, "BatchNorm", [inputs], reuse=reuse) as own:
        x = inputs = convert(inputs)
        axis = 1 if is_channels_first else -1
        if fused is not False and x.shape.rank == 2:
            # contrib fuses a matrix too, which corrects the variance for its size.
            x, axis = reshape(x, [-1, 1, 1, x.shape.as_list()[1]]), -1
        layer = basic_layers.BatchNormalization(
            axis, decay, epsilon, center, scale, fused=fused, trainable=trainable, _scope=own,
            **settings,
        )  # fmt: skip
        outputs = layer(x, training=is_training)
        if x is not inputs:
            outputs = reshape(outputs, shape_of(inputs))
            outputs.set_shape(inputs.shape)
        for update in layer.updates:
            get_collection_ref(GraphKeys.UPDATE_OPS).remove(update)
            if updates_collections is not None:
                add_to_collections(updates_collections, update)
        if updates_collections is None:
            with control_dependencies(layer.updates):
                outputs = identity(outputs)
        return activated(activation_fn, outputs)
