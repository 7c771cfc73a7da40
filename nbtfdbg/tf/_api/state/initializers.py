"""Initializers: objects that make a variable's first value once its shape is known."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.dtypes import DType
from nbtfdbg.graph.operation import Operand, Tensor
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.graph.values import as_constant
from nbtfdbg.ops.builder.build import apply, cast, constant
from nbtfdbg.tf._api import framework
from nbtfdbg.tf._api.math.random_ops import random_normal, random_uniform, truncated_normal

__all__ = [
    "constant_initializer",
    "glorot_normal_initializer",
    "glorot_uniform_initializer",
    "ones_initializer",
    "orthogonal_initializer",
    "random_normal_initializer",
    "random_uniform_initializer",
    "truncated_normal_initializer",
    "uniform_unit_scaling_initializer",
    "variance_scaling_initializer",
    "zeros_initializer",
]

# The standard deviation that a unit normal keeps when it is cut off at two.
TRUNCATED_STDDEV = math.sqrt(1 - 4 * math.exp(-2) / math.sqrt(2 * math.pi) / math.erf(2**0.5))


class Initializer:
    """A dataclass of settings, with `_make` to build a value from them."""

    dtype: Any

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> Tensor:
        shape = shape if isinstance(shape, Operand) else TensorShape(shape).as_list()
        return self._make(shape, dtypes.as_dtype(self.dtype if dtype is None else dtype).base_dtype)

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return vars(self) | {"dtype": dtypes.as_dtype(self.dtype).name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Initializer:
        return cls(**config)


def _filled(shape: Any, value: Any, dtype: DType, name: str) -> Tensor:
    if isinstance(shape, list):
        shape = np.array(shape, np.int32)
    return apply("Fill", shape, np.array(value, dtype.numpy), name=name)


@dataclass
class Zeros(Initializer):
    dtype: Any = dtypes.float32

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return _filled(shape, b"" if dtype is dtypes.string else 0, dtype, "zeros")


@dataclass
class Ones(Initializer):
    dtype: Any = dtypes.float32

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return _filled(shape, 1, dtype, "ones")


@dataclass
class Constant(Initializer):
    value: Any = 0
    dtype: Any = dtypes.float32
    verify_shape: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.value, Operand):
            raise TypeError(
                "constant_initializer takes numbers or arrays. Pass a tensor as the initializer "
                "itself, without a shape."
            )

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        value = as_constant(self.value, dtype)
        return framework.constant(value, dtype, shape, verify_shape=self.verify_shape)


@dataclass
class RandomUniform(Initializer):
    minval: Any = 0.0
    maxval: Any = None
    seed: int | None = None
    dtype: Any = dtypes.float32

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return random_uniform(shape, self.minval, self.maxval, dtype, self.seed)


@dataclass
class RandomNormal(Initializer):
    mean: Any = 0.0
    stddev: Any = 1.0
    seed: int | None = None
    dtype: Any = dtypes.float32

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return random_normal(shape, self.mean, self.stddev, dtype, self.seed)


class TruncatedNormal(RandomNormal):
    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return truncated_normal(shape, self.mean, self.stddev, dtype, self.seed)


@dataclass
class UniformUnitScaling(Initializer):
    factor: float = 1.0
    seed: int | None = None
    dtype: Any = dtypes.float32

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        limit = self.factor * math.sqrt(3 / max(1, math.prod(shape[:-1])))
        return random_uniform(shape, -limit, limit, dtype, self.seed)


@dataclass
class VarianceScaling(Initializer):
    """Values of variance `scale / n`, where `mode` says whether n counts inputs or outputs."""

    scale: float = 1.0
    mode: str = "fan_in"
    distribution: str = "truncated_normal"
    seed: int | None = None
    dtype: Any = dtypes.float32

    def __post_init__(self) -> None:
        if self.scale <= 0:
            raise ValueError(f"scale must be positive, but is {self.scale}.")
        self.distribution = self.distribution.lower()
        choices = {
            "mode": ("fan_in", "fan_out", "fan_avg"),
            "distribution": ("truncated_normal", "untruncated_normal", "normal", "uniform"),
        }
        for field, allowed in choices.items():
            if getattr(self, field) not in allowed:
                raise ValueError(f"{field} must be one of {allowed}, not {getattr(self, field)!r}.")

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        # A filter's leading axes multiply both fans. A vector's length serves as both.
        *window, inputs, outputs = shape if len(shape) > 1 else [math.prod(shape)] * 2
        fans = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}
        variance = self.scale / max(1, math.prod(window) * fans[self.mode])
        if self.distribution == "uniform":
            limit = math.sqrt(3 * variance)
            return random_uniform(shape, -limit, limit, dtype, self.seed)
        if self.distribution == "untruncated_normal":
            return random_normal(shape, 0.0, math.sqrt(variance), dtype, self.seed)
        stddev = math.sqrt(variance) / TRUNCATED_STDDEV
        return truncated_normal(shape, 0.0, stddev, dtype, self.seed)


@dataclass
class GlorotUniform(Initializer):
    seed: int | None = None
    dtype: Any = dtypes.float32

    _distribution = "uniform"

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return VarianceScaling(1.0, "fan_avg", self._distribution, self.seed)(shape, dtype)


class GlorotNormal(GlorotUniform):
    _distribution = "truncated_normal"


@dataclass
class Orthogonal(Initializer):
    gain: float = 1.0
    seed: int | None = None
    dtype: Any = dtypes.float32

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        if len(shape) < 2:
            raise ValueError(f"An orthogonal value needs at least two axes, not the shape {shape}.")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        wide = dtypes.float64 if dtype is dtypes.float64 else dtypes.float32
        tall = random_normal([max(rows, columns), min(rows, columns)], dtype=wide, seed=self.seed)
        q, r = apply("Qr", tall)
        # Without this, the factorisation's choice of signs would favour some matrices.
        q = q * apply("Sign", apply("MatrixDiagPart", r))
        if rows < columns:
            q = apply("Transpose", q, [1, 0])
        return cast(self.gain * apply("Reshape", q, shape), dtype)


@dataclass
class Identity(Initializer):
    gain: float = 1.0
    dtype: Any = dtypes.float32

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        if len(shape) != 2:
            raise ValueError(f"An identity value must be a matrix, not of the shape {shape}.")
        return constant(self.gain * np.eye(*shape), dtype, "eye")


def he_normal(seed: int | None = None) -> VarianceScaling:
    return VarianceScaling(2.0, seed=seed)


def he_uniform(seed: int | None = None) -> VarianceScaling:
    return VarianceScaling(2.0, distribution="uniform", seed=seed)


def lecun_normal(seed: int | None = None) -> VarianceScaling:
    return VarianceScaling(seed=seed)


def lecun_uniform(seed: int | None = None) -> VarianceScaling:
    return VarianceScaling(distribution="uniform", seed=seed)


zeros_initializer = Zeros
ones_initializer = Ones
constant_initializer = Constant
random_uniform_initializer = RandomUniform
random_normal_initializer = RandomNormal
truncated_normal_initializer = TruncatedNormal
uniform_unit_scaling_initializer = UniformUnitScaling
variance_scaling_initializer = VarianceScaling
glorot_uniform_initializer = GlorotUniform
glorot_normal_initializer = GlorotNormal
orthogonal_initializer = Orthogonal
