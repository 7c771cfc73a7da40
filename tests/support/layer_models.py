"""Small models of layers and cells. As a program, this saves what TensorFlow makes of them."""

import sys
import zlib
from pathlib import Path

import numpy as np

LENGTHS = [4, 2, 0]
MODELS = {}


def model(*shape):
    return lambda build: MODELS.setdefault(build.__name__, (build, shape))


@model(3, 4, 5)
def dense(tf, x):
    def penalty(w):
        return 0.1 * tf.nn.l2_loss(w)

    first = tf.layers.dense(x, 6, tf.nn.relu, kernel_regularizer=penalty)
    flat = tf.layers.flatten(first)
    second = tf.layers.dense(flat, 5, "tanh", use_bias=False, activity_regularizer=penalty)
    shared = tf.layers.Dense(5, name="shared", bias_regularizer=penalty)
    frozen = tf.layers.dense(shared(shared(second)), 2, trainable=False, name="head")
    return first, frozen, tf.layers.Dense(5, name="shared").apply(second)


@model(3, 5)
def reuse(tf, x):
    def network(x, reuse):
        with tf.variable_scope("net", reuse=reuse, regularizer=tf.nn.l2_loss):
            return tf.layers.dense(tf.layers.dense(x, 4), 5)

    named = tf.layers.dense(x, 5, name="named")
    again = tf.layers.dense(named, 5, name="named", reuse=True)
    unnamed = tf.layers.dense(tf.layers.dense(x, 5), 5, reuse=True)
    return network(network(network(x, None), True), tf.AUTO_REUSE), again, unnamed


@model(2, 9, 3)
def sequences(tf, x):
    return (
        tf.layers.conv1d(x, 4, 3, 2, "same", activation=tf.tanh),
        tf.layers.conv1d(x, 2, 2, dilation_rate=3),
        tf.layers.conv1d(x, 2, 3, padding="causal", dilation_rate=2),
        tf.layers.separable_conv1d(x, 4, 3, strides=2, depth_multiplier=2),
        tf.layers.max_pooling1d(x, 2, 2),
        tf.layers.average_pooling1d(x, 3, 2, "same"),
    )


@model(2, 7, 6, 3)
def images(tf, x):
    return (
        tf.layers.conv2d(x, 4, (3, 2), (2, 1), "SAME", activation=tf.nn.relu),
        tf.layers.Conv2D(2, 2, dilation_rate=2, use_bias=False)(x),
        tf.layers.conv2d_transpose(x, 2, 3, 2),
        tf.layers.conv2d_transpose(x, 2, [4, 1], 2, "same"),
        tf.layers.conv2d_transpose(x, 2, 1, 2),
        tf.layers.separable_conv2d(x, 4, 3, padding="same", depth_multiplier=2),
        tf.layers.max_pooling2d(x, [3, 2], 2, "same"),
        tf.layers.average_pooling2d(x, 2, 2),
        tf.layers.flatten(x, data_format="channels_first"),
    )


@model(2, 4, 4, 3, 2)
def volumes(tf, x):
    return (
        tf.layers.conv3d(x, 3, 2, padding="same"),
        tf.layers.conv3d_transpose(x, 2, 2, 2),
        tf.layers.max_pooling3d(x, 2, 2),
        tf.layers.average_pooling3d(x, 2, 1),
    )


@model(4, 3, 2, 5)
def normalization(tf, x):
    yes, no = (tf.placeholder_with_default(mode, []) for mode in (True, False))
    normalize, rows = tf.layers.batch_normalization, tf.layers.flatten(x)
    modes = [normalize(y, training=mode) for y in (x, rows) for mode in (True, False, yes, no)]
    return (
        *modes,
        normalize(x, 1, 0.5, center=False, scale=False, training=True),
        normalize(x, 2, 0.5, training=True),
        normalize(x, [1, 3], 0.5, training=yes),
        normalize(x, momentum=0.5, fused=False, training=True),
        normalize(x, momentum=0.5, trainable=False, training=True),
        tf.layers.dropout(x, 0.5, training=no),
        tf.layers.dropout(x, 0.3, seed=7, training=True),
    )


@model(3, 4, 5)
def cells(tf, x):
    rnn = tf.nn.rnn_cell
    kinds = [
        rnn.BasicRNNCell(3, tf.nn.relu),
        rnn.GRUCell(3),
        rnn.BasicLSTMCell(3, 0.5),
        rnn.BasicLSTMCell(2, state_is_tuple=False, name="joined"),
        rnn.LSTMCell(4, True, cell_clip=0.4, num_proj=2, proj_clip=0.1),
    ]
    return [tf.nn.dynamic_rnn(cell, x, LENGTHS, dtype=tf.float32) for cell in kinds]


@model(3, 4, 5)
def stacked_cells(tf, x):
    rnn = tf.nn.rnn_cell
    kept = tf.placeholder_with_default(1.0, [])
    inner = [
        rnn.ResidualWrapper(rnn.GRUCell(5)),
        rnn.DropoutWrapper(rnn.LSTMCell(3, name="top"), kept, kept, kept),
    ]
    cell = rnn.MultiRNNCell(inner)
    _, state = tf.nn.dynamic_rnn(cell, x, dtype=tf.float32, scope="encoder")
    with tf.variable_scope("decoder"):
        by_time = tf.transpose(x, [1, 0, 2])
        decoded = tf.nn.dynamic_rnn(cell, by_time, initial_state=state, time_major=True)
    repeated = rnn.MultiRNNCell([rnn.BasicLSTMCell(5)] * 2)
    return decoded, tf.nn.static_rnn(repeated, tf.unstack(x, axis=1), dtype=tf.float32)


@model(3, 4, 5)
def both_ways(tf, x):
    rnn, steps = tf.nn.rnn_cell, tf.unstack(x, axis=1)
    results = []
    for name, lengths in ("ragged", LENGTHS), ("whole", None):
        settings = {"sequence_length": lengths, "dtype": tf.float32}
        with tf.variable_scope(name):
            results += [
                tf.nn.bidirectional_dynamic_rnn(rnn.GRUCell(2), rnn.LSTMCell(3), x, **settings),
                tf.nn.static_bidirectional_rnn(
                    rnn.BasicRNNCell(2), rnn.BasicRNNCell(3), steps, **settings
                ),
            ]
    return results


@model(3, 4, 5)
def own_cells(tf, x):
    class Leaky(tf.nn.rnn_cell.RNNCell):
        state_size = output_size = 2

        def call(self, inputs, state):
            state = 0.5 * state + tf.layers.dense(inputs, 2) * tf.get_variable("gain", [2])
            return state, state

    class Scale(tf.layers.Layer):
        def build(self, shape):
            self.factor = self.add_weight("factor", [int(shape[-1])])

        def call(self, inputs):
            return inputs * self.factor

    return (
        tf.nn.dynamic_rnn(Leaky(), Scale()(x), dtype=tf.float32),
        tf.nn.static_rnn(Leaky(), tf.unstack(x, axis=1), dtype=tf.float32, scope="unrolled"),
    )


def _values_for(name, shape):
    values = np.random.default_rng(zlib.crc32(name.encode())).normal(0, 0.5, shape)
    return (np.abs(values) if "variance" in name else values).astype(np.float32)


def results_of(tf, name, prepare):
    """Everything to compare, by label. `prepare(session)` gives the variables their values."""
    build, shape = MODELS[name]
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, [None, *shape[1:]])
        outputs = tf.nest.flatten(build(tf, x))
        sources = [x, *tf.trainable_variables()]
        gradients = tf.gradients([tf.sin(y) for y in outputs], sources)
        fetches = {f"output {i}": y for i, y in enumerate(outputs)}
        fetches |= {f"gradient {v.name}": g for v, g in zip(sources, gradients)}
        fetches["penalty"] = tf.losses.get_regularization_loss()
        session.run(tf.global_variables_initializer())
        biases = [v for v in tf.global_variables() if v.name.endswith("bias:0")]
        results = {f"initial {v.name}": session.run(v) for v in biases}
        prepare(session)
        feed = {x: _values_for(name, shape)}
        results |= session.run(fetches, feed)
        session.run(tf.get_collection(tf.GraphKeys.UPDATE_OPS), feed)
        results |= session.run({f"variable {v.name}": v for v in tf.global_variables()})
        results["order"] = [v.name for v in tf.global_variables()]
        results["last sizes"] = [y.shape.as_list()[-1] for y in outputs]
        return results


if __name__ == "__main__":
    import tensorflow.compat.v1 as tf

    tf.disable_v2_behavior()
    for name in MODELS:
        path = str(Path(sys.argv[1], name))

        def randomize_and_save(session, path=path):
            for variable in tf.global_variables():
                variable.load(_values_for(variable.name, variable.shape.as_list()), session)
            tf.train.Saver().save(session, path, write_meta_graph=False)

        np.savez(path, **results_of(tf, name, randomize_and_save))
