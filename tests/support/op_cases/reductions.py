"""Reductions, the positions of extremes, and running totals."""

import itertools

import numpy as np
from support.oracle import Case, awkward, normal

AXES = [None, 0, -1, [0, 2], [1, 2], []]


def over_axes(name):
    def build(tf, x):
        reduce = getattr(tf.math, name)
        return [reduce(x, axis) for axis in AXES] + [reduce(x, 1, keepdims=True)]

    return build


def floats(rng):
    return [
        [normal(rng, 3, 4, 5)],
        [awkward(rng, 3, 4, 5, share=0.1)],
        [normal(rng, 2, 0, 3)],
        [normal(rng, 1, 7, 1, dtype=np.float64)],
    ]


def ordinary(rng):
    return [[normal(rng, 3, 4, 5)]]


def integers(rng):
    return [[rng.integers(-3, 9, (3, 2, 3), dtype=np.int32)]]


def bools(rng):
    return [[rng.random((3, 2, 4)) < share] for share in (0.2, 0.8)] + [[np.zeros((2, 0, 1), bool)]]


def fed_axes(rng):
    x = normal(rng, 3, 4, 5)
    return [[x, np.int32(axes)] for axes in ([0, -1], [1], [3], [1, 1], -2)]


def running(name):
    def build(tf, x):
        settings = itertools.product([0, -1], [False, True], [False, True])
        return [getattr(tf, name)(x, *setting) for setting in settings]

    return build


def norms(tf, x):
    vectors = [tf.norm(x, ord, 1) for ord in ("euclidean", 1, 3, np.inf)]
    return [tf.norm(x), *vectors, *(tf.norm(x, ord, (2, 0)) for ord in ("fro", 1, np.inf))]


# One case each, since a NaN in a sum of gradients would hide the others.
NORMS = {
    "all": lambda tf, x: tf.norm(x),
    **{
        f"{ord} over {axis}": lambda tf, x, ord=ord, axis=axis: tf.norm(x, ord, axis)
        for axis, ords in [(1, (2, 1, 3, 0.5, np.inf)), ((0, 1), ("fro", 1, np.inf))]
        for ord in ords
    },
    "reduce_euclidean_norm": lambda tf, x: tf.math.reduce_euclidean_norm(x, 1),
    "reduce_std": lambda tf, x: tf.math.reduce_std(x, 1),
    "l2_normalize": lambda tf, x: tf.nn.l2_normalize(x, 1),
    "global_norm": lambda tf, x: tf.global_norm([x]),
    "clip_by_norm": lambda tf, x: tf.clip_by_norm(x, 2.0, [1]),
}


def around_zero(rng):
    """Zeros, squares that vanish, and values that are not finite."""
    rows = [[0, 0], [3, 4], [1e-30, 0], [np.nan, 1], [np.inf, 1]]
    return [[np.float32(rows)], [np.float64(rows[:3])], [np.zeros((2, 2), np.float32)]]


def ties(rng):
    return [[rng.integers(0, 3, (3, 4, 5)).astype(np.float32)]]


CASES = [
    *(
        Case(name, over_axes(name), lambda rng: floats(rng) + integers(rng) + ties(rng))
        for name in ("reduce_sum", "reduce_mean", "reduce_prod", "reduce_max", "reduce_min")
    ),
    *(Case(name, over_axes(name), bools) for name in ("reduce_all", "reduce_any")),
    *(
        Case(name, over_axes(name), floats)
        for name in ("reduce_logsumexp", "reduce_variance", "reduce_std", "count_nonzero")
    ),
    *(Case(f"norm at zero, {name}", build, around_zero) for name, build in NORMS.items()),
    Case(
        "norm at zero in float16",
        NORMS["2 over 1"],
        lambda rng: [[np.float16([[0, 0], [3, 4], [1e-3, 0], [1e-4, 0]])]],
    ),
    Case("norm of complex numbers", NORMS["all"], lambda rng: [[np.complex64([3j, 4])]]),
    *(
        Case(
            f"norm clipped globally to {limit}",
            lambda tf, x, limit=limit: tf.clip_by_global_norm([x], limit),
            around_zero,
            gradients=False,
        )
        for limit in (2.0, np.inf)
    ),
    Case("norm clipped to inf", lambda tf, x: tf.clip_by_norm(x, np.inf, [1]), around_zero, False),
    Case("reduce_euclidean_norm", over_axes("reduce_euclidean_norm"), ordinary),
    Case("reduce_mean with static shapes", over_axes("reduce_mean"), floats, static_shapes=True),
    Case(
        "reduce over fed axes",
        lambda tf, x, axes: [f(x, axes) for f in (tf.reduce_mean, tf.reduce_max, tf.reduce_prod)],
        fed_axes,
    ),
    Case(
        "reduce_sum of float16",
        lambda tf, x: [tf.reduce_sum(x, 1), tf.reduce_mean(x, 1), tf.reduce_max(x, 0)],
        lambda rng: [[normal(rng, 3, 4, dtype=np.float16)], [np.full((2, 9), 9e3, np.float16)]],
    ),
    Case("reduce to norms", norms, ordinary),
    Case(
        "reduce to positions",
        lambda tf, x: [tf.argmax(x, 1), tf.argmin(x, -1), tf.argmax(x, output_type=tf.int32)],
        lambda rng: floats(rng) + ties(rng) + integers(rng) + [[awkward(rng, 9, 3, 2, share=0.9)]],
    ),
    *(
        Case(name, running(name), lambda rng: floats(rng) + ties(rng) + integers(rng))
        for name in ("cumsum", "cumprod")
    ),
]
