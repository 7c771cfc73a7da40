"""The activation functions of `tf.nn`."""

from __future__ import annotations

import math
from typing import Any

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, cast, convert, name_scope
from nbtfdbg.tf._api.math.elementwise import sigmoid, tanh

__all__ = [
    "crelu", "elu", "gelu", "leaky_relu", "relu", "relu6", "selu", "sigmoid", "silu", "softplus",
    "softsign", "swish", "tanh",
]  # fmt: skip


def relu(features: Any, name: str | None = None) -> Tensor:
    """`max(features, 0)`."""
    return apply("Relu", features, name=name)


def relu6(features: Any, name: str | None = None) -> Tensor:
    """`min(max(features, 0), 6)`."""
    return apply("Relu6", features, name=name)


def leaky_relu(features: Any, alpha: Any = 0.2, name: str | None = None) -> Tensor:
    """`features` where it is positive, and `alpha * features` elsewhere."""
    with name_scope(name, "LeakyRelu", [features]) as scope:
        x = convert(features, name="features")
        x = cast(x, dtypes.float32) if x.dtype.is_integer else x
        return apply("LeakyRelu", x, alpha=alpha, name=scope)


def crelu(features: Any, name: str | None = None, axis: int = -1) -> Tensor:
    """The positive and the negative part of `features`, joined along `axis`."""
    with name_scope(name, "CRelu", [features]) as scope:
        x = convert(features, name="features")
        return relu(apply("ConcatV2", [x, -x], axis, name=scope))


def elu(features: Any, name: str | None = None) -> Tensor:
    """`features` where it is positive, and `exp(features) - 1` elsewhere."""
    return apply("Elu", features, name=name)


def selu(features: Any, name: str | None = None) -> Tensor:
    """An `elu` that is scaled to keep zero mean and unit variance."""
    return apply("Selu", features, name=name)


def softplus(features: Any, name: str | None = None) -> Tensor:
    """`log(1 + exp(features))`, without overflow."""
    return apply("Softplus", features, name=name)


def softsign(features: Any, name: str | None = None) -> Tensor:
    """`features / (abs(features) + 1)`."""
    return apply("Softsign", features, name=name)


def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Tensor:
    """`features` times its standard normal distribution function, or a tanh that is close to it."""
    with name_scope(name, "Gelu", [features]):
        x = convert(features, name="features")
        if approximate:
            return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
        return 0.5 * x * (1 + apply("Erf", x * math.sqrt(0.5)))


def swish(features: Any, beta: Any = 1.0) -> Tensor:
    """`features * sigmoid(beta * features)`."""
    with name_scope("swish", None, [features, beta]):
        x = convert(features, name="features")
        slope = cast(convert(beta, name="beta", preferred_dtype=x.dtype), x.dtype)
        return x * sigmoid(slope * x)


silu = swish
