"""Convolutions in one, two and three dimensions, and their transposes."""

from __future__ import annotations

from typing import Any

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Operand, Tensor
from nbtfdbg.ops.builder.build import apply, convert, name_scope
from nbtfdbg.tf._api.nn.layout import sizes_of
from nbtfdbg.tf._api.nn.windows import Geometry, spatial_rank
from nbtfdbg.tf._api.renamed import renamed


def _factors(images: Any, filters: Any) -> tuple[Tensor, Tensor]:
    """Both as tensors of one dtype, so that either may be given as an array."""
    dtype = filters.dtype if isinstance(filters, Operand) else None  # type: ignore[attr-defined]
    images = convert(images, name="input", preferred_dtype=dtype)
    return images, convert(filters, name="filter", preferred_dtype=images.dtype)


def _convolve(
    geometry: Geometry,
    images: Any,
    filters: Any,
    padding: Any,
    name: str | None,
    use_cudnn_on_gpu: bool | None = None,
    **sizes: Any,
) -> Tensor:
    attrs = geometry.attrs(padding, **sizes) | {"use_cudnn_on_gpu": use_cudnn_on_gpu}
    if geometry.rank == 1:
        with name_scope(name, "conv1d", [images, filters]) as name:
            images, filters = _factors(images, filters)
    op_type = "Conv3D" if geometry.rank == 3 else "Conv2D"
    return geometry.apply(op_type, name, attrs, (images, geometry.first_axis), (filters, 0))


def conv1d(
    value: Any = None,
    filters: Any = None,
    stride: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool | None = None,
    data_format: str | None = None,
    name: str | None = None,
    input: Any = None,
    dilations: Any = None,
) -> Tensor:
    arguments = renamed("input", input, "value", value), filters, padding, name, use_cudnn_on_gpu
    return _convolve(Geometry(1, data_format), *arguments, strides=stride, dilations=dilations)


def conv2d(
    input: Any,
    filter: Any = None,
    strides: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
    filters: Any = None,
) -> Tensor:
    filters = renamed("filters", filters, "filter", filter)
    arguments = input, filters, padding, name, use_cudnn_on_gpu
    return _convolve(Geometry(2, data_format), *arguments, strides=strides, dilations=dilations)


def conv3d(
    input: Any,
    filter: Any = None,
    strides: Any = None,
    padding: Any = None,
    data_format: str = "NDHWC",
    dilations: Any = (1, 1, 1, 1, 1),
    name: str | None = None,
    filters: Any = None,
) -> Tensor:
    arguments = input, renamed("filters", filters, "filter", filter), padding, name
    return _convolve(Geometry(3, data_format), *arguments, strides=strides, dilations=dilations)


def convolution(
    input: Any,
    filter: Any = None,
    padding: Any = "VALID",
    strides: Any = None,
    dilation_rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    filters: Any = None,
    dilations: Any = None,
) -> Tensor:
    """`conv1d`, `conv2d` or `conv3d`, by the rank of the filter."""
    filters = renamed("filters", filters, "filter", filter)
    rates = renamed("dilations", dilations, "dilation_rate", dilation_rate)
    with name_scope(name, "convolution", [input, filters]) as scope:
        input, filters = _factors(input, filters)
        geometry = Geometry(spatial_rank(filters, "convolution"), data_format)

        def slide(images: Tensor, padding: Any) -> Tensor:
            return _convolve(geometry, images, filters, padding, scope, strides=strides)

        size = sizes_of(filters, "convolution")
        return geometry.dilated(input, size, rates, strides, padding, slide)


def atrous_conv2d(
    value: Any, filters: Any, rate: int, padding: str, name: str | None = None
) -> Tensor:
    return convolution(value, filters, padding, dilation_rate=rate, name=name)


def _transpose(
    geometry: Geometry, images: Any, filters: Any, shape: Any, padding: Any, name: str, **sizes: Any
) -> Tensor:
    attrs = geometry.attrs(padding, **sizes)
    if geometry.rank == 1:
        with name_scope(name, None, [images, filters, shape]) as name:
            images, filters = _factors(images, filters)
            shape = convert(shape, dtypes.int32, "output_shape")
            shape.set_shape([3])
            shape = geometry.with_height([shape[axis] for axis in range(3)], 1)
    op_type = "Conv3DBackpropInputV2" if geometry.rank == 3 else "Conv2DBackpropInput"
    inputs = (shape, None), (filters, 0), (images, geometry.first_axis)
    return geometry.apply(op_type, name, attrs, *inputs)


def conv1d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    arguments = input, filters, output_shape, padding, name or "conv1d_transpose"
    return _transpose(Geometry(1, data_format), *arguments, strides=strides, dilations=dilations)


def conv2d_transpose(
    value: Any = None,
    filter: Any = None,
    output_shape: Any = None,
    strides: Any = None,
    padding: Any = "SAME",
    data_format: str = "NHWC",
    name: str | None = None,
    input: Any = None,
    filters: Any = None,
    dilations: Any = None,
) -> Tensor:
    factors = renamed("input", input, "value", value), renamed("filters", filters, "filter", filter)
    arguments = *factors, output_shape, padding, name or "conv2d_transpose"
    return _transpose(Geometry(2, data_format), *arguments, strides=strides, dilations=dilations)


def conv3d_transpose(
    value: Any = None,
    filter: Any = None,
    output_shape: Any = None,
    strides: Any = None,
    padding: Any = "SAME",
    data_format: str = "NDHWC",
    name: str | None = None,
    input: Any = None,
    filters: Any = None,
    dilations: Any = None,
) -> Tensor:
    factors = renamed("input", input, "value", value), renamed("filters", filters, "filter", filter)
    arguments = *factors, output_shape, padding, name or "conv3d_transpose"
    return _transpose(Geometry(3, data_format), *arguments, strides=strides, dilations=dilations)


def atrous_conv2d_transpose(
    value: Any, filters: Any, output_shape: Any, rate: int, padding: str, name: str | None = None
) -> Tensor:
    name = name or "atrous_conv2d_transpose"
    return conv2d_transpose(value, filters, output_shape, 1, padding, name=name, dilations=rate)


def depthwise_conv2d_native(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Tensor:
    attrs = Geometry(2, data_format).attrs(padding, strides=strides, dilations=dilations)
    return apply("DepthwiseConv2dNative", input, filter, name=name, **attrs)


def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    rates = renamed("dilations", dilations, "rate", rate)
    with name_scope(name, "depthwise", [input, filter]) as scope:
        input, filter = _factors(input, filter)
        filter.set_shape([None] * 4)

        def slide(images: Tensor, pad: Any) -> Tensor:
            return depthwise_conv2d_native(images, filter, strides, pad, data_format, name=scope)

        size = sizes_of(filter, "depthwise_conv2d")
        return Geometry(2, data_format).dilated(input, size, rates, strides, padding, slide)


def separable_conv2d(
    input: Any,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    with name_scope(name, "separable_conv2d", [input, depthwise_filter, pointwise_filter]) as scope:
        spread = depthwise_conv2d(
            input, depthwise_filter, strides, padding, rate, None, data_format, dilations
        )
        layout = data_format or "NHWC"
        return conv2d(spread, pointwise_filter, 1, "VALID", data_format=layout, name=scope)
