"""Max and average pooling in one, two and three dimensions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, convert, name_scope
from nbtfdbg.ops.nn.sliding import DATA_FORMATS
from nbtfdbg.tf._api.nn.windows import Geometry, spatial_rank
from nbtfdbg.tf._api.renamed import renamed

_OP_TYPES = {"MAX": "MaxPool", "AVG": "AvgPool"}


def _pool(
    kind: str,
    geometry: Geometry,
    images: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    name: str | None,
) -> Tensor:
    if kind == "AVG" and isinstance(padding, list | tuple):
        raise ValueError("Average pooling takes 'SAME' or 'VALID' padding. Use tf.pad before it.")
    op_type = _OP_TYPES[kind] + ("3D" if geometry.rank == 3 else "")
    attrs = geometry.attrs(padding, ksize=ksize, strides=strides)
    return geometry.apply(op_type, name, attrs, (images, geometry.first_axis))


def _pooling(kind: str, rank: int, default_name: str) -> Callable[..., Tensor]:
    def pooling(
        input: Any = None,
        ksize: Any = None,
        strides: Any = None,
        padding: Any = None,
        data_format: str | None = DATA_FORMATS[rank][0],
        name: str | None = None,
        value: Any = None,
    ) -> Tensor:
        """The maximum or the mean of each window of size `ksize`, channel by channel."""
        images, geometry = renamed("input", input, "value", value), Geometry(rank, data_format)
        if ksize is None:
            raise ValueError("ksize, the size of the window, is needed.")
        return _pool(kind, geometry, images, ksize, strides, padding, name or default_name)

    return pooling


max_pool = _pooling("MAX", 2, "MaxPool")
max_pool1d = _pooling("MAX", 1, "MaxPool1d")
max_pool2d = _pooling("MAX", 2, "MaxPool2d")
max_pool3d = _pooling("MAX", 3, "MaxPool3D")
avg_pool = avg_pool2d = _pooling("AVG", 2, "AvgPool")
avg_pool1d = _pooling("AVG", 1, "AvgPool1D")
avg_pool3d = _pooling("AVG", 3, "AvgPool3D")


def max_pool_with_argmax(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
    Targmax: Any = None,
    name: str | None = None,
    output_dtype: Any = None,
    include_batch_in_index: bool = False,
) -> tuple[Tensor, Tensor]:
    """The maxima, and for each its index in the flattened image or batch."""
    attrs = Geometry(2, data_format).attrs(padding, ksize=ksize, strides=strides)
    if attrs.pop("data_format") != "NHWC" or "explicit_paddings" in attrs:
        raise ValueError("max_pool_with_argmax takes 'NHWC' images and 'SAME' or 'VALID' padding.")
    attrs["Targmax"] = renamed("output_dtype", output_dtype, "Targmax", Targmax)
    attrs["include_batch_in_index"] = include_batch_in_index
    maxima, indices = apply("MaxPoolWithArgmax", input, name=name, **attrs)
    return maxima, indices


def _of_any_rank(*by_rank: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def pooling(
        input: Any,
        ksize: Any,
        strides: Any,
        padding: Any,
        data_format: str | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Pools in one, two or three dimensions, by the rank of `input`."""
        input = convert(input)
        function = by_rank[spatial_rank(input, "Pooling") - 1]
        return function(input, ksize, strides, padding, data_format, name)

    return pooling


max_pool_v2 = _of_any_rank(max_pool1d, max_pool2d, max_pool3d)
avg_pool_v2 = _of_any_rank(avg_pool1d, avg_pool2d, avg_pool3d)


def pool(
    input: Any,
    window_shape: Any,
    pooling_type: str,
    padding: str,
    dilation_rate: Any = None,
    strides: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    """Pooling of either type, "MAX" or "AVG", with a window that may be dilated."""
    if pooling_type not in _OP_TYPES:
        raise ValueError(f"pooling_type must be 'MAX' or 'AVG', not {pooling_type!r}.")
    if len(window_shape) not in DATA_FORMATS:
        raise ValueError(f"window_shape must have 1, 2 or 3 sizes, not {window_shape}.")
    geometry = Geometry(len(window_shape), data_format)
    rates = renamed("dilations", dilations, "dilation_rate", dilation_rate)
    if padding != "VALID" and set(geometry.per_axis("dilations", rates)) != {1}:
        raise ValueError("Dilated pooling needs 'VALID' padding. Use tf.pad before it.")
    with name_scope(name, f"{pooling_type.lower()}_pool", [input]) as scope:

        def slide(images: Tensor, padding: Any) -> Tensor:
            return _pool(pooling_type, geometry, images, window_shape, strides, padding, scope)

        return geometry.dilated(convert(input), window_shape, rates, strides, padding, slide)
