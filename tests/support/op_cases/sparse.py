"""Sparse and ragged tensors, and feature crosses."""

import numpy as np
from support.oracle import Case, awkward, normal


def _matrices(rng):
    return [[normal(rng, 5, 4) * (rng.random((5, 4)) < share) for _ in "ab"] for share in (0.4, 1)]


def _parts(*tensors):
    return [(x.indices, x.values, x.dense_shape) for x in tensors]


def _on_sparse(function):
    return lambda tf, *dense: function(tf, *dense, *map(tf.sparse.from_dense, dense))


def _layout(tf, x, y, a, b):
    filled, was_empty = tf.sparse.fill_empty_rows(tf.sparse.slice(a, [0, 3], [9, 1]), y[0, 0])
    return was_empty, _parts(
        filled,
        tf.sparse.reorder(tf.SparseTensor(a.indices[::-1], a.values, a.dense_shape)),
        tf.sparse.transpose(a),
        tf.sparse.reshape(a, [2, -1, 2]),
        tf.sparse.slice(a, [1, 1], [2, 9]),
        tf.sparse.retain(a, a.values > 0),
    )


def _joined(tf, x, y, a, b):
    narrow = tf.sparse.slice(b, [0, 0], [2, 2])
    joined = [tf.sparse.concat(axis, [a, b]) for axis in (0, -1)]
    joined.append(tf.sparse.concat(1, [narrow, a], expand_nonconcat_dim=True))
    ids = a.with_values(a.indices[:, 1] // 2)
    return _parts(*joined), tf.sparse.reduce_max(a, 1), tf.sparse.to_indicator(ids, 3), tf.shape(a)


def _arithmetic(tf, x, y, a, b):
    return [
        tf.sparse.to_dense(a, 7.0),
        tf.sparse.add(a, y),
        _parts(tf.sparse.add(a, b), tf.sparse.add(a, b, 0.8), tf.cast(a, tf.float64)),
        _parts(a * y[0], a / (y[:, :1] + 9)),
        [
            tf.sparse.reduce_sum(a, axis, keep)
            for axis, keep in [(None, False), (0, False), (-1, True)]
        ],
        tf.sparse.matmul(a, y, adjoint_a=True),
        tf.sparse.matmul(a, y, adjoint_b=True),
        tf.sparse.matmul(y, a, adjoint_b=True),
        tf.sparse.matmul(a, tf.transpose(y)),
    ]


def _embeddings(tf, x, table, a, _):
    ids, weights = a.with_values(a.indices[:, 1]), a.with_values(tf.abs(a.values))
    return [
        tf.nn.embedding_lookup_sparse(table, ids, given, combiner=combiner)
        for given in (None, weights)
        for combiner in ("sum", "mean", "sqrtn")
    ]


def _sequences(rng):
    def padded(*shape):
        return rng.integers(1, 4, shape) * (
            np.arange(shape[-1]) < rng.integers(0, 7, (*shape[:-1], 1))
        )

    return [[padded(30, 6), padded(30, 5)], [padded(2, 3, 6), padded(2, 3, 6)]]


def _crosses(tf, x, y, a, b):
    columns = [a, b.with_values(tf.as_string(b.values))]
    return [
        tf.raw_ops.SparseCross(
            indices=[s.indices for s in columns],
            values=[s.values if dtype == tf.int64 else tf.as_string(s.values) for s in columns],
            shapes=[s.dense_shape for s in columns],
            dense_inputs=[x[:, :2] - 2 if dtype == tf.int64 else tf.as_string(x[:, :2])],
            hashed_output=dtype == tf.int64,
            num_buckets=buckets,
            hash_key=0xDECAFCAFFE,
            out_type=dtype,
            internal_type=dtype,
        )
        for dtype, buckets in [(tf.int64, 0), (tf.int64, 1000), (tf.string, 0)]
    ]


def _ragged(tf, values):
    ops = tf.raw_ops
    outer, inner = np.array([0, 2, 2, 3]), np.array([0, 1, 1, 5])
    layouts = [
        ([inner], ["ROW_SPLITS"], -1),
        ([outer, inner], ["ROW_SPLITS"] * 2, [4, -1, 2, -1]),
        ([np.array(4), np.array([0, 0, 0, 2, 2])], ["FIRST_DIM_SIZE", "VALUE_ROWIDS"], [3, 4, 2]),
    ]
    return [
        ops.RaggedTensorToSparse(rt_nested_splits=[outer, inner], rt_dense_values=values),
        ops.RaggedRange(starts=[0, 5, 9], limits=[4, 5, 0], deltas=[3, 1, -2]),
        ops.RaggedRange(starts=0.5, limits=[3.0, 0.0], deltas=0.75),
        ops.RaggedGather(
            params_nested_splits=[outer, inner],
            params_dense_values=values,
            indices=[[2, 0], [1, 2]],
            OUTPUT_RAGGED_RANK=3,
        ),
        [
            ops.RaggedTensorToTensor(
                shape=tf.constant(shape),
                values=values,
                default_value=9.0,
                row_partition_tensors=partitions,
                row_partition_types=kinds,
            )
            for partitions, kinds, shape in layouts
        ],
    ]


def _with_nothing(rng):
    return [*_matrices(rng), [np.zeros((5, 4), np.float32)] * 2]


CASES = [
    Case("sparse_layout", _on_sparse(_layout), _with_nothing),
    Case("sparse_joined", _on_sparse(_joined), _with_nothing, gradients=False),
    Case("sparse_arithmetic", _on_sparse(_arithmetic), _with_nothing),
    Case(
        "sparse_embeddings",
        _on_sparse(_embeddings),
        lambda rng: [
            [x + np.eye(5, 1, dtype=np.float32)[::-1] + (x[:, :1] == 0), y]
            for x, y in _matrices(rng)
        ],
    ),
    Case(
        "sparse_edit_distance",
        _on_sparse(lambda tf, x, y, a, b: [tf.edit_distance(a, b, flag) for flag in (True, False)]),
        _sequences,
    ),
    Case("sparse_crosses", _on_sparse(_crosses), lambda rng: _sequences(rng)[:1]),
    Case(
        "sparse_buckets",
        lambda tf, x: tf.raw_ops.Bucketize(input=x, boundaries=[-1.0, 0.0, 0.3, 1.0]),
        lambda rng: [[awkward(rng, 50)], [rng.integers(-3, 3, (4, 4))]],
    ),
    Case("ragged", _ragged, lambda rng: [[awkward(rng, 5, 2)]], gradients=False),
]
