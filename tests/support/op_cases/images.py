"""Resizing, cropping and the rest of `tf.image`."""

import numpy as np
from support.oracle import Case, awkward, normal

BATCH = (2, 5, 7, 3)


def floats(rng):
    return [[normal(rng, *BATCH)], [normal(rng, *BATCH[1:])]]


def any_pixels(rng):
    return [*floats(rng), [rng.integers(0, 256, BATCH).astype(np.uint8)]]


def batches(rng):
    kinds = normal(rng, *BATCH, dtype=np.float64), normal(rng, 0, 5, 7, 3), normal(rng, 1, 1, 1, 2)
    return [[normal(rng, *BATCH)], [awkward(rng, *BATCH, share=0.05)], *([x] for x in kinds)]


def resizes(function):
    def build(tf, x):
        modes = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
        sizes = [(9, 4), (1, 14)]
        return [getattr(tf.image, function)(x, size, **mode) for size in sizes for mode in modes]

    return build


def boxes(rng):
    image, corners = normal(rng, *BATCH), rng.uniform(-0.2, 1.2, (6, 4)).astype(np.float32)
    which = np.array([0, 1, 1, 0, 1, 0], np.int32)
    return [[image, corners, which], [image, corners[:0], which[:0]], [image, corners, which + 1]]


def crops(tf, *inputs):
    options = [([3, 4], "bilinear", 0.5), ([1, 2], "bilinear"), ([4, 3], "nearest")]
    return [tf.image.crop_and_resize(*inputs, *each) for each in options]


def geometry(tf, x):
    image = tf.image
    return [
        image.resize(x, [4, 9]),
        image.resize_images(x, [8, 8], image.ResizeMethod.NEAREST_NEIGHBOR, True),
        image.crop_to_bounding_box(x, 1, 2, 3, 4),
        image.pad_to_bounding_box(x, 1, 2, 8, 9),
        image.resize_image_with_crop_or_pad(x, 8, 4),
        image.central_crop(x, 0.5),
        image.flip_left_right(x),
        image.flip_up_down(x),
        image.transpose(x),
    ]


def colors(tf, x):
    image = tf.image
    return [
        image.adjust_brightness(x, 0.25),
        image.adjust_contrast(x, 1.5),
        image.per_image_standardization(x),
        image.grayscale_to_rgb(image.rgb_to_grayscale(x)),
        image.psnr(x, image.flip_up_down(x), 200),
        *(image.convert_image_dtype(x, t, True) for t in (tf.float64, tf.uint8, tf.int8, tf.int16)),
    ]


def measures(tf, x):
    return [tf.image.total_variation(x), tf.image.per_image_standardization(x)]


def fitted(tf, x):
    return tf.image.resize(x, [12, 12], preserve_aspect_ratio=True)


CASES = [
    Case("image_resize_bilinear", resizes("resize_bilinear"), batches, tolerance=2e-5),
    Case("image_resize_nearest", resizes("resize_nearest_neighbor"), batches),
    Case("image_resize_fitted", fitted, floats),
    Case("image_crop_and_resize", crops, boxes, tolerance=1e-4),
    Case("image_geometry", geometry, any_pixels),
    Case("image_geometry_static", geometry, floats, static_shapes=True),
    Case("image_colors", colors, any_pixels, gradients=False),
    Case("image_measures", measures, floats),
]
