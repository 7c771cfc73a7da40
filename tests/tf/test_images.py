"""Convolution, pooling and `tf.image`: names, errors, and what TensorFlow's CPU cannot check."""

import numpy as np
import pytest

from nbtfdbg import tf

ONES = [1, 1, 1, 1]


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda x: tf.nn.conv2d(x, zeros(2, 2, 3, 4), ONES, "SAME"), "Conv2D"),
        (lambda x: tf.nn.conv1d(x[0], zeros(2, 3, 4), 1, "SAME"), "conv1d/Squeeze"),
        (lambda x: tf.nn.convolution(x, zeros(2, 2, 3, 4), "SAME"), "convolution"),
        (lambda x: tf.nn.convolution(x[0], zeros(2, 3, 4), "SAME"), "convolution/Squeeze"),
        (lambda x: tf.nn.atrous_conv2d(x, zeros(2, 2, 3, 4), 2, "SAME"),
         "convolution/BatchToSpaceND"),
        (lambda x: tf.nn.conv1d_transpose(x[0], zeros(2, 4, 3), [6, 6, 4], 1),
         "conv1d_transpose/Squeeze"),
        (lambda x: tf.nn.depthwise_conv2d(x, zeros(2, 2, 3, 4), ONES, "SAME"), "depthwise"),
        (lambda x: tf.nn.max_pool(x, 2, 2, "SAME"), "MaxPool"),
        (lambda x: tf.nn.pool(x, [2, 2], "AVG", "SAME"), "avg_pool"),
        (lambda x: tf.image.resize(x, [2, 2]), "resize/ResizeBilinear"),
    ],
)  # fmt: skip
def test_node_names(build, name):
    assert build(tf.placeholder(tf.float32, [None, 6, 6, 3])).op.name == name


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: tf.nn.conv2d(x, zeros(2, 2, 2, 4), 1, "SAME"), "3 channels.*made for 2"),
        (lambda x: tf.nn.conv2d(x, zeros(9, 9, 3, 4), 1, "VALID"), "9 pixels does not fit"),
        (lambda x: tf.nn.conv2d(x, zeros(2, 2, 3, 4), 1, "same"), "padding must be"),
        (lambda x: tf.nn.conv2d(x, zeros(2, 2, 3, 4), 0, "SAME"), "strides must be 4 positive"),
        (lambda x: tf.nn.conv2d_transpose(x, zeros(2, 2, 4, 3), [1, 9, 9, 4], 2), r"\[1,5,5,3\]"),
        (lambda x: tf.nn.convolution(x, zeros(2, 2, 3, 4), "SAME", 2, 2), "need strides of 1"),
        (lambda x: tf.nn.max_pool(x, [1, 2, 2], 1, "SAME"), "ksize must have 1 or 2 or 4"),
        (lambda x: tf.nn.avg_pool(x, 2, 1, [[0, 0]] * 4), "Use tf.pad"),
        (lambda x: tf.image.resize(x, [2, 2], "lanczos3"), "must be bilinear"),
        (lambda x: tf.image.crop_to_bounding_box(x, 4, 0, 3, 3), "does not fit"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build(tf.placeholder(tf.float32, [None, 6, 6, 3]))


@pytest.mark.parametrize("op_type", ["Conv2D", "DepthwiseConv2dNative"])
def test_dilated_ops_agree_with_dealing_pixels_into_the_batch(op_type):
    rng = np.random.default_rng(0)
    shapes = (2, 3, 7, 8), (3, 2, 3, 2)
    x, w = (tf.constant(rng.integers(-3, 4, shape), tf.float32) for shape in shapes)
    direct, dealt = {
        "Conv2D": (tf.nn.conv2d, tf.nn.convolution),
        "DepthwiseConv2dNative": (tf.nn.depthwise_conv2d_native, tf.nn.depthwise_conv2d),
    }[op_type]
    options = {"strides": 1, "padding": "SAME", "data_format": "NCHW", "dilations": [2, 3]}
    ys = direct(x, w, **options), dealt(x, w, **options)
    assert [y.op.type for y in ys] == [op_type, "BatchToSpaceND"]
    with tf.Session() as session:
        results = session.run([[y, *tf.gradients(y * y, [x, w])] for y in ys])
    for first, second in zip(*results):
        np.testing.assert_array_equal(first, second)


def test_each_image_is_flipped_whole_or_not_at_all():
    images = np.broadcast_to(np.arange(3.0)[:, None], (64, 2, 3, 1))
    with tf.Session() as session:
        flipped = session.run(tf.image.random_flip_left_right(images, seed=1))
    assert {tuple(image.ravel()) for image in flipped} == {(0, 1, 2) * 2, (2, 1, 0) * 2}


def test_random_adjustments_stay_within_their_bounds():
    image = np.array([[[-1], [1]]], np.float32)
    adjusted = tf.image.random_brightness(image, 0.5, 1), tf.image.random_contrast(image, 2, 3, 1)
    with tf.Session() as session:
        brighter, sharper = np.array([session.run(adjusted) for _ in range(30)]).swapaxes(0, 1)
    assert 0.25 < np.abs(brighter - image).max() <= 0.5
    assert 2 <= np.abs(sharper).min() < 2.5 < np.abs(sharper).max() <= 3
