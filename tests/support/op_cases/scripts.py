"""Ops that only an occasional script needs."""

import contextlib
from functools import partial

import numpy as np
from support.oracle import Case, normal


def _assign_slices(resource, tf, row):
    a, b, c = (tf.Variable(np.ones((4, 3), np.float32), use_resource=resource) for _ in range(3))
    written = a[1].assign(row), b[::-2, :].assign([row, -row]), tf.assign(c[..., 2], row[0])
    return [tf.identity(value) for value in written]


def _pool_with_indices(tf, x):
    return [
        *tf.nn.max_pool_with_argmax(x, [1, 2, 3, 1], [1, 2, 2, 1], "SAME"),
        *tf.nn.max_pool_with_argmax(x, [1, 2, 2, 1], [1] * 4, "VALID", include_batch_in_index=True),
    ]


def _moments_of_samples(tf, parameter):
    """The values differ between the engines, but their means and variances do not."""
    samples = [
        tf.random_gamma([100_000], parameter, 2.0, seed=1),
        tf.random_poisson(parameter, [100_000], seed=1),
    ]
    return [tf.nn.moments(x, [0]) for x in samples]


def _histogram(tf, values, limits):
    return tf.histogram_fixed_width(values, limits, 5)


def _histogram_inputs(rng):
    return [
        [normal(rng, 6, 9), np.float32([-1, 1.5])],
        [np.float32([np.inf, -np.inf, 0, 1, 5]), np.float32([0, 5])],
        [np.float32([]), np.float32([0, 5])],
        [np.float32([1, np.nan]), np.float32([0, 5])],
        [np.float32([1]), np.float32([5, 0])],
        [np.int32([-1, 0, 3, 4, 9]), np.int32([0, 7])],
    ]


def _small_functions(tf, x):
    tf.Variable(1.0, name="ready")
    unset = tf.Variable(1.0, name="unset", collections=[tf.GraphKeys.LOCAL_VARIABLES])
    return [
        tf.nn.relu_layer(x, tf.transpose(x), x[:, 0]),
        tf.nn.batch_norm_with_global_normalization(x, x[0], x[1] ** 2, x[2], x[0], 0.1, True),
        tf.bitwise.left_shift(tf.bitwise.bitwise_xor(tf.dtypes.cast(x, tf.dtypes.int32), 5), 2),
        tf.constant(tf.make_ndarray(tf.make_tensor_proto([1, 2], tf.int64, [2, 2]))),
        tf.extract_image_patches(x[None, ..., None], [1, 2, 2, 1], [1] * 4, [1] * 4, "SAME"),
        tf.report_uninitialized_variables(),
        tf.report_uninitialized_variables([unset]),
    ]


def _distributions(tf, x):
    kinds = tf.distributions
    pairs = [
        (kinds.Normal(x, tf.exp(x[0])), kinds.Normal(0.5, 2.0)),
        (kinds.Bernoulli(logits=x), kinds.Bernoulli(probs=tf.sigmoid(2 * x))),
        (kinds.Categorical(logits=x), kinds.Categorical(probs=tf.nn.softmax(2 * x))),
    ]
    return [
        (
            one.sample(seed=1),
            drawn,
            one.log_prob(drawn),
            other.prob(drawn),
            one.entropy(),
            kinds.kl_divergence(one, other),
        )
        for one, other in pairs
        for drawn in [one.sample(2, seed=2)]
    ]


def _overridden_gradients(tf, x):
    with contextlib.suppress(KeyError):  # TensorFlow takes each name only once

        @tf.RegisterGradient("OnlyPositive")
        def _(op, grad):
            return tf.nn.relu(grad) * op.inputs[0]

    with tf.get_default_graph().gradient_override_map({"Round": "Identity", "Elu": "OnlyPositive"}):
        inside = tf.round(x), tf.nn.elu(x)
    return *inside, tf.nn.elu(x)


CASES = [
    Case("distributions", _distributions, lambda rng: [[normal(rng, 3, 4)]], static_shapes=True),
    Case("overridden_gradients", _overridden_gradients, lambda rng: [[normal(rng, 3, 4)]]),
    *(
        Case(
            f"assign_slices_{kind}",
            partial(_assign_slices, kind == "resource"),
            lambda rng: [[normal(rng, 3)], [normal(rng, 2)]],
            gradients=False,
        )
        for kind in ("reference", "resource")
    ),
    Case("pool_with_indices", _pool_with_indices, lambda rng: [[normal(rng, 2, 5, 6, 3)]]),
    Case(
        "gamma_and_poisson",
        _moments_of_samples,
        lambda rng: [[np.float32([0.5, 3, 20])]],
        gradients=False,
        tolerance=0.03,
    ),
    Case("histogram_fixed_width", _histogram, _histogram_inputs, gradients=False),
    Case("small_functions", _small_functions, lambda rng: [[normal(rng, 3, 4)]]),
]
