"""Small programs to dump, and ways to look at the result."""

import types

import numpy as np

from nbtfdbg import DebugDumpDir, tf

X = np.array([[1, 2], [3, 4]], np.float32)
BAD_X = np.array([[1, 2], [-3, 1]], np.float32)


def log_model(use_resource=True):
    """Trains `w` so that `log(x @ w)` is small. `BAD_X` makes `model/log` NaN."""
    x = tf.placeholder(tf.float32, [None, 2], name="x")
    w = tf.Variable([[1.0], [0.5]], name="w", use_resource=use_resource)
    with tf.name_scope("model"):
        log = tf.log(tf.matmul(x, w, name="score"), name="log")
    loss = tf.reduce_mean(tf.square(log, name="sq"), name="loss")
    train = tf.train.GradientDescentOptimizer(0.1).minimize(loss, name="train")
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    return types.SimpleNamespace(x=x, w=w, loss=loss, train=train, session=session)


def run_folders(root):
    return sorted(root.glob("run_*"))


def last_dump(root):
    return DebugDumpDir(run_folders(root)[-1])


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def dumped_nodes(root):
    return {datum.node_name for datum in last_dump(root).dumped_tensor_data}
