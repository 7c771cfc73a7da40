"""Saving and restoring, each engine through files of its own."""

import functools
import tempfile
import uuid

import numpy as np
from support.oracle import Case, awkward

_folder = functools.cache(tempfile.TemporaryDirectory)


def new_prefix():
    return f"{_folder().name}/{uuid.uuid4().hex}"


def matrices(rng):
    return [[awkward(rng, 4, 3), rng.integers(-9, 9, (2,)).astype(np.int64)]]


def merged_shards(tf, x, n):
    raw, prefix = tf.raw_ops, new_prefix()
    shards = [raw.ShardedFilename(basename=prefix, shard=i, num_shards=2) for i in range(2)]
    saves = [
        raw.SaveV2(prefix=shard, tensor_names=names, shape_and_slices=parts, tensors=tensors)
        for shard, names, parts, tensors in [
            (shards[0], ["x", "n"], ["4 3 0,1:-", ""], [x[:1], n]),
            (shards[1], ["x"], ["4 3 1,3:-"], [x[1:]]),
        ]
    ]
    with tf.control_dependencies(saves):
        merge = raw.MergeV2Checkpoints(checkpoint_prefixes=shards, destination_prefix=prefix)
    with tf.control_dependencies([merge]):
        return raw.RestoreV2(
            prefix=prefix,
            tensor_names=["x", "x", "n"],
            shape_and_slices=["", "4 3 0,2:1,2", ""],
            dtypes=[x.dtype, x.dtype, n.dtype],
        )


def old_format(tf, x, n):
    raw, whole, sliced = tf.raw_ops, new_prefix(), new_prefix()
    saves = [
        raw.Save(filename=whole, tensor_names=["n"], data=[n]),
        raw.SaveSlices(
            filename=sliced, tensor_names=["x"], shapes_and_slices=["9 3 2,4:-"], data=[x]
        ),
    ]
    with tf.control_dependencies(saves):
        return (
            raw.Restore(file_pattern=whole, tensor_name="n", dt=n.dtype),
            raw.RestoreSlice(
                file_pattern=sliced, tensor_name="x", shape_and_slice="9 3 3,2:-", dt=x.dtype
            ),
            raw.ShardedFilespec(basename="model", num_shards=3),
        )


def read_for_saving(tf, x, n):
    variable = tf.Variable([1.0, 2.0], use_resource=True)
    with tf.control_dependencies([tf.raw_ops.DisableCopyOnRead(resource=variable.handle)]):
        return variable.read_value()


def missing_checkpoint(tf, x, n):
    return tf.raw_ops.RestoreV2(
        prefix=new_prefix(), tensor_names=["x"], shape_and_slices=[""], dtypes=[x.dtype]
    )


CASES = [
    Case(f"checkpoint_{build.__name__}", build, matrices, gradients=False)
    for build in (merged_shards, old_format, read_for_saving, missing_checkpoint)
]
