"""Bias, softmax, cross-entropy, normalisation and losses."""

import numpy as np
from support.op_cases.products import of_shapes
from support.oracle import Case, awkward, normal

OTHER_FLOATS = (np.float16, np.float64)


def logits(rng):
    masked = np.where(rng.random((9, 3)) < 0.5, -np.inf, normal(rng, 9, 3)).astype(np.float32)
    return [
        *of_shapes([(3, 4)], [(5, 70)], [(0, 4)])(rng),
        *([normal(rng, 3, 20, dtype=dtype)] for dtype in OTHER_FLOATS),
        [normal(rng, 4, 10) * 100],
        [awkward(rng, 30, 4, share=0.3)],
        [masked],
    ]


def dense_labels(rng):
    trials = [
        [x, rng.dirichlet(np.ones(x.shape[1]), len(x)).astype(x.dtype)] for (x,) in logits(rng)
    ]
    masked = np.float32([[0, -np.inf], [-np.inf, 0]])
    return [*trials, [masked, np.float32([[1, 0], [1, 0]])], *of_shapes([(2, 3, 4)] * 2)(rng)]


def class_labels(rng):
    trials = [[x, rng.integers(0, x.shape[1], len(x), np.int32)] for (x,) in logits(rng)]
    bad_labels = [[normal(rng, 2, 3), np.array(labels)] for labels in ([0, 3], [-1, 0], [0])]
    return [*trials, *bad_labels, [normal(rng, 2, 3, 4), rng.integers(0, 4, (2, 3))]]


def biases(rng):
    return [
        *of_shapes([(3, 4), (4,)], [(2, 5, 3, 5), (5,)], [(0, 2), (2,)], [(2, 3), (1,)])(rng),
        [awkward(rng, 6, 9), awkward(rng, 9)],
        *([normal(rng, 3, 4, dtype=dtype), normal(rng, 4, dtype=dtype)] for dtype in OTHER_FLOATS),
        [np.ones((2, 3), np.int32), np.arange(3, dtype=np.int32)],
    ]


def with_slopes(tf, outputs, inputs):
    """The harness then compares second derivatives."""
    return [outputs, tf.gradients(tf.square(outputs), inputs)]


def batch_norm_inputs(shape):
    def inputs(rng):
        def trial(x):
            return [x, *(normal(rng, 3) for _ in range(3)), 0.5 + rng.random(3, np.float32)]

        spoiled = normal(rng, *shape)
        spoiled.flat[0] = np.inf
        return [trial(normal(rng, *shape) + 5), trial(spoiled)]

    return inputs


def batch_norm_case(version, is_training, layout="NHWC", shape=(2, 4, 5, 3), **attrs):
    def build(tf, x, scale, offset, mean, variance):
        y, *statistics = getattr(tf.raw_ops, f"FusedBatchNorm{version}")(
            x=x, scale=scale, offset=offset, mean=mean, variance=variance,
            is_training=is_training, data_format=layout, **attrs,
        )  # fmt: skip
        # TensorFlow leaves the reserve spaces unwritten unless it is training.
        return [y, *map(tf.stop_gradient, statistics[: 4 if is_training else 2])]

    name = f"batch norm{version} {layout} training={is_training} {' '.join(attrs)}"
    return Case(name, build, batch_norm_inputs(shape), tolerance=1e-4)


def batch_norm_slopes_case(version, is_training):
    def build(tf, *inputs):
        name = f"FusedBatchNorm{version}"
        arguments = dict(zip(["x", "scale", "offset", "mean", "variance"], inputs))
        y = getattr(tf.raw_ops, name)(**arguments, is_training=is_training)[0]
        return tf.gradients(y * y * y, list(inputs[:3]))

    def inputs(rng):
        return [[normal(rng, 2, 2, 2, 3), *(0.5 + rng.random((4, 3), np.float32))]]

    return Case(f"batch norm{version} slopes {is_training}", build, inputs, tolerance=2e-3)


def weighted_losses(tf, labels, predictions, weights):
    losses, reductions = tf.losses, sorted(set(tf.losses.Reduction.all()))
    rows = weights[:, 0]
    return [
        [
            losses.mean_squared_error(labels, predictions, weights, None, None, r)
            for r in reductions
        ],
        losses.absolute_difference(labels, predictions),
        losses.huber_loss(labels, predictions, weights, delta=0.3),
        losses.log_loss(labels, predictions, weights),
        losses.hinge_loss(labels, predictions, 2.0),
        losses.cosine_distance(labels, predictions, 1, weights),
        losses.sigmoid_cross_entropy(labels, predictions, weights, label_smoothing=0.1),
        losses.softmax_cross_entropy(labels, predictions, rows, label_smoothing=0.1),
        losses.sparse_softmax_cross_entropy(tf.argmax(labels, 1), predictions, rows),
        losses.get_total_loss(),
    ]


def sampled_losses(tf, weights, biases, labels, inputs):
    arguments = weights, biases, labels, inputs, 6, 12, 2
    sample = tf.nn.uniform_candidate_sampler(labels, 2, 6, True, 12, seed=1)
    return [
        tf.nn.nce_loss(*arguments, sample),
        tf.nn.nce_loss(*arguments, sample, remove_accidental_hits=True),
        tf.nn.sampled_softmax_loss(*arguments, seed=2),
    ]


CASES = [
    Case("bias", lambda tf, x, b: tf.nn.bias_add(x, b), biases),
    Case("bias, first version", lambda tf, x, b: tf.raw_ops.BiasAddV1(value=x, bias=b), biases),
    Case(
        "bias with channels first, and its slopes",
        lambda tf, x, b: with_slopes(tf, tf.nn.bias_add(x, b, "NCHW"), [x, b]),
        of_shapes([(2, 3, 4, 5), (3,)], [(2, 3, 4), (3,)]),
    ),
    Case("softmax", lambda tf, x: tf.nn.softmax(x), logits),
    Case("softmax, log", lambda tf, x: tf.nn.log_softmax(x), logits),
    Case(
        "softmax along an axis",
        lambda tf, x: [tf.nn.softmax(x, 0), tf.nn.log_softmax(x, dim=-1)],
        of_shapes([(2, 3, 4)], [(5,)], [(2, 0)]),
    ),
    Case(
        "cross entropy",
        lambda tf, x, y: tf.nn.softmax_cross_entropy_with_logits_v2(y, x),
        dense_labels,
    ),
    Case(
        "cross entropy with broadcast labels",
        lambda tf, x, y: tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=x, labels=y),
        of_shapes([(3, 4), (1, 4)], [(3, 4), (3, 1)], [(3, 4), (2, 4)]),
        gradients=False,
    ),
    Case(
        "cross entropy along an axis, and its slopes",
        lambda tf, x, y: with_slopes(
            tf, tf.nn.softmax_cross_entropy_with_logits(labels=y, logits=x, dim=1), x
        ),
        of_shapes([(2, 3, 4)] * 2, [(3, 4)] * 2, dtype=np.float64),
    ),
    Case(
        "cross entropy, sparse",
        lambda tf, x, y: tf.nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=x),
        class_labels,
    ),
    Case(
        "cross entropy, sigmoid",
        lambda tf, x, y: [
            tf.nn.sigmoid_cross_entropy_with_logits(labels=y, logits=x),
            tf.nn.weighted_cross_entropy_with_logits(y, x, 3.0),
        ],
        lambda rng: [[x, rng.random(x.shape).astype(x.dtype)] for (x,) in logits(rng)[:6]],
    ),
    Case(
        "cross entropy, poisson",
        lambda tf, x, y: [tf.nn.log_poisson_loss(y, x, full) for full in (False, True)],
        lambda rng: [[normal(rng, 9), rng.integers(1, 5, 9).astype(np.float32)]],
    ),
    Case(
        "l2 loss",
        lambda tf, x: tf.nn.l2_loss(x),
        lambda rng: [*logits(rng), [normal(rng)]],
    ),
    Case(
        "l2 normalize",
        lambda tf, x: [tf.nn.l2_normalize(x, 1), tf.nn.l2_normalize(x), tf.nn.zero_fraction(x)],
        lambda rng: [[normal(rng, 3, 4)], [np.zeros((2, 2), np.float32)], [awkward(rng, 9, 2)]],
    ),
    Case(
        "moments",
        lambda tf, x: [tf.nn.moments(x, [0, 1]), tf.nn.moments(x, [-1], keep_dims=True)],
        lambda rng: [[normal(rng, 3, 4, 5) + 9], [awkward(rng, 2, 2, 9)], [normal(rng, 0, 2, 2)]],
    ),
    Case(
        "moments with weights",
        lambda tf, x, w: tf.nn.weighted_moments(x, [0], w),
        lambda rng: [[normal(rng, 5, 3), rng.random((5, 1), np.float32)]],
    ),
    Case(
        "batch norm from moments",
        lambda tf, x, scale, offset, mean, variance: [
            tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-3),
            tf.nn.batch_normalization(x, mean, variance, None, None, 1e-3),
        ],
        batch_norm_inputs((4, 3)),
    ),
    Case(
        "batch norm of half floats",
        lambda tf, x, scale, offset: tf.nn.fused_batch_norm(x, scale, offset)[0],
        lambda rng: [[normal(rng, 2, 3, 3, 4, dtype=np.float16), *normal(rng, 2, 4)]],
        tolerance=4e-3,
    ),
    Case(
        "batch norm of few samples",
        lambda tf, x, scale, offset: tf.nn.fused_batch_norm(x, scale, offset),
        of_shapes(
            [(0, 2, 2, 3), (3,), (3,)], [(1, 1, 1, 1), (1,), (1,)], [(1, 2, 2, 3), (2,), (3,)]
        ),
        gradients=False,
    ),
    *(batch_norm_case(v, flag) for v in ("", "V2", "V3") for flag in (True, False)),
    *(batch_norm_slopes_case(*pair) for pair in [("", True), ("V2", False), ("V3", True)]),
    batch_norm_case("V3", True, "NCHW", (2, 3, 4, 5), exponential_avg_factor=0.25),
    batch_norm_case("V3", True, "NDHWC", (2, 2, 2, 2, 3), epsilon=0.1),
    batch_norm_case("V3", False, "NCDHW", (2, 3, 2, 2, 2)),
    Case(
        "local response",
        lambda tf, x: [tf.nn.lrn(x), tf.nn.lrn(x, 2, 2.0, 0.1, 0.75), tf.nn.lrn(x, 0)],
        of_shapes([(2, 3, 2, 20)], [(1, 2, 2, 3)]),
    ),
    Case(
        "dropout",
        lambda tf, x, keep: [
            tf.nn.dropout(x, keep, seed=1),
            tf.nn.dropout(x, rate=0.3, seed=2),
            tf.nn.dropout(x, 0.5, noise_shape=[1, 9], seed=3),
        ],
        lambda rng: [[normal(rng, 4, 9), np.float32(0.6)], [awkward(rng, 4, 9), np.float32(1)]],
    ),
    Case(
        "candidates",
        lambda tf, classes: [
            sampler(classes, 2, 9, unique, 12, seed=5)
            for sampler in (tf.nn.uniform_candidate_sampler, tf.nn.log_uniform_candidate_sampler)
            for unique in (False, True)
        ],
        lambda rng: [[rng.integers(0, 12, (3, 2))], [rng.integers(0, 12, (5, 2))], [[[0, 12]]]],
    ),
    Case(
        "candidates in losses",
        sampled_losses,
        lambda rng: [
            [normal(rng, 12, 4), normal(rng, 12), rng.integers(0, 12, (5, 2)), normal(rng, 5, 4)]
        ],
        static_shapes=True,
    ),
    Case(
        "weighted losses",
        weighted_losses,
        lambda rng: [
            [*rng.random((2, 4, 3), np.float32), np.float32(weights)[:, None]]
            for weights in ([1, 0, 2, 0.5], [0, 0, 0, 0])
        ],
        static_shapes=True,
    ),
]
