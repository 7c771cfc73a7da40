"""Moments, normalisation and dropout."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder import build
from nbtfdbg.ops.builder.build import apply, convert, name_scope
from nbtfdbg.tf._api.math import random_ops, reductions
from nbtfdbg.tf._api.renamed import renamed


def _squeezed(axes: Any, *statistics: Tensor) -> list[Tensor]:
    known = build.constant_value(axes)
    if known is None:
        raise ValueError("moments needs axes that are known now, unless keepdims is true.")
    listed = [int(axis) for axis in np.ravel(known)]
    return [apply("Squeeze", x, squeeze_dims=listed) if listed else x for x in statistics]


def _widened(x: Tensor) -> Tensor:
    return build.cast(x, dtypes.float32) if x.dtype.base_dtype is dtypes.float16 else x


def moments(
    x: Any,
    axes: Any,
    shift: Any = None,
    name: str | None = None,
    keep_dims: bool | None = None,
    keepdims: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """The mean and variance. `shift` is not needed: the data is always shifted by its mean."""
    axes = list(axes) if isinstance(axes, range) else axes
    with name_scope(name, "moments", [x]):
        x = convert(x, name="x")
        wide = _widened(x)
        mean = reductions.reduce_mean(wide, axes, keepdims=True, name="mean")
        centred = apply("Sub", wide, apply("StopGradient", mean))
        spread = reductions.reduce_mean(apply("Square", centred), axes, keepdims=True)
        # What is left of the mean is its rounding error, which would inflate the variance.
        residue = apply("Square", reductions.reduce_mean(centred, axes, keepdims=True))
        variance = apply("Maximum", apply("Sub", spread, residue), 0, name="variance")
        if not renamed("keepdims", keepdims, "keep_dims", keep_dims):
            mean, variance = _squeezed(axes, mean, variance)
        return build.cast(mean, x.dtype), build.cast(variance, x.dtype)


def weighted_moments(
    x: Any,
    axes: Any,
    frequency_weights: Any,
    name: str | None = None,
    keep_dims: bool | None = None,
    keepdims: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """The mean and variance, which are 0 where all the weights are."""
    with name_scope(name, "weighted_moments", [x, frequency_weights]):
        x = convert(x, name="x")
        wide = _widened(x)
        weights = build.cast(convert(frequency_weights, name="frequency_weights"), wide.dtype)
        total = reductions.reduce_sum(weights + build.zeros_like(wide), axes, True)

        def average(values: Tensor) -> Tensor:
            return apply("DivNoNan", reductions.reduce_sum(weights * values, axes, True), total)

        mean = average(wide)
        variance = average(apply("SquaredDifference", wide, mean))
        if not renamed("keepdims", keepdims, "keep_dims", keep_dims):
            mean, variance = _squeezed(axes, mean, variance)
        return build.cast(mean, x.dtype), build.cast(variance, x.dtype)


def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    offset: Any,
    scale: Any,
    variance_epsilon: Any,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "batchnorm", [x, mean, variance, scale, offset]):
        x = convert(x, name="x")
        variance = convert(variance, name="variance", preferred_dtype=x.dtype)
        factor = apply("Rsqrt", variance + variance_epsilon)
        if scale is not None:
            factor *= scale
        scaled = x * build.cast(factor, x.dtype)
        shift = -(mean * factor) if offset is None else offset - mean * factor
        return scaled + build.cast(shift, x.dtype)


def batch_norm_with_global_normalization(
    t: Any = None,
    m: Any = None,
    v: Any = None,
    beta: Any = None,
    gamma: Any = None,
    variance_epsilon: Any = None,
    scale_after_normalization: bool | None = None,
    name: str | None = None,
    input: Any = None,
    mean: Any = None,
    variance: Any = None,
) -> Tensor:
    t, m, v = (old if new is None else new for old, new in [(t, input), (m, mean), (v, variance)])
    scale = gamma if scale_after_normalization else None
    return batch_normalization(t, m, v, beta, scale, variance_epsilon, name)


def fused_batch_norm(
    x: Any,
    scale: Any,
    offset: Any,
    mean: Any = None,
    variance: Any = None,
    epsilon: float = 0.001,
    data_format: str = "NHWC",
    is_training: bool = True,
    name: str | None = None,
    exponential_avg_factor: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """The normalised images, and the running mean and variance."""
    if (not is_training or exponential_avg_factor != 1) and (mean is None or variance is None):
        raise ValueError(
            "fused_batch_norm needs a mean and a variance unless is_training is true "
            "and exponential_avg_factor is 1."
        )
    y, running_mean, running_variance, *_ = apply(
        "FusedBatchNormV3",
        *(x, scale, offset, [] if mean is None else mean, [] if variance is None else variance),
        U=dtypes.float32,
        epsilon=max(epsilon, 1.001e-5),  # TensorFlow's floor, which comes from cuDNN
        exponential_avg_factor=exponential_avg_factor,
        data_format=data_format,
        is_training=is_training,
        name=name,
    )
    return y, running_mean, running_variance


def l2_loss(t: Any, name: str | None = None) -> Tensor:
    """Half the sum of the squares."""
    return apply("L2Loss", t, name=name)


def l2_normalize(
    x: Any, axis: Any = None, epsilon: float = 1e-12, name: str | None = None, dim: Any = None
) -> Tensor:
    with name_scope(name, "l2_normalize", [x]) as scope:
        x = convert(x, name="x")
        energy = reductions.reduce_sum(apply("Square", x), renamed("axis", axis, "dim", dim), True)
        return apply("Mul", x, apply("Rsqrt", apply("Maximum", energy, epsilon)), name=scope)


def local_response_normalization(
    input: Any,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: str | None = None,
) -> Tensor:
    attrs = {"depth_radius": depth_radius, "bias": bias, "alpha": alpha, "beta": beta}
    return apply("LRN", input, name=name, **attrs)


def zero_fraction(value: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "zero_fraction", [value]):
        is_zero = build.cast(apply("Equal", convert(value, name="value"), 0), dtypes.float32)
        return reductions.reduce_mean(is_zero, name="fraction")


def dropout(
    x: Any,
    keep_prob: Any = None,
    noise_shape: Any = None,
    seed: int | None = None,
    name: str | None = None,
    rate: Any = None,
) -> Tensor:
    """Zeroes a share `rate` of the elements, which is `1 - keep_prob`, and scales up the rest."""
    if (rate is None) == (keep_prob is None):
        raise ValueError("dropout needs either rate or keep_prob, but not both.")
    rate = 1.0 - keep_prob if rate is None else rate
    with name_scope(name, "dropout", [x]):
        x = convert(x, name="x")
        if not x.dtype.is_floating:
            raise ValueError(f"dropout needs floats, but {x.name} is {x.dtype.name}.")
        if isinstance(rate, numbers.Real):
            if not 0 <= float(rate) < 1:
                raise ValueError(f"The dropout rate, 1 - keep_prob, must be in [0, 1), not {rate}.")
            if rate == 0:
                return x
            scaled = apply("Mul", x, 1 / (1 - float(rate)))
        else:
            rate = convert(rate, x.dtype, "rate")
            rate.shape.assert_has_rank(0)
            scaled = apply("RealDiv", x, apply("Sub", 1, rate))
        noise = random_ops.random_uniform(
            _noise_shape(x, noise_shape), seed=seed, dtype=x.dtype.base_dtype
        )
        dropped = apply("SelectV2", noise >= rate, scaled, 0)
        dropped.set_shape(x.dims)
        return dropped


def _noise_shape(x: Tensor, stated: Any) -> Any:
    """A None among the stated sizes stands for the size of `x`."""
    if stated is None:
        return build.shape_of(x)
    if isinstance(stated, list | tuple):
        return [build.shape_of(x)[i] if size is None else size for i, size in enumerate(stated)]
    return stated
