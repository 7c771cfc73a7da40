"""Programs to experiment on. Each takes the module of an engine, and gives a recording."""

import contextlib
import io
import json
import runpy
from pathlib import Path

import numpy as np

import nbtfdbg

X = np.array([[1, 2], [3, 4], [5, 6]], np.float32)
BAD_X = np.array([[1, 2], [3, 4], [-2, 1]], np.float32)  # its last score is exactly 0


def log_steps(tf, batches=(X, BAD_X), use_resource=True, rate=0.0):
    with tf.Graph().as_default(), nbtfdbg.record() as recording, tf.Session() as session:
        x = tf.placeholder(tf.float32, [None, 2], name="x")
        w = tf.Variable([[1.0], [2.0]], name="w", use_resource=use_resource)
        loss = tf.reduce_mean(tf.log(tf.matmul(x, w, name="score"), name="log"), name="loss")
        train = tf.train.GradientDescentOptimizer(rate).minimize(loss, name="train")
        session.run(tf.global_variables_initializer())
        for batch in batches:
            session.run([loss, train], {x: batch})
    return recording


def one_run(build, *arrays):
    """Records `build` of a placeholder for each array, named x0, x1 and so on."""
    tf = nbtfdbg.tf
    with tf.Graph().as_default(), nbtfdbg.record() as recording, tf.Session() as session:
        arrays = [np.asarray(each) for each in arrays]
        inputs = [tf.placeholder(a.dtype, name=f"x{n}") for n, a in enumerate(arrays)]
        fetches = build(*inputs)
        session.run(tf.global_variables_initializer())
        with contextlib.suppress(tf.errors.OpError):
            session.run(fetches, dict(zip(inputs, arrays)))
    return recording


def transformer(tf, steps=2, nudge_at=None):
    """A small form of the benchmark's. Before step `nudge_at`, one weight is changed."""
    workloads = runpy.run_path(Path(__file__).parents[2] / "benchmarks/workloads.py")
    with tf.Graph().as_default(), nbtfdbg.record() as recording, tf.Session() as session:
        fetches, feed = workloads["transformer"](tf, workloads["Sizes"](0.25, -16))
        weight = next(v for v in tf.trainable_variables() if v.op.name == "block1/up/w")
        session.run(tf.global_variables_initializer())
        for step in range(steps):
            if step == nudge_at:
                value = np.array(session.run(weight))
                value[3, 5] += 0.001
                weight.load(value, session)
            session.run(fetches, feed)
    return recording


def shared_case(folder):
    tf = nbtfdbg.tf
    source = (folder / "model.py").read_text()
    source = source.replace("import tensorflow.compat.v1 as tf", "from nbtfdbg import tf")
    quiet = contextlib.redirect_stdout(io.StringIO())
    with tf.Graph().as_default(), nbtfdbg.record() as recording, quiet:
        exec(compile(source, str(folder / "model.py"), "exec"), {})
    return recording


def nonfinite_cases(shared):
    folders = sorted(path.parent for path in shared.glob("faults/*/case.json"))
    return [f for f in folders if json.loads((f / "case.json").read_text())["kind"] == "nonfinite"]
