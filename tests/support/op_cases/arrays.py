"""Shapes, creation, slicing, joining, padding and rearranging."""

import numpy as np
from support.oracle import Case, awkward, normal


def floats(*shapes):
    """One trial for each shape, and one each in float16 and float64 for the first."""

    def inputs(rng):
        others = [[normal(rng, *shapes[0], dtype=dtype)] for dtype in (np.float16, np.float64)]
        return [[awkward(rng, *shape)] for shape in shapes] + others

    return inputs


def ints(*trials):
    return lambda rng: [[np.array(value, np.int32) for value in trial] for trial in trials]


def with_ints(shape, *trials):
    return lambda rng: [[awkward(rng, *shape), *trial] for trial in ints(*trials)(rng)]


def words(rng):
    return [[np.array([[b"a", b"bc", b""], [b"d", b"e", b"fg"]], object)]]


def _subscripts(tf, x):
    return [
        x[0],
        x[-1, 1],
        x[1, 2, 3],
        x[:, ::-1],
        x[..., 1:3],
        x[None, :, None, -2:, ::2],
        x[5:1],
        x[:, 2:0:-1, ...],
        x[-100:100, tf.shape(x)[1] - 1],
        x[:, : tf.size(x) // 12],
    ]


def _known_shapes(tf, x):
    x.set_shape([None, 3, 4])
    batch, rows, columns = tf.unstack(tf.shape(x))
    return [
        tf.reshape(x, [batch, -1]),
        tf.reshape(x, [-1, 12]),
        tf.reshape(x, tf.concat([tf.shape(x)[:1], [2, 6]], 0)),
        tf.zeros([batch, 5]),
        tf.ones(tf.shape(x)[1:], tf.int64),
        tf.tile(x, [1, 2, 1]),
        tf.fill([rows, columns], 2.5),
    ]


def _ranges(tf):
    return [
        tf.range(5),
        tf.range(7, 1, -2),
        tf.range(3, 3),
        tf.range(0, 1, 0.1),
        tf.range(4, dtype=tf.float64),
        tf.range(tf.constant(3, tf.int64)),
        tf.linspace(-1.0, 2.0, 7),
        tf.linspace(3.0, 4.0, 1),
        tf.linspace([0.0, 5.0], [10.0, 40.0], 5, axis=-1),
        tf.raw_ops.LinSpace(start=0.5, stop=3.0, num=6),
        tf.zeros([40, 40]),
        tf.ones([2], tf.bool),
        tf.zeros([2], tf.string),
        tf.zeros(3),
        tf.ones([]),
    ]


def _one_hot(tf, labels):
    return [
        tf.one_hot(labels, 4),
        tf.one_hot(labels, 3, axis=0, dtype=tf.int64),
        tf.one_hot(labels, 3, on_value=0.9, off_value=0.05),
        tf.one_hot(labels, 2, "yes", "no"),
        tf.one_hot(labels, 0),
    ]


def _blocks(tf, x):
    deep = tf.space_to_depth(x, 2)
    batched = tf.space_to_batch_nd(x, [2, 3], [[1, 1], [2, 1]])
    return [
        deep,
        tf.depth_to_space(x, 2),
        batched,
        tf.batch_to_space_nd(batched, [3, 2], [[2, 1], [0, 3]]),
        tf.batch_to_space(tf.space_to_batch(x, [[0, 0], [0, 2]], 2), [[1, 0], [0, 0]], 2),
    ]


def _strings(tf, x):
    return [
        tf.concat([x, x], 1),
        tf.transpose(x),
        x[1, ::-1],
        x[0, 1],
        tf.tile(x, [2, 1]),
        tf.stack(tf.unstack(x, 2), 1),
        tf.pad(x, [[1, 0], [0, 1]]),
        tf.zeros_like(x),
        tf.fill([2], x[0, 0]),
    ]


BORDER = [[1, 2], [2, 0]]

CASES = [
    Case(
        "array_shape_queries",
        lambda tf, x: [
            tf.shape(x),
            tf.shape(x, out_type=tf.int64),
            tf.size(x),
            tf.raw_ops.Rank(input=x),
            tf.shape_n([x, x[None]]),
        ],
        floats((2, 3), (), (0, 4)),
    ),
    Case(
        "array_broadcast_arguments",
        lambda tf, a, b: [
            tf.broadcast_dynamic_shape(a, b),
            tf.raw_ops.BroadcastGradientArgs(s0=a, s1=b),
        ],
        ints(
            ([2, 1, 3], [4, 1]),
            ([], [2, 3]),
            ([1, 3], [1, 3]),
            ([1, 3], [3]),
            ([1], []),
            ([1, 1], [1]),
            ([0, 1], [1, 1]),
            ([2], [3]),
        ),
    ),
    Case(
        "array_concat_offset",
        lambda tf, axis, a, b: tf.raw_ops.ConcatOffset(concat_dim=axis, shape=[a, b, a]),
        ints((1, [2, 3], [2, 5]), (-2, [1, 3], [4, 3]), (0, [2, 3], [2, 5])),
    ),
    Case(
        "array_invert_permutation",
        lambda tf, x: tf.invert_permutation(x),
        ints([[2, 0, 1]], [[]], [[0, 0]], [[1, 2]]),
    ),
    Case("array_known_shapes", _known_shapes, floats((2, 3, 4))),
    Case("array_ranges", _ranges, lambda rng: [[]]),
    Case(
        "array_fed_range",
        lambda tf, *bounds: tf.range(*bounds),
        ints((1, 9, 3), (5, 0, -1), (0, 3, 0), (3, 0, 1)),
    ),
    Case(
        "array_fill",
        lambda tf, value, dims: tf.fill(dims, value),
        with_ints((), [[2, 3]], [[]], [[0]], [[-1]]),
    ),
    Case(
        "array_filled_like",
        lambda tf, x: [
            tf.zeros_like(x),
            tf.ones_like(x),
            tf.zeros_like(x, tf.int32),
            tf.raw_ops.OnesLike(x=x),
        ],
        floats((2, 3), (), (0,)),
    ),
    Case("array_one_hot", _one_hot, ints([[0, 3, -1, 7]], [2], [[[1], [0]]], [[]])),
    Case(
        "array_meshgrid",
        lambda tf, x, y: [tf.meshgrid(x, y), tf.meshgrid(x, y, x, indexing="ij")],
        lambda rng: [[normal(rng, 3), normal(rng, 2)]],
        static_shapes=True,
    ),
    Case(
        "array_reshape",
        lambda tf, x, shape: tf.reshape(x, shape),
        with_ints((2, 6), [[3, 4]], [[-1, 2, 2]], [[5, -1]], [[-1, -1]], [[13]], [[0, -1]]),
    ),
    Case(
        "array_reshape_empty",
        lambda tf, x, shape: tf.reshape(x, shape),
        with_ints((0, 6), [[-1, 3]], [[0, -1]], [[2, 0]], [[1]]),
    ),
    Case(
        "array_expand_and_squeeze",
        lambda tf, x: [
            tf.expand_dims(x, 0),
            tf.expand_dims(x, dim=-1),
            tf.squeeze(x),
            tf.squeeze(x, -2),
            tf.ensure_shape(x, [None, 1, 3]),
        ],
        floats((2, 1, 3), (1, 1, 3), (0, 1, 3), (2, 2, 3)),
    ),
    Case(
        "array_transpose",
        lambda tf, x, perm: [tf.transpose(x), tf.transpose(x, [1, 2, 0]), tf.transpose(x, perm)],
        with_ints((2, 3, 4), [[2, 0, 1]], [[0, 1, 2]], [[0, 0, 1]], [[0, 1, 3]]),
    ),
    Case(
        "array_broadcast_to",
        lambda tf, x, shape: tf.broadcast_to(x, shape),
        with_ints((3, 1), [[3, 4]], [[2, 3, 1]], [[3, 0]], [[4, 4]], [[3]]),
    ),
    Case(
        "array_tile",
        lambda tf, x, multiples: tf.tile(x, multiples),
        with_ints((2, 3), [[2, 3]], [[1, 1]], [[0, 2]], [[-1, 1]]),
    ),
    Case(
        "array_reverse_and_roll",
        lambda tf, x: [
            tf.reverse(x, [0, -1]),
            tf.reverse(x, []),
            tf.roll(x, 1, 0),
            tf.roll(x, [-4, 1, 7], [1, 0, 1]),
        ],
        floats((3, 5), (1, 2)),
    ),
    Case(
        "array_reverse_sequence",
        lambda tf, x, lengths: tf.reverse_sequence(x, lengths, seq_axis=0, batch_axis=1),
        with_ints((4, 3, 2), [[4, 0, 2]], [[5, 0, 2]], [[1, 1]]),
    ),
    Case(
        "array_bitcast",
        lambda tf, x: [tf.bitcast(x, dtype) for dtype in (tf.int32, tf.uint8, tf.int64)],
        lambda rng: [[normal(rng, 3, 2)]],
    ),
    Case(
        "array_slice",
        lambda tf, x, begin, size: tf.slice(x, begin, size),
        with_ints((4, 5), ([1, 2], [2, 3]), ([0, 5], [4, 0]), ([1, 1], [-1, 2]), ([3, 0], [2, 1])),
    ),
    Case("array_subscripts", _subscripts, floats((2, 3, 4), (3, 4, 5), (1, 3, 4))),
    Case("array_static_subscripts", _subscripts, floats((2, 3, 4)), static_shapes=True),
    Case(
        "array_slice_second_derivative",
        lambda tf, x: tf.gradients(x[1:, ::2] * x[:-1, ::2], x),
        lambda rng: [[normal(rng, 3, 4)]],
    ),
    Case(
        "array_strided_slice",
        lambda tf, x, *bounds: tf.strided_slice(x, *bounds),
        with_ints((4, 5), ([3, 0], [0, 9], [-1, 2]), ([1], [3], [1]), ([0], [1], [0])),
    ),
    Case(
        "array_joins",
        lambda tf, x, y: [
            tf.concat([x, y, x], -1),
            tf.stack([x, x], 1),
            tf.stack([y, y]),
            tf.raw_ops.Concat(concat_dim=1, values=[y, x]),
        ],
        lambda rng: [
            [awkward(rng, *a), awkward(rng, *b)]
            for a, b in [((2, 3), (2, 1)), ((2, 0), (2, 4)), ((0, 1), (0, 2)), ((2, 3), (3, 3))]
        ],
    ),
    Case(
        "array_splits",
        lambda tf, x: [tf.split(x, 3, 1), tf.split(x, [1, -1, 0], -1), tf.unstack(x, 2)[1]],
        floats((2, 6), (2, 4), (3, 6)),
    ),
    Case(
        "array_pad",
        lambda tf, x: [tf.pad(x, BORDER), tf.pad(x, BORDER, constant_values=-2.0)],
        floats((2, 3), (0, 1)),
    ),
    Case(
        "array_mirror_pad",
        lambda tf, x: [tf.pad(x, BORDER, "REFLECT"), tf.pad(x, BORDER, "symmetric")],
        floats((3, 4), (5, 3), (2, 4)),
    ),
    Case(
        "array_mirror_pad_gradient",
        lambda tf, x: tf.raw_ops.MirrorPadGrad(input=x, paddings=BORDER, mode="REFLECT"),
        floats((6, 5)),
    ),
    Case("array_blocks", _blocks, floats((2, 4, 6, 4), (1, 2, 6, 8), (1, 3, 6, 4))),
    Case("array_strings", _strings, words),
]
