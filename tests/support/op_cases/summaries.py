"""Summaries, and `EagerPyFunc`. Sums and PNG bytes may differ, so those messages are opened."""

import io

import numpy as np
from PIL import Image
from support.oracle import Case, awkward, normal
from tensorboard.compat.proto.summary_pb2 import Summary

from nbtfdbg import tf as our_tf
from nbtfdbg.autograph.utils import wrap_py_func


def _plain(tf, x, words):
    with tf.name_scope("outer"):
        parts = [
            tf.summary.scalar("/a b", x),
            tf.summary.scalar("a b", 3, family="kin"),
            tf.summary.text("words", words),
            tf.summary.tensor_summary("all", [x, x], "described", display_name="shown"),
        ]
    return [*parts, tf.summary.merge(parts)]


def _open_histogram(data):
    (value,) = Summary.FromString(data).value
    h = value.histo
    totals = [h.min, h.max, h.num, h.sum, h.sum_squares]
    return value.tag, np.array(totals), np.array(h.bucket_limit), np.array(h.bucket)


def _histogram(tf, x):
    return tf.py_func(
        _open_histogram, [tf.summary.histogram("h", x)], [tf.string] + [tf.float64] * 3
    )


def _open_images(data):
    summary, pixels = Summary.FromString(data), [np.zeros(0, np.uint8)]
    for value in summary.value:
        pixels.append(np.ravel(Image.open(io.BytesIO(value.image.encoded_image_string))))
        value.image.ClearField("encoded_image_string")
    return str(summary), np.concatenate(pixels)


def _images(tf, x):
    summaries = [tf.summary.image("i", x, most) for most in (1, 2)]
    return [tf.py_func(_open_images, [each], [tf.string, tf.uint8]) for each in summaries]


def _eager_function(tf, x):
    def scaled(value):
        return value * 2.0, value.numpy().sum() > 0, 7

    types = [tf.float32, tf.bool, tf.int64]
    if tf is our_tf:
        return wrap_py_func(scaled, types, [x])
    return tf.py_function(scaled, [x], types)


WORDS = np.array([b"one", "Größe".encode()], object)
CASES = [
    Case(
        "summary_scalar_text_merge",
        _plain,
        lambda rng: [
            [x, WORDS] for x in (*awkward(rng, 4, share=0.5), np.int64(5), normal(rng, 2))
        ],
        gradients=False,
    ),
    Case(
        "summary_merge_refuses",
        lambda tf, data: tf.summary.merge([tf.summary.scalar("a", 1), data]),
        lambda rng: [
            [np.array(data, object)]
            for data in (b"zz", b"", Summary(value=[{"tag": "a"}]).SerializeToString())
        ],
    ),
    Case(
        "summary_histogram",
        _histogram,
        lambda rng: [
            [normal(rng, 30, 20) * 10 ** rng.uniform(-15, 25, (30, 20))],
            [normal(rng, 50)],
            [normal(rng, 50, dtype=np.float16)],
            [rng.integers(-3, 300, 40)],
            [np.array([0, -0.0, 1e-12, -1e-12])],
            [np.zeros(0, np.float32)],
            [np.float32([1, np.nan])],
            [np.float32([-np.inf])],
        ],
        gradients=False,
    ),
    Case(
        "summary_image",
        _images,
        lambda rng: [
            *([awkward(rng, 3, 4, 5, channels)] for channels in (1, 2, 3, 4)),
            [np.abs(normal(rng, 1, 3, 2, 3))],
            [normal(rng, 2, 3, 2, 1, dtype=np.float64)],
            [normal(rng, 2, 3, 2, 1, dtype=np.float16)],
            [normal(rng, 1, 2, 2, 1) * np.float32(1e-8)],
            [rng.integers(0, 256, (2, 3, 3, 4), np.uint8)],
            [normal(rng, 0, 2, 2, 1)],
            [normal(rng, 1, 0, 2, 1)],
            [normal(rng, 2, 2)],
        ],
        gradients=False,
    ),
    Case("summary_eager_py_func", _eager_function, lambda rng: [[normal(rng, 3)]], gradients=False),
]
