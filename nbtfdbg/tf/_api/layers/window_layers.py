"""The convolution and pooling layers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.ops.nn.sliding import DATA_FORMATS
from nbtfdbg.tf._api.arrays.arrays import expand_dims, pad, reshape, squeeze
from nbtfdbg.tf._api.layers.basic_layers import has_leading_channels
from nbtfdbg.tf._api.layers.layer import Layer, activated, known_size
from nbtfdbg.tf._api.nn import convolution
from nbtfdbg.tf._api.nn.biases import bias_add
from nbtfdbg.tf._api.nn.layout import sizes_of
from nbtfdbg.tf._api.nn.pooling import pool
from nbtfdbg.tf._api.nn.windows import Geometry


class _WindowLayer(Layer):
    """Slides a window over `rank` axes of pixels."""

    rank: ClassVar[int]
    padding: str
    data_format: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._layout = DATA_FORMATS[self.rank][has_leading_channels(self.data_format)]
        self._geometry = Geometry(self.rank, self._layout)
        self._padding = str(self.padding).upper()
        is_causal = self._padding == "CAUSAL" and isinstance(self, Conv1D)
        if self._padding not in ("VALID", "SAME") and not is_causal:
            raise ValueError(f"padding must be 'valid' or 'same', not {self.padding!r}.")

    def _per_axis(self, setting: str) -> list[int]:
        sizes = [int(size) for size in np.ravel(getattr(self, setting))]
        if len(sizes) not in (1, self.rank) or min(sizes) < 1:
            raise ValueError(
                f"{setting} must be a positive number, or {self.rank} of them, not {sizes}."
            )
        return sizes * (self.rank // len(sizes))

    def build(self, input_shape: TensorShape) -> None:
        if input_shape.rank != self.rank + 2:
            raise ValueError(
                f"{type(self).__name__} takes a batch of rank {self.rank + 2}, but its input has "
                f"shape {input_shape}. Use tf.reshape, or tf.expand_dims to add the channels."
            )


class _Filtering(_WindowLayer):
    """Convolves, adds a bias for each filter, and applies the activation."""

    filters: int
    use_bias: bool
    activation: Any

    def build(self, input_shape: TensorShape) -> None:
        super().build(input_shape)
        channels = known_size(input_shape, 1 if self._geometry.channels_first else -1, self)
        self._add_kernels(self._per_axis("kernel_size"), channels, int(self.filters))
        self.bias = self._add_named("bias", [int(self.filters)]) if self.use_bias else None

    def _add_kernels(self, window: list[int], channels: int, filters: int) -> None:
        raise NotImplementedError

    def _convolve(self, images: Tensor, strides: list[int]) -> Tensor:
        raise NotImplementedError

    def call(self, inputs: Tensor) -> Tensor:
        sums = self._convolve(inputs, self._per_axis("strides"))
        if self.bias is not None and self._geometry.channels_first:
            sums += reshape(self.bias, [-1, *[1] * self.rank])
        elif self.bias is not None:
            sums = bias_add(sums, self.bias)
        return activated(self.activation, sums)


@dataclass(eq=False, repr=False)
class _Conv(_Filtering):
    filters: int
    kernel_size: Any
    strides: Any = 1
    padding: str = "valid"
    data_format: str | None = "channels_last"
    dilation_rate: Any = 1
    activation: Any = None
    use_bias: bool = True
    kernel_initializer: Any = None
    bias_initializer: Any = "zeros"
    kernel_regularizer: Any = None
    bias_regularizer: Any = None
    kernel_constraint: Any = None
    bias_constraint: Any = None

    def _add_kernels(self, window: list[int], channels: int, filters: int) -> None:
        self.kernel = self._add_named("kernel", [*window, channels, filters])

    def _convolve(self, images: Tensor, strides: list[int]) -> Tensor:
        padding, rates = self._padding, self._per_axis("dilation_rate")
        if padding == "CAUSAL":
            borders = np.zeros((3, 2), np.int32)
            borders[self._geometry.first_axis, 0] = rates[0] * (self.kernel.shape.as_list()[0] - 1)
            images, padding = pad(images, borders), "VALID"
        name = type(self).__name__
        return convolution.convolution(
            images, self.kernel, padding, strides, rates, name, self._layout
        )


@dataclass(eq=False, repr=False)
class _ConvTranspose(_Filtering):
    filters: int
    kernel_size: Any
    strides: Any = 1
    padding: str = "valid"
    data_format: str | None = "channels_last"
    activation: Any = None
    use_bias: bool = True
    kernel_initializer: Any = None
    bias_initializer: Any = "zeros"
    kernel_regularizer: Any = None
    bias_regularizer: Any = None
    kernel_constraint: Any = None
    bias_constraint: Any = None

    def _add_kernels(self, window: list[int], channels: int, filters: int) -> None:
        self.kernel = self._add_named("kernel", [*window, filters, channels])

    def _convolve(self, images: Tensor, strides: list[int]) -> Tensor:
        shape, axes = sizes_of(images, type(self).__name__), self._geometry.pixel_axes
        shape[axes] = [
            length * stride + (max(size - stride, 0) if self._padding == "VALID" else 0)
            for length, stride, size in zip(shape[axes], strides, self._per_axis("kernel_size"))
        ]
        shape[1 if self._geometry.channels_first else -1] = int(self.filters)
        spread = convolution.conv2d_transpose if self.rank == 2 else convolution.conv3d_transpose
        result = spread(images, self.kernel, shape, strides, self._padding, self._layout)
        result.set_shape([size if isinstance(size, int) else None for size in shape])
        return result


@dataclass(eq=False, repr=False)
class _SeparableConv(_Filtering):
    filters: int
    kernel_size: Any
    strides: Any = 1
    padding: str = "valid"
    data_format: str | None = "channels_last"
    dilation_rate: Any = 1
    depth_multiplier: int = 1
    activation: Any = None
    use_bias: bool = True
    depthwise_initializer: Any = None
    pointwise_initializer: Any = None
    bias_initializer: Any = "zeros"
    depthwise_regularizer: Any = None
    pointwise_regularizer: Any = None
    bias_regularizer: Any = None
    depthwise_constraint: Any = None
    pointwise_constraint: Any = None
    bias_constraint: Any = None

    def _add_kernels(self, window: list[int], channels: int, filters: int) -> None:
        spread = [*window, channels, self.depth_multiplier]
        mixing = [*[1] * self.rank, channels * self.depth_multiplier, filters]
        self.depthwise_kernel = self._add_named("depthwise_kernel", spread, "depthwise")
        self.pointwise_kernel = self._add_named("pointwise_kernel", mixing, "pointwise")

    def _convolve(self, images: Tensor, strides: list[int]) -> Tensor:
        kernels = [self.depthwise_kernel, self.pointwise_kernel]
        rates, height = self._per_axis("dilation_rate"), self._geometry.first_axis
        if self.rank == 1:  # one row of pixels, since the op is for images
            images, kernels = expand_dims(images, height), [expand_dims(k, 0) for k in kernels]
            strides, rates = strides * 2, [1, *rates]
        layout = DATA_FORMATS[2][self._geometry.channels_first]
        result = convolution.separable_conv2d(
            images, kernels[0], kernels[1], strides, self._padding, rates, data_format=layout
        )
        return squeeze(result, [height]) if self.rank == 1 else result


@dataclass(eq=False, repr=False)
class _Pooling(_WindowLayer):
    kind: ClassVar[str]

    pool_size: Any
    strides: Any
    padding: str = "valid"
    data_format: str | None = "channels_last"

    def call(self, inputs: Tensor) -> Tensor:
        window, strides = self._per_axis("pool_size"), self._per_axis("strides")
        name = f"{self.kind.title()}Pool"
        return pool(inputs, window, self.kind, self._padding, None, strides, name, self._layout)


class Conv1D(_Conv):
    rank = 1


class Conv2D(_Conv):
    rank = 2


class Conv3D(_Conv):
    rank = 3


class Conv2DTranspose(_ConvTranspose):
    rank = 2


class Conv3DTranspose(_ConvTranspose):
    rank = 3


class SeparableConv1D(_SeparableConv):
    rank = 1


class SeparableConv2D(_SeparableConv):
    rank = 2


class MaxPooling1D(_Pooling):
    kind, rank = "MAX", 1


class MaxPooling2D(_Pooling):
    kind, rank = "MAX", 2


class MaxPooling3D(_Pooling):
    kind, rank = "MAX", 3


class AveragePooling1D(_Pooling):
    kind, rank = "AVG", 1


class AveragePooling2D(_Pooling):
    kind, rank = "AVG", 2


class AveragePooling3D(_Pooling):
    kind, rank = "AVG", 3
