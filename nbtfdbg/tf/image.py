"""`tf.image`."""

from nbtfdbg.tf._api.data.colors import (
    adjust_brightness,
    adjust_contrast,
    convert_image_dtype,
    grayscale_to_rgb,
    per_image_standardization,
    psnr,
    random_brightness,
    random_contrast,
    rgb_to_grayscale,
    total_variation,
)
from nbtfdbg.tf._api.data.images import (
    ResizeMethod,
    central_crop,
    crop_and_resize,
    crop_to_bounding_box,
    flip_left_right,
    flip_up_down,
    non_max_suppression,
    pad_to_bounding_box,
    random_flip_left_right,
    random_flip_up_down,
    resize,
    resize_area,
    resize_bicubic,
    resize_bilinear,
    resize_nearest_neighbor,
    resize_with_crop_or_pad,
    transpose,
)
from nbtfdbg.tf._api.math.random_ops import random_crop
from nbtfdbg.tf._api.namespaces import namespace

resize_images, transpose_image = resize, transpose
resize_image_with_crop_or_pad = resize_with_crop_or_pad

__all__ = [
    "ResizeMethod", "adjust_brightness", "adjust_contrast", "central_crop", "convert_image_dtype",
    "crop_and_resize", "crop_to_bounding_box", "flip_left_right", "flip_up_down",
    "grayscale_to_rgb", "non_max_suppression", "pad_to_bounding_box", "per_image_standardization",
    "psnr", "random_brightness", "random_contrast", "random_crop", "random_flip_left_right",
    "random_flip_up_down", "resize", "resize_area", "resize_bicubic", "resize_bilinear",
    "resize_image_with_crop_or_pad", "resize_images", "resize_nearest_neighbor",
    "resize_with_crop_or_pad", "rgb_to_grayscale", "total_variation", "transpose",
    "transpose_image",
]  # fmt: skip
__getattr__, __dir__ = namespace(__name__)
