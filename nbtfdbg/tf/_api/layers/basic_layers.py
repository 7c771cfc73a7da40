"""The dense, flattening, dropout and batch normalisation layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operand, Tensor
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.ops.builder.build import apply, cast, convert, name_scope
from nbtfdbg.tf._api.arrays.arrays import reshape
from nbtfdbg.tf._api.control.control_flow import cond
from nbtfdbg.tf._api.framework import identity
from nbtfdbg.tf._api.layers.layer import Layer, activated, function_of, known_size
from nbtfdbg.tf._api.math.products import matmul, tensordot
from nbtfdbg.tf._api.nn import normalization
from nbtfdbg.tf._api.nn.biases import bias_add
from nbtfdbg.tf._api.nn.layout import known_rank, transposed


def has_leading_channels(data_format: str | None) -> bool:
    if (data_format or "channels_last").lower() not in ("channels_first", "channels_last"):
        raise ValueError(
            f"data_format must be 'channels_last' or 'channels_first', not {data_format!r}."
        )
    return (data_format or "").lower() == "channels_first"


def _in_mode(training: Any, if_training: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if isinstance(training, Operand):
        return cond(cast(convert(training), dtypes.bool), if_training, otherwise)
    return if_training() if training else otherwise()


@dataclass(eq=False, repr=False)
class Dense(Layer):
    units: int
    activation: Any = None
    use_bias: bool = True
    kernel_initializer: Any = None
    bias_initializer: Any = "zeros"
    kernel_regularizer: Any = None
    bias_regularizer: Any = None
    kernel_constraint: Any = None
    bias_constraint: Any = None

    def build(self, input_shape: TensorShape) -> None:
        if not dtypes.as_dtype(self.dtype).is_floating:
            raise TypeError(f"Dense needs floats, not {self.dtype.name}. Use tf.cast.")
        units = int(self.units)
        self.kernel = self._add_named("kernel", [known_size(input_shape, -1, self), units])
        self.bias = self._add_named("bias", [units]) if self.use_bias else None

    def call(self, inputs: Tensor) -> Tensor:
        inputs = cast(inputs, dtypes.as_dtype(self.dtype))
        if known_rank(inputs, "Dense") > 2:
            product = tensordot(inputs, self.kernel, 1)
            product.set_shape([*inputs.shape.as_list()[:-1], int(self.units)])
        else:
            product = matmul(inputs, self.kernel)
        sums = product if self.bias is None else bias_add(product, self.bias)
        return activated(self.activation, sums)


@dataclass(eq=False, repr=False)
class Flatten(Layer):
    """Keeps the first axis and joins the others, with the channels last."""

    data_format: str | None = None

    def call(self, inputs: Tensor) -> Tensor:
        if has_leading_channels(self.data_format) and known_rank(inputs, "Flatten") > 1:
            inputs = transposed(inputs, [0, *range(2, len(inputs.shape)), 1])
        if inputs.dims is None or None in inputs.dims[1:]:
            return reshape(inputs, [apply("Shape", inputs)[0], -1])
        return reshape(inputs, [-1, math.prod(inputs.shape.as_list()[1:])])


@dataclass(eq=False, repr=False)
class Dropout(Layer):
    rate: Any = 0.5
    noise_shape: Any = None
    seed: int | None = None

    def call(self, inputs: Tensor, training: Any = False) -> Tensor:
        settings = {"noise_shape": self.noise_shape, "seed": self.seed, "rate": self.rate}
        return _in_mode(
            training, lambda: normalization.dropout(inputs, **settings), lambda: identity(inputs)
        )


@dataclass(eq=False, repr=False)
class BatchNormalization(Layer):
    """The moving averages change only when the ops in `GraphKeys.UPDATE_OPS` run."""

    axis: Any = -1
    momentum: Any = 0.99
    epsilon: float = 0.001
    center: bool = True
    scale: bool = True
    beta_initializer: Any = "zeros"
    gamma_initializer: Any = "ones"
    moving_mean_initializer: Any = "zeros"
    moving_variance_initializer: Any = "ones"
    beta_regularizer: Any = None
    gamma_regularizer: Any = None
    beta_constraint: Any = None
    gamma_constraint: Any = None
    renorm: bool = False
    renorm_clipping: Any = None
    renorm_momentum: float = 0.99
    fused: bool | None = None
    virtual_batch_size: int | None = None
    adjustment: Any = None

    def build(self, input_shape: TensorShape) -> None:
        if self.renorm or self.virtual_batch_size or self.adjustment:
            raise NotImplementedError(
                "nbtfdbg's batch normalisation has no renorm, virtual_batch_size or adjustment."
            )
        if not (rank := input_shape.rank):
            raise ValueError("BatchNormalization must know the rank of its input. Use set_shape.")
        self._axes = [shapes.normalize_axis(int(axis), rank) for axis in np.ravel(self.axis)]
        self._spread_shape = [
            known_size(input_shape, axis, self) if axis in self._axes else 1 for axis in range(rank)
        ]
        is_single = len(self._axes) == 1
        shape = [self._spread_shape[self._axes[0]]] if is_single else self._spread_shape
        self._layout = None
        if self.fused is not False and is_single and self.dtype is not dtypes.float64:
            self._layout = {(4, 1): "NCHW", (4, 3): "NHWC"}.get((rank, self._axes[0]))
        self.gamma = self._add_named("gamma", shape) if self.scale else None
        self.beta = self._add_named("beta", shape) if self.center else None
        self.moving_mean, self.moving_variance = (
            self.add_weight(name, shape, None, getattr(self, f"{name}_initializer"), None, False)
            for name in ("moving_mean", "moving_variance")
        )

    def _dtype_for(self, x: Tensor) -> dtypes.DType:
        return dtypes.float64 if x.dtype.base_dtype is dtypes.float64 else dtypes.float32

    def call(self, inputs: Tensor, training: Any = False) -> Tensor:
        normalize = self._fused if self._layout else self._composed
        outputs, *statistics = _in_mode(
            training, lambda: normalize(inputs, True), lambda: normalize(inputs, False)
        )
        outputs.set_shape(inputs.shape)
        if self.trainable and (isinstance(training, Operand) or training):
            # Outside training the statistics are the averages themselves, so that nothing moves.
            for average, value in zip((self.moving_mean, self.moving_variance), statistics):
                with name_scope("AssignMovingAvg") as scope:
                    step = (average - value) * (1.0 - self.momentum)
                    self.add_update(average.assign_sub(step, name=scope))
        return outputs

    def _fused(self, x: Tensor, training: bool) -> tuple[Any, ...]:
        """As in TensorFlow, only this form corrects the batch's variance for its size."""
        ones = np.ones(self.moving_mean.shape.as_list(), np.float32)
        gamma = ones if self.gamma is None else self.gamma
        beta = 0 * ones if self.beta is None else self.beta
        mean, variance = (None, None) if training else (self.moving_mean, self.moving_variance)
        y, *statistics = normalization.fused_batch_norm(
            x, gamma, beta, mean, variance, self.epsilon, self._layout or "NHWC", training
        )
        return y, *(statistics if training else (identity(mean), identity(variance)))

    def _composed(self, x: Tensor, training: bool) -> tuple[Any, ...]:
        wide, rank = cast(x, self.dtype), len(self._spread_shape)
        statistics: Any = self.moving_mean, self.moving_variance
        if training:
            others = [axis for axis in range(rank) if axis not in self._axes]
            statistics = normalization.moments(wide, others, keepdims=len(self._axes) > 1)
        mean, variance, beta, gamma = (
            x if x is None or self._axes == [rank - 1] else reshape(x, self._spread_shape)
            for x in (*statistics, self.beta, self.gamma)
        )
        y = normalization.batch_normalization(wide, mean, variance, beta, gamma, self.epsilon)
        return cast(y, x.dtype), *statistics


dense, batch_normalization = function_of(Dense), function_of(BatchNormalization)


def flatten(inputs: Any, name: str | None = None, data_format: str = "channels_last") -> Tensor:
    return Flatten(data_format, name=name)(inputs)


def dropout(
    inputs: Any,
    rate: Any = 0.5,
    noise_shape: Any = None,
    seed: int | None = None,
    training: Any = False,
    name: str | None = None,
) -> Tensor:
    return Dropout(rate, noise_shape, seed, name=name)(inputs, training=training)
