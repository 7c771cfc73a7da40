"""Resizing, cropping, padding and flipping. An image is [height, width, channels], or a batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, cast, constant_value, convert, name_scope
from nbtfdbg.tf._api.arrays.arrays import ensure_shape
from nbtfdbg.tf._api.math.random_ops import random_uniform
from nbtfdbg.tf._api.nn.layout import sizes_of, transposed
from nbtfdbg.tf._api.renamed import renamed

HEIGHT, WIDTH, CHANNELS = -3, -2, -1


class ResizeMethod:
    """The values of `resize`'s `method`."""

    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = range(4)


def as_images(images: Any) -> Tensor:
    """One image or a batch. A tensor of unknown rank is taken to be one image."""
    images = convert(images, name="images")
    if images.rank is None:
        images = ensure_shape(images, [None] * 3)
    if images.rank not in (3, 4):
        raise ValueError(f"{images.name} has shape {images.shape}, but images have rank 3 or 4.")
    return images


def _resizing(op_type: str) -> Callable[..., Tensor]:
    def resizing(
        images: Any,
        size: Any,
        align_corners: bool = False,
        name: str | None = None,
        half_pixel_centers: bool = False,
    ) -> Tensor:
        """A batch of images, resized to the height and width in `size`."""
        attrs = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
        return apply(op_type, images, size, name=name, **attrs)

    return resizing


resize_bilinear = _resizing("ResizeBilinear")
resize_nearest_neighbor = _resizing("ResizeNearestNeighbor")
resize_bicubic = _resizing("ResizeBicubic")


def resize_area(
    images: Any, size: Any, align_corners: bool = False, name: str | None = None
) -> Tensor:
    return apply("ResizeArea", images, size, align_corners=align_corners, name=name)


_METHODS: dict[Any, Callable[..., Tensor]] = {
    ResizeMethod.BILINEAR: resize_bilinear,
    ResizeMethod.NEAREST_NEIGHBOR: resize_nearest_neighbor,
    ResizeMethod.BICUBIC: resize_bicubic,
    ResizeMethod.AREA: resize_area,
    "area": resize_area,
    "bicubic": resize_bicubic,
    "bilinear": resize_bilinear,
    "nearest": resize_nearest_neighbor,
}


def resize(
    images: Any,
    size: Any,
    method: Any = ResizeMethod.BILINEAR,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
    name: str | None = None,
) -> Tensor:
    """Images of a new height and width, or with `preserve_aspect_ratio` the largest that fit."""
    if method not in _METHODS:
        raise ValueError(f"method must be bilinear, nearest, bicubic or area, not {method!r}.")
    with name_scope(name, "resize", [images, size]):
        images, size = as_images(images), convert(size, dtypes.int32, "size")
        size.set_shape([2])
        old = sizes_of(images, "resize")[HEIGHT:CHANNELS]
        if preserve_aspect_ratio:
            sides = cast(convert(old), dtypes.float32)
            scale = apply("Min", cast(size, dtypes.float32) / sides, 0)
            size = cast(apply("Round", sides * scale), dtypes.int32)
        known = constant_value(size)
        if known is not None and known.tolist() == images.shape.as_list()[HEIGHT:CHANNELS]:
            return images
        if images.rank == 4:
            return _METHODS[method](images, size, align_corners)
        batch = _METHODS[method](apply("ExpandDims", images, 0), size, align_corners)
        return apply("Squeeze", batch, squeeze_dims=[0])


def crop_and_resize(
    image: Any,
    boxes: Any,
    box_ind: Any = None,
    crop_size: Any = None,
    method: str = "bilinear",
    extrapolation_value: float = 0,
    name: str | None = None,
    box_indices: Any = None,
) -> Tensor:
    """For each box, (top, left, bottom, right) from 0 to 1, that part of an image, resized."""
    inputs = image, boxes, renamed("box_indices", box_indices, "box_ind", box_ind), crop_size
    attrs = {"method": method, "extrapolation_value": extrapolation_value}
    return apply("CropAndResize", *inputs, name=name, **attrs)


def _require_room(what: str, *margins: Any) -> None:
    """Refuses margins that are known to be negative. The ops refuse the others when they run."""
    if any(isinstance(margin, int) and margin < 0 for margin in margins):
        raise ValueError(f"{what} at that offset: the margins would be {margins}.")


def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    with name_scope(None, "crop_to_bounding_box", [image]):
        image = as_images(image)
        *batch, height, width, _ = sizes_of(image, "crop_to_bounding_box")
        below, right = height - offset_height - target_height, width - offset_width - target_width
        _require_room(
            "The box does not fit in the image", offset_height, offset_width, below, right
        )
        begin = [0] * len(batch) + [offset_height, offset_width, 0]
        return apply("Slice", image, begin, [-1] * len(batch) + [target_height, target_width, -1])


def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    with name_scope(None, "pad_to_bounding_box", [image]):
        image = as_images(image)
        *batch, height, width, _ = sizes_of(image, "pad_to_bounding_box")
        below, right = target_height - offset_height - height, target_width - offset_width - width
        _require_room(
            "The image does not fit in the box", offset_height, offset_width, below, right
        )
        margins = [[offset_height, below], [offset_width, right]]
        padded = apply("Pad", image, [[0, 0]] * len(batch) + margins + [[0, 0]])
        known = (constant_value(side) for side in (target_height, target_width))
        padded.set_shape([*[None] * len(batch), *known, image.shape[CHANNELS]])
        return padded


def _excess(length: Any, target: Any) -> Any:
    difference = length - target
    return apply("Maximum", difference, 0) if isinstance(difference, Tensor) else max(difference, 0)


def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Tensor:
    """Crops each axis around its centre, or pads it evenly with zeros, to the given size."""
    with name_scope(None, "resize_image_with_crop_or_pad", [image]):
        image, targets = as_images(image), (target_height, target_width)
        sides = sizes_of(image, "resize_with_crop_or_pad")[HEIGHT:CHANNELS]
        cuts, gaps = list(map(_excess, sides, targets)), list(map(_excess, targets, sides))
        kept = [side - cut for side, cut in zip(sides, cuts)]
        cropped = crop_to_bounding_box(image, cuts[0] // 2, cuts[1] // 2, *kept)
        return pad_to_bounding_box(cropped, gaps[0] // 2, gaps[1] // 2, *targets)


def central_crop(image: Any, central_fraction: float) -> Tensor:
    if not 0 < central_fraction <= 1:
        raise ValueError(f"central_fraction must be in (0, 1], not {central_fraction}.")

    def margin(side: Any) -> Any:
        if not isinstance(side, Tensor):
            return int((side - side * central_fraction) / 2)
        side = cast(side, dtypes.float64)
        return cast((side - side * central_fraction) / 2, dtypes.int32)

    with name_scope(None, "central_crop", [image]):
        image = as_images(image)
        height, width = sizes_of(image, "central_crop")[HEIGHT:CHANNELS]
        top, left = margin(height), margin(width)
        return crop_to_bounding_box(image, top, left, height - 2 * top, width - 2 * left)


def _flipped(image: Any, axis: int, name: str) -> Tensor:
    with name_scope(None, name, [image]):
        return apply("ReverseV2", as_images(image), [axis])


def flip_left_right(image: Any) -> Tensor:
    return _flipped(image, WIDTH, "flip_left_right")


def flip_up_down(image: Any) -> Tensor:
    return _flipped(image, HEIGHT, "flip_up_down")


def _randomly_flipped(image: Any, axis: int, seed: int | None, name: str) -> Tensor:
    with name_scope(None, name, [image]) as scope:
        image = as_images(image)
        draws = random_uniform([*sizes_of(image, name)[:HEIGHT], 1, 1, 1], seed=seed)
        # TensorFlow flips a single image on a low draw, and an image of a batch on a high one.
        flips = draws < 0.5 if image.rank == 3 else draws > 0.5
        return apply("SelectV2", flips, apply("ReverseV2", image, [axis]), image, name=scope)


def random_flip_left_right(image: Any, seed: int | None = None) -> Tensor:
    return _randomly_flipped(image, WIDTH, seed, "random_flip_left_right")


def random_flip_up_down(image: Any, seed: int | None = None) -> Tensor:
    return _randomly_flipped(image, HEIGHT, seed, "random_flip_up_down")


def transpose(image: Any, name: str | None = None) -> Tensor:
    """Swaps height and width."""
    with name_scope(name, "transpose", [image]) as scope:
        image = as_images(image)
        return transposed(image, (1, 0, 2) if image.rank == 3 else (0, 2, 1, 3), scope)


def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = float("-inf"),
    name: str | None = None,
) -> Tensor:
    """The indices of the best boxes, of which no two overlap by more than `iou_threshold`."""
    inputs = boxes, scores, max_output_size, iou_threshold, score_threshold
    return apply("NonMaxSuppressionV3", *inputs, name=name or "non_max_suppression")
