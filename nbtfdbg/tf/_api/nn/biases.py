"""Adding a bias to each channel."""

from __future__ import annotations

from typing import Any

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, name_scope
from nbtfdbg.tf._api.math.products import matmul
from nbtfdbg.tf._api.nn.windows import has_channels_first


def bias_add(
    value: Any, bias: Any, data_format: str | None = None, name: str | None = None
) -> Tensor:
    layout = "NCHW" if has_channels_first(data_format) else "NHWC"
    return apply("BiasAdd", value, bias, data_format=layout, name=name)


def xw_plus_b(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "xw_plus_b", [x, weights, biases]) as scope:
        return bias_add(matmul(x, weights), biases, name=scope)


def relu_layer(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "relu_layer", [x, weights, biases]) as scope:
        return apply("Relu", bias_add(matmul(x, weights), biases), name=scope)
