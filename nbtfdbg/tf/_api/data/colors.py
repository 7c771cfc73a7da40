"""The values of images: their range, brightness, contrast and colour, and measures of quality."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, cast, convert, name_scope
from nbtfdbg.tf._api.data.images import CHANNELS, HEIGHT, WIDTH, as_images
from nbtfdbg.tf._api.math.elementwise import saturate_cast
from nbtfdbg.tf._api.math.random_ops import random_uniform
from nbtfdbg.tf._api.math.reductions import reduce_mean, reduce_sum
from nbtfdbg.tf._api.nn.layout import known_rank

_WHOLE_IMAGE = [HEIGHT, WIDTH, CHANNELS]
_LUMA = [0.2989, 0.5870, 0.1140]


def convert_image_dtype(
    image: Any, dtype: Any, saturate: bool = False, name: str | None = None
) -> Tensor:
    """A cast that rescales: floats range from 0 to 1, and integers from 0 to their maximum."""
    with name_scope(name, "convert_image", [image]) as scope:
        image = convert(image, name="image")
        old, new = image.dtype.base_dtype, dtypes.as_dtype(dtype)
        if not all(t.is_floating or t.is_integer for t in (old, new)):
            raise TypeError(f"Images hold floats or integers, not {old.name} and {new.name}.")
        narrowed: Callable[..., Tensor] = saturate_cast if saturate else cast
        if old is new:
            return apply("Identity", image, name=scope)
        if old.is_floating:
            return narrowed(image * (new.max + 0.5), new) if new.is_integer else cast(image, new)
        if new.is_floating:
            return apply("Mul", cast(image, new), 1 / old.max, name=scope)
        levels, new_levels = int(old.max) + 1, int(new.max) + 1
        if levels > new_levels:
            return narrowed(image // (levels // new_levels), new)
        return apply("Mul", narrowed(image, new), new_levels // levels, name=scope)


def _as_floats(image: Any, name: str, change: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies `change` to the image as floats, and gives the result in the image's own dtype."""
    with name_scope(None, name, [image]):
        image = convert(image, name="image")
        is_kept = image.dtype.base_dtype in (dtypes.float16, dtypes.float32)
        changed = change(image if is_kept else convert_image_dtype(image, dtypes.float32))
        return convert_image_dtype(changed, image.dtype.base_dtype, saturate=True)


def adjust_brightness(image: Any, delta: Any) -> Tensor:
    return _as_floats(image, "adjust_brightness", lambda x: x + cast(convert(delta), x.dtype))


def adjust_contrast(images: Any, contrast_factor: Any) -> Tensor:
    """Scales each pixel's distance from the mean of its channel."""

    def change(x: Tensor) -> Tensor:
        mean = reduce_mean(x, [HEIGHT, WIDTH], keepdims=True)
        return (x - mean) * cast(convert(contrast_factor), x.dtype) + mean

    return _as_floats(images, "adjust_contrast", change)


def random_brightness(image: Any, max_delta: float, seed: int | None = None) -> Tensor:
    if max_delta < 0:
        raise ValueError(f"max_delta cannot be negative, but is {max_delta}.")
    return adjust_brightness(image, random_uniform([], -max_delta, max_delta, seed=seed))


def random_contrast(image: Any, lower: float, upper: float, seed: int | None = None) -> Tensor:
    if not 0 <= lower < upper:
        raise ValueError(f"0 <= lower < upper must hold, but they are {lower} and {upper}.")
    return adjust_contrast(image, random_uniform([], lower, upper, seed=seed))


def per_image_standardization(image: Any) -> Tensor:
    """Each image with mean 0 and variance 1. One of a single colour becomes all 0."""
    with name_scope(None, "per_image_standardization", [image]) as scope:
        image = cast(convert(image, name="image"), dtypes.float32)
        pixels = apply("Prod", apply("Shape", image)[HEIGHT:], 0)
        centred = image - reduce_mean(image, _WHOLE_IMAGE, keepdims=True)
        spread = apply("Sqrt", reduce_mean(apply("Square", centred), _WHOLE_IMAGE, keepdims=True))
        floor = apply("Rsqrt", cast(pixels, dtypes.float32))
        return apply("RealDiv", centred, apply("Maximum", spread, floor), name=scope)


def _with_channels(images: Any, count: int) -> Tensor:
    images = convert(images, name="images")
    if not images.shape[CHANNELS:].is_compatible_with([count]):
        raise ValueError(f"{images.name} has shape {images.shape}, not {count} channels.")
    return images


def rgb_to_grayscale(images: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "rgb_to_grayscale", [images]) as scope:
        images = _with_channels(images, 3)
        gray = reduce_sum(convert_image_dtype(images, dtypes.float32) * _LUMA, -1, keepdims=True)
        return convert_image_dtype(gray, images.dtype.base_dtype, name=scope)


def grayscale_to_rgb(images: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "grayscale_to_rgb", [images]) as scope:
        images = _with_channels(images, 1)
        repeats = [1] * (known_rank(images, "grayscale_to_rgb") - 1) + [3]
        return apply("Tile", images, repeats, name=scope)


def total_variation(images: Any, name: str | None = None) -> Tensor:
    """For each image, the sum of the absolute differences between neighbouring pixels."""
    with name_scope(name, "total_variation", [images]):
        x = as_images(images)
        down, across = x[..., 1:, :, :] - x[..., :-1, :, :], x[..., 1:, :] - x[..., :-1, :]
        return reduce_sum(abs(down), _WHOLE_IMAGE) + reduce_sum(abs(across), _WHOLE_IMAGE)


def psnr(a: Any, b: Any, max_val: Any, name: str | None = None) -> Tensor:
    """For each pair of images, the peak signal-to-noise ratio in decibels."""
    with name_scope(name, "PSNR", [a, b]) as scope:
        a = convert(a, name="a")
        peak = cast(convert(max_val), a.dtype)
        a, b, peak = (convert_image_dtype(x, dtypes.float32) for x in (a, b, peak))
        error = reduce_mean(apply("SquaredDifference", a, b), _WHOLE_IMAGE)
        ratio = 2 * apply("Log", peak) - apply("Log", error)
        return apply("Mul", ratio, 10 / math.log(10), name=scope)
