"""The program behind tests/storage/version_1.nbtfdbg, which uses every part of the format."""

import linecache

import nbtfdbg

SOURCE = """\
import numpy as np
from nbtfdbg import tf

x = tf.placeholder(tf.float32, [None, 2], name="x")
words = tf.placeholder(tf.string, [None], name="words")
entries = tf.lookup.KeyValueTensorInitializer(["low", "high"], [1.0, 2.0])
scale = tf.identity(tf.lookup.StaticHashTable(entries, 4.0).lookup(words), name="scale")
noise = tf.identity(tf.random_uniform([]), name="noise")
count = tf.py_func(lambda v: np.float32(calls.append(v) or len(calls)), [x], x.dtype, name="count")
_, power = tf.while_loop(lambda i, p: i < 3, lambda i, p: (i + 1, p * 2), [0, count], name="loop")
w = tf.Variable([1.0, 0.5], name="w")
logs = tf.log(x * w, name="logs")
loss = tf.identity(tf.reduce_mean(logs * scale[:, None]) + power, name="loss")
train = tf.train.GradientDescentOptimizer(2**-6).minimize(loss)
picked = tf.gather(w, tf.size(words), name="picked")

with tf.Session() as sess:
    sess.run([tf.global_variables_initializer(), tf.tables_initializer()])
    for step in range(4):
        feed = {x: [[1.0, 2.0], [3.0 - step, 4.0]], words: ["high", "other"]}
        results.append(sess.run([loss, noise, train], feed)[:2])
    for feed in {words: ["a", "b"]}, {words: "of the wrong shape"}:
        try:
            sess.run(picked, feed)
        except (tf.errors.InvalidArgumentError, ValueError):
            pass
"""


def record_example():
    """The recording, the loss and noise that each step gave, and the Python function's calls."""
    names = {"calls": [], "results": []}
    linecache.cache["example.py"] = len(SOURCE), None, SOURCE.splitlines(True), "example.py"
    with nbtfdbg.record() as recording:
        exec(compile(SOURCE, "example.py", "exec"), names)
    return recording, names["results"], names["calls"]
