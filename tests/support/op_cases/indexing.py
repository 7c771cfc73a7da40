"""Gathers, scatters, masks, partitions, segments and sorting."""

import numpy as np
from support.op_cases.arrays import floats, ints, with_ints, words
from support.oracle import Case, awkward, normal

TABLE = (5, 3, 2)
ROWS = [[4, 0, 4]], [2], [[[1, 0], [3, 1]]], [[]], [[1, 5]], [[-1]]
POSITIONS = (
    [[[4], [0]]],
    [[[1, 2], [0, 0]]],
    [[[3, 2, 1]]],
    [[[[0, 1, 1]], [[4, 0, 0]]]],
    [[[1, 3]]],
)


def scatters(with_repeats):
    def inputs(rng):
        trials = []
        for (indices,) in [*POSITIONS, *[[[[2], [0], [2]]]] * with_repeats]:
            indices = np.array(indices, np.int32)
            shape = indices.shape[:-1] + TABLE[indices.shape[-1] :]
            trials.append([normal(rng, *TABLE), indices, normal(rng, *shape)])
        return trials

    return inputs


def grouped(*id_lists, values=awkward):
    def inputs(rng):
        trials = [
            [values(rng, *np.shape(ids), *row), np.array(ids, np.int32)]
            for ids in id_lists
            for row in [(), (3,)]
        ]
        data, ids = trials[1]
        wide = normal(rng, *data.shape, dtype=np.float64)
        return [*trials, [wide, ids.astype(np.int64)], [wide.astype(np.float16), ids]]

    return inputs


def few_values(rng, *shape):
    """Many ties and zeros."""
    return rng.integers(-2, 3, shape).astype(np.float32)


UNSORTED = [2, 0, 2, -1, 0, 2], [[1, 0], [1, 3]], [], [0, 4]
SORTED = [0, 0, 1, 3, 3, 3], [2], [], [1, 0], [-1, 0]


def _unsorted(*names):
    return lambda tf, x, ids: [getattr(tf, f"unsorted_segment_{n}")(x, ids, 4) for n in names]


def _sorted(*names):
    return lambda tf, x, ids: [getattr(tf, f"segment_{name}")(x, ids) for name in names]


def _sparse_segments(tf, x, indices, ids):
    functions = tf.sparse_segment_sum, tf.sparse_segment_mean, tf.sparse_segment_sqrt_n
    return [f(x, indices, ids, num_segments=count) for f in functions for count in (None, 4)]


def _sharded_lookup(tf, table, ids):
    shards = [table[:2], table[2:4], table[4:]]
    return [tf.nn.embedding_lookup(shards, ids, strategy) for strategy in ("mod", "div")]


def _sorts(tf, x):
    return [
        function(x, axis, direction)
        for function in (tf.sort, tf.argsort)
        for axis, direction in [(-1, "ASCENDING"), (0, "DESCENDING")]
    ]


def _in_top_k(tf, scores, targets):
    return [
        tf.nn.in_top_k(scores, targets, 2),
        tf.raw_ops.InTopK(predictions=scores, targets=targets, k=1),
    ]


def _ignoring_bad_positions(tf, x, indices):
    taken = tf.gather_nd(x, indices, bad_indices_policy="IGNORE")
    return [taken, tf.scatter_nd(indices, taken, TABLE, bad_indices_policy="IGNORE")]


CASES = [
    Case(
        "index_gather",
        lambda tf, x, ids: [tf.gather(x, ids), tf.raw_ops.Gather(params=x, indices=ids)],
        with_ints(TABLE, *ROWS),
    ),
    Case(
        "index_gather_along_axes",
        lambda tf, x, ids: [tf.gather(x, ids, axis=1), tf.gather(x, ids, axis=-1)],
        with_ints(TABLE, [[1, 0, 1]], [1], [[[1], [0]]], [[]], [[2]]),
    ),
    Case(
        "index_gather_in_batches",
        lambda tf, x, ids: [
            tf.gather(x, ids, batch_dims=1),
            tf.gather(x, ids, axis=2, batch_dims=1),
            tf.batch_gather(x, ids),
        ],
        with_ints((2, 3, 4), [[[2, 0, 2], [1, 1, 0]]], [[[0], [3]]]),
    ),
    Case(
        "index_gather_strings",
        lambda tf, x: [
            tf.gather(x, 1),
            tf.gather(x[0], 1),
            tf.gather(x, [[2], [0]], batch_dims=1),
            tf.gather_nd(x, [1, 2]),
            tf.boolean_mask(x, [False, True]),
            tf.unique(tf.tile(x[1], [2])),
        ],
        words,
    ),
    Case("index_gather_nd", lambda tf, x, at: tf.gather_nd(x, at), with_ints(TABLE, *POSITIONS)),
    Case(
        "index_gather_nd_in_batches",
        lambda tf, x, at: tf.gather_nd(x, at, batch_dims=1),
        with_ints((2, 3, 4), [[[2], [0]]], [[[[1, 3]], [[2, 0]]]]),
        static_shapes=True,
    ),
    Case(
        "index_ignoring_bad_positions",
        _ignoring_bad_positions,
        with_ints(TABLE, [[[1, 3], [2, 2], [-1, 0]]]),
        gradients=False,
    ),
    Case(
        "index_embedding_lookup",
        lambda tf, x, ids: [
            tf.nn.embedding_lookup(x, ids),
            tf.nn.embedding_lookup(x, ids, max_norm=2.0),
        ],
        lambda rng: [[normal(rng, *TABLE), np.array(ids, np.int64)] for (ids,) in ROWS],
    ),
    Case("index_sharded_lookup", _sharded_lookup, with_ints(TABLE, [[[0, 4, 3], [1, 2, 4]]])),
    Case(
        "index_scatter_sums",
        lambda tf, x, at, updates: [
            tf.scatter_nd(at, updates, tf.shape(x)),
            tf.tensor_scatter_nd_add(x, at, updates),
            tf.tensor_scatter_nd_sub(x, at, updates),
            tf.tensor_scatter_nd_min(x, at, updates),
            tf.tensor_scatter_nd_max(x, at, updates),
        ],
        scatters(with_repeats=True),
    ),
    Case(
        "index_scatter_update",
        lambda tf, *inputs: tf.tensor_scatter_nd_update(*inputs),
        scatters(with_repeats=False),
    ),
    Case(
        "index_masks",
        lambda tf, x: [
            tf.where(x > 0),
            x[x > 0],
            tf.boolean_mask(x, x[:, 0] > 0),
            tf.boolean_mask(x, x[0] > 0, axis=1),
        ],
        floats((4, 5), (1, 1)),
    ),
    Case(
        "index_sequence_mask",
        lambda tf, lengths: [tf.sequence_mask(lengths), tf.sequence_mask(lengths, 3, tf.float32)],
        ints([[1, 4, 0]], [[[2], [-1]]], [[]], [2]),
    ),
    Case(
        "index_repeat",
        lambda tf, x: [tf.repeat(x, 2), tf.repeat(x, [0, 3], 0), tf.repeat(x, [2], -1)],
        floats((2, 3)),
        static_shapes=True,
    ),
    Case(
        "index_partition",
        lambda tf, x, labels: tf.dynamic_partition(x, tf.cast(labels, tf.int32), 3),
        grouped([2, 0, 2, 0], [[1, 0], [1, 1]], [0, 3]),
    ),
    Case(
        "index_stitch",
        lambda tf, x, at: [
            tf.dynamic_stitch([[0, 1, 2], at], [x, x[:2] * 2]),
            tf.raw_ops.ParallelDynamicStitch(indices=[[[3], [0], [2]], 1], data=[x[:, None], x[0]]),
        ],
        with_ints((3, 2), [[4, 3]], [[1, 3]], [[-1, 0]]),
    ),
    Case("index_unsorted_sums", _unsorted("sum", "mean", "sqrt_n"), grouped(*UNSORTED)),
    Case(
        "index_unsorted_ties",
        _unsorted("max", "min", "prod"),
        grouped(*UNSORTED, values=few_values),
    ),
    Case(
        "index_unsorted_nan", _unsorted("max", "min", "prod"), grouped(*UNSORTED), gradients=False
    ),
    Case("index_sorted_sums", _sorted("sum", "mean"), grouped(*SORTED)),
    Case("index_sorted_ties", _sorted("max", "min", "prod"), grouped(*SORTED, values=few_values)),
    Case(
        "index_integer_segments",
        lambda tf, x, ids: _sorted("sum", "mean", "max")(tf, x, ids) + _unsorted("min")(tf, x, ids),
        ints(([-3, -4, 5, 2], [0, 0, 2, 2])),
    ),
    Case(
        "index_sparse_segments",
        _sparse_segments,
        with_ints(TABLE, ([4, 0, 4, 1], [0, 0, 2, 2]), ([5], [0]), ([0, 1], [1, 0])),
    ),
    Case(
        "index_counts",
        lambda tf, x, y: [
            tf.bincount(x),
            tf.bincount(x, tf.cast(y, tf.float32), minlength=6),
            tf.bincount(x, maxlength=2),
            tf.confusion_matrix(x, y),
            tf.confusion_matrix(x, y, 5, tf.float32, weights=y),
        ],
        ints(([1, 3, 1, 0], [1, 2, 1, 3]), ([-1], [0]), ([1], [5])),
    ),
    Case(
        "index_dense_counts",
        lambda tf, x, weights: [
            tf.raw_ops.DenseBincount(input=x, size=3, weights=weights),
            tf.raw_ops.DenseBincount(input=x, size=4, weights=tf.zeros([0]), binary_output=True),
        ],
        lambda rng: [[rng.integers(0, 5, size), normal(rng, *size)] for size in [(9,), (3, 6)]],
        gradients=False,
    ),
    Case(
        "index_sparse_to_dense",
        lambda tf, x, at: [tf.sparse_to_dense(at, [3, 4], x[1:], x[0])],
        with_ints((3,), [[[0, 3], [2, 1]]], [[[2, 1], [0, 3]]], [[[0, 4], [2, 1]]]),
    ),
    Case(
        "index_sparse_to_vector",
        lambda tf, at: tf.sparse_to_dense(at, [4], 7, validate_indices=False),
        ints([[3, 0, 3]], [2], [[]], [[4]]),
    ),
    Case(
        "index_fed_repeats",
        lambda tf, x, counts: tf.repeat(x, counts, 0),
        with_ints((3, 2), [[2, 0, 1]], [[0, 0, 0]], [[2, -1, 1]]),
    ),
    Case(
        "index_top_k",
        lambda tf, x: [
            tf.nn.top_k(x, 3),
            tf.nn.top_k(x),
            tf.nn.top_k(x, 2, index_type=tf.int64).indices,
        ],
        lambda rng: [
            [few_values(rng, 4, 9)],
            [normal(rng, 2, 2, 40, dtype=np.float16)],
            [normal(rng, 3, dtype=np.float64)],
            [normal(rng, 2, 2)],
        ],
    ),
    Case("index_sort", _sorts, lambda rng: [[normal(rng, 4, 7)], [normal(rng, 1)]]),
    Case("index_sort_integers", _sorts, ints([[3, -(2**31), 0, -7]], [[[2, 1], [0, 5]]])),
    Case(
        "index_in_top_k",
        _in_top_k,
        lambda rng: [
            [scores, rng.integers(-1, 5, 30).astype(np.int32)]
            for scores in (few_values(rng, 30, 4), awkward(rng, 30, 4, share=0.05))
        ],
    ),
    Case(
        "index_sets",
        lambda tf, x, y: [tf.unique(x, tf.int64), tf.unique_with_counts(x), tf.setdiff1d(x, y)],
        lambda rng: [
            *ints(([4, 1, 4, 9, 1, 0], [9, 7]), ([], [1]), ([2, 2], []))(rng),
            [np.float32([np.nan, 0, np.nan, -0.0, 2]), np.float32([2])],
        ],
        gradients=False,
    ),
    Case(
        "index_searchsorted",
        lambda tf, x, y: [tf.searchsorted(x, y), tf.searchsorted(x, y, "right", tf.int64)],
        ints(([1, 3, 3, 8], [3, 0, 9]), ([[1, 2], [5, 6]], [[2], [2]])),
    ),
]
