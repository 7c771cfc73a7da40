"""The program behind tests/storage/shared_steps.nbtfdbg, whose series share their steps."""

import linecache

import nbtfdbg

SOURCE = """\
import tensorflow as tf

TOKEN = "not an op"
w = tf.Variable(1.0, name="w")

@tf.function
def alike(x):
    return tf.reduce_sum(tf.math.log(x * float(len(x)), name="logs"), name="loss")

@tf.function
def unlike(x):
    return {f"sum_of_{len(x)}": tf.reduce_sum(x * w, name="total")}

@tf.function
def bump(amount):
    w.assign_add(tf.constant(amount, name="amount"))

for batch in [1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 0.0], [1.0, 1.0, 1.0]:
    alike(tf.constant(batch))
for amount in 1.0, 2.0, 4.0, 1.0, 8.0, 1.0:
    bump(amount)
for batch in [1.0, 2.0], [3.0], [4.0, 5.0]:
    unlike(tf.constant(batch))

with tf.Graph().as_default(), tf.compat.v1.Session() as sess:
    x = tf.compat.v1.placeholder(tf.float32, name="x")
    twice = tf.multiply(x, 2.0, name="twice")
    sess.run(twice, {x: 1.0})
    spare = tf.compat.v1.placeholder(tf.float32, name="spare")
    sess.run(twice, {x: 3.0, spare: 0.0})
"""


def record_traces():
    linecache.cache["traces.py"] = len(SOURCE), None, SOURCE.splitlines(True), "traces.py"
    with nbtfdbg.record() as recording:
        exec(compile(SOURCE, "traces.py", "exec"), {"__name__": "traces"})
    return recording
