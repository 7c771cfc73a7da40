"""Layers and recurrent cells."""

import numpy as np
import pytest
from support.layer_models import MODELS, results_of
from support.legacy_keras import run_with_legacy_keras
from support.oracle import assert_same_values

from nbtfdbg import tf


@pytest.fixture(scope="module")
def tensorflow_results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layers")
    run_with_legacy_keras("layer_models", folder)
    return folder


@pytest.mark.parametrize("name", MODELS)
def test_a_checkpoint_from_tensorflow_gives_its_results(tensorflow_results, name):
    def restore(session):
        tf.train.Saver().restore(session, str(tensorflow_results / name))

    got, expected = results_of(tf, name, restore), np.load(tensorflow_results / f"{name}.npz")
    assert sorted(got) == sorted(expected)
    for label, value in got.items():
        assert_same_values(value, expected[label], 3e-4, label)


def _run(fetches):
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        return session.run(fetches)


@pytest.mark.parametrize(
    "layer",
    [
        lambda x, **kw: tf.layers.conv2d(x, 2, 3, 2, "same", **kw),
        lambda x, **kw: tf.layers.conv2d_transpose(x, 2, 3, 2, **kw),
        lambda x, **kw: tf.layers.separable_conv2d(x, 2, 2, dilation_rate=2, **kw),
        lambda x, reuse, name, **kw: tf.layers.max_pooling2d(x, 2, 2, **kw),
    ],
)
def test_channels_may_come_first(layer):
    x = np.random.default_rng(0).standard_normal((2, 5, 6, 3), np.float32)
    last = layer(x, name="shared", reuse=None, data_format="channels_last")
    first = layer(x.transpose(0, 3, 1, 2), name="shared", reuse=True, data_format="channels_first")
    last, first = _run([last, first])
    np.testing.assert_allclose(first.transpose(0, 2, 3, 1), last, atol=1e-5)


@pytest.mark.parametrize("is_variational", [False, True])
def test_dropout_of_a_cell_spares_its_memory(is_variational):
    lstm = tf.nn.rnn_cell.BasicLSTMCell(40)
    cell = tf.nn.rnn_cell.DropoutWrapper(lstm, 1, 0.5, 0.5, is_variational, None, tf.float32, 1)
    outputs, state = _run(tf.nn.dynamic_rnn(cell, tf.ones([2, 5, 3]), dtype=tf.float32))
    assert 0.25 < np.mean(outputs == 0) < 0.75
    assert np.all((outputs == 0) == (outputs[0, 0] == 0)) == is_variational
    assert np.any(state.h == 0) and np.all(state.c != 0)
    assert cell.trainable_variables == tf.trainable_variables()


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda x: tf.layers.dense(tf.placeholder(tf.float32, [2, None]), 3), "size of axis -1"),
        (lambda x: tf.layers.dense(x, 3, "rleu"), "names no activation"),
        (lambda x: tf.layers.conv2d(x, 3, 3), "batch of rank 4"),
        (lambda x: tf.layers.conv1d(x, 3, [3, 3]), "kernel_size"),
        (lambda x: tf.layers.max_pooling1d(x, 2, 2, "full"), "'valid' or 'same'"),
        (lambda x: [tf.layers.dense(x, 3, name="twice") for _ in "ab"], "already exists"),
        (lambda x: tf.nn.dynamic_rnn(tf.nn.rnn_cell.GRUCell(2), x), "dtype"),
        (lambda x: tf.nn.dynamic_rnn(tf.nn.rnn_cell.GRUCell(2), x[0], dtype=x.dtype), "batch, t"),
        (lambda x: tf.nn.static_rnn(tf.nn.rnn_cell.GRUCell(2), x), "tf.unstack"),
        (lambda x: tf.nn.rnn_cell.LSTMCell(2)(x[0], x[0]), "pair"),
    ],
)
def test_mistakes_are_named(build, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        build(tf.ones([2, 4, 3]))
