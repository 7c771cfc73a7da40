"""The few distributions that policy-gradient and variational programs use."""

from __future__ import annotations

import math
from typing import Any

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, convert, shape_of
from nbtfdbg.ops.builder.operators import operands
from nbtfdbg.tf._api.arrays import arrays, creation
from nbtfdbg.tf._api.math.elementwise import cast, exp, log, log1p, multiply_no_nan, sigmoid, square
from nbtfdbg.tf._api.math.random_ops import multinomial, random_normal, random_uniform
from nbtfdbg.tf._api.math.reductions import argmax, reduce_sum
from nbtfdbg.tf._api.nn import cross_entropy

_LOG_ROOT_TAU = math.log(math.tau) / 2


class _Distribution:
    def log_prob(self, value: Any) -> Tensor:
        raise NotImplementedError

    def prob(self, value: Any) -> Tensor:
        return exp(self.log_prob(value))


def _shape_of_draws(sample_shape: Any, batch: Tensor) -> Tensor:
    outer = arrays.reshape(convert(sample_shape, dtypes.int32), [-1])
    return arrays.concat([outer, shape_of(batch)], 0)


def _require_one_of(logits: Any, probs: Any) -> None:
    if (logits is None) == (probs is None):
        raise ValueError("Pass either logits or probs, but not both.")


class Normal(_Distribution):
    def __init__(self, loc: Any, scale: Any, name: str = "Normal") -> None:
        with operands(loc, scale, name) as (self.loc, self.scale, _):
            self.dtype = self.loc.dtype.base_dtype

    def mean(self) -> Tensor:
        return self.loc * creation.ones_like(self.scale)

    def stddev(self) -> Tensor:
        return self.scale * creation.ones_like(self.loc)

    def sample(self, sample_shape: Any = (), seed: int | None = None) -> Tensor:
        shape = _shape_of_draws(sample_shape, self.mean())
        return random_normal(shape, dtype=self.dtype, seed=seed) * self.scale + self.loc

    def log_prob(self, value: Any) -> Tensor:
        return -0.5 * square((value - self.loc) / self.scale) - (_LOG_ROOT_TAU + log(self.scale))

    def entropy(self) -> Tensor:
        return 0.5 + _LOG_ROOT_TAU + log(self.stddev())

    def kl_divergence(self, other: Normal) -> Tensor:
        ratio = self.scale / other.scale
        return (square((self.loc - other.loc) / other.scale) + square(ratio) - 1) / 2 - log(ratio)


class Bernoulli(_Distribution):
    def __init__(self, logits: Any = None, probs: Any = None, dtype: Any = dtypes.int32) -> None:
        _require_one_of(logits, probs)
        self.dtype = dtypes.as_dtype(dtype)
        self.probs = sigmoid(logits) if probs is None else convert(probs)
        self.logits = convert(logits) if probs is None else log(self.probs) - log1p(-self.probs)

    def mean(self) -> Tensor:
        return self.probs

    def sample(self, sample_shape: Any = (), seed: int | None = None) -> Tensor:
        shape = _shape_of_draws(sample_shape, self.probs)
        draws = random_uniform(shape, dtype=self.probs.dtype, seed=seed)
        return cast(draws < self.probs, self.dtype)

    def log_prob(self, value: Any) -> Tensor:
        value = cast(value, self.logits.dtype)
        labels, logits = (
            value * creation.ones_like(self.logits),
            self.logits * creation.ones_like(value),
        )
        return -cross_entropy.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits)

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)

    def kl_divergence(self, other: Bernoulli) -> Tensor:
        return self.log_prob(self.probs) - other.log_prob(self.probs)


class Categorical(_Distribution):
    """The last axis runs over the classes."""

    def __init__(self, logits: Any = None, probs: Any = None, dtype: Any = dtypes.int32) -> None:
        _require_one_of(logits, probs)
        self.dtype = dtypes.as_dtype(dtype)
        self.probs = cross_entropy.softmax(logits) if probs is None else convert(probs)
        self.logits = convert(logits) if probs is None else log(self.probs)

    def mode(self) -> Tensor:
        return cast(argmax(self.logits, -1), self.dtype)

    def sample(self, sample_shape: Any = (), seed: int | None = None) -> Tensor:
        rows = arrays.reshape(self.logits, [-1, shape_of(self.logits)[-1]])
        count = apply("Prod", arrays.reshape(convert(sample_shape, dtypes.int32), [-1]), 0)
        draws = cast(arrays.transpose(multinomial(rows, count, seed)), self.dtype)
        return arrays.reshape(draws, _shape_of_draws(sample_shape, self.logits[..., 0]))

    def _expected_log(self, weights: Tensor) -> Tensor:
        """A class that has no weight adds nothing, even if it is impossible."""
        return reduce_sum(multiply_no_nan(cross_entropy.log_softmax(self.logits), weights), -1)

    def log_prob(self, value: Any) -> Tensor:
        classes, dtype = shape_of(self.logits)[-1], self.logits.dtype
        return self._expected_log(creation.one_hot(cast(value, dtypes.int64), classes, dtype=dtype))

    def entropy(self) -> Tensor:
        return -self._expected_log(self.probs)

    def kl_divergence(self, other: Categorical) -> Tensor:
        return self._expected_log(self.probs) - other._expected_log(self.probs)


def kl_divergence(distribution_a: Any, distribution_b: Any) -> Tensor:
    if type(distribution_a) is not type(distribution_b):
        raise NotImplementedError("kl_divergence needs two distributions of one kind.")
    return distribution_a.kl_divergence(distribution_b)
