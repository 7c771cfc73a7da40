"""`tf.contrib`, and the functions that programs take from `tensorflow.python`."""

import numpy as np
import pytest
from support.running import evaluate

from nbtfdbg import tf
from nbtfdbg.tf._api import private_names

layers = tf.contrib.layers
ROWS = np.float32([[1, 2], [3, 8]])


def started():
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    return session


def test_layers_name_and_share_their_variables_as_contrib_does():
    def network():
        x = layers.conv2d(tf.ones([2, 8, 8, 1]), 3, 3, 2, normalizer_fn=layers.batch_norm)
        x = layers.conv2d_transpose(layers.max_pool2d(x, 2), 5, 2, stride=3, scope="up")
        x = layers.dropout(layers.flatten(layers.avg_pool2d(x, 2)), 0.9, is_training=False)
        return layers.fully_connected(layers.fully_connected(x, 4), 2, biases_initializer=None)

    with tf.variable_scope("net"):
        first = network()
    with tf.variable_scope("net", reuse=True):
        second = network()
    assert {v.op.name: v.shape.as_list() for v in tf.global_variables()} == {
        "net/Conv/weights": [3, 3, 1, 3],
        "net/Conv/BatchNorm/beta": [3],
        "net/Conv/BatchNorm/moving_mean": [3],
        "net/Conv/BatchNorm/moving_variance": [3],
        "net/up/weights": [2, 2, 5, 3],
        "net/up/biases": [5],
        "net/fully_connected/weights": [45, 4],
        "net/fully_connected/biases": [4],
        "net/fully_connected_1/weights": [4, 2],
    }
    np.testing.assert_array_equal(*started().run([first, second]))


def test_a_layer_ends_in_relu_and_its_penalty_is_collected():
    weights = tf.constant_initializer([[1, -1], [1, -1]])
    output = layers.fully_connected(
        ROWS, 2, weights_initializer=weights, weights_regularizer=layers.l2_regularizer(0.5)
    )
    value, penalty = started().run([output, tf.losses.get_regularization_loss()])
    assert value.tolist() == [[3, 0], [11, 0]] and penalty == 1


def test_regularizers():
    assert evaluate(layers.apply_regularization(layers.l1_regularizer(0.5), [ROWS, -ROWS])) == 14
    assert layers.l2_regularizer(0.0)(ROWS) is None
    with pytest.raises(ValueError, match="negative"):
        layers.l2_regularizer(-1.0)


def test_initializers_have_contribs_spread():
    makers = layers.xavier_initializer(seed=1), layers.variance_scaling_initializer(seed=1)
    uniform, normal = evaluate([make([200, 400]) for make in makers])
    assert abs(uniform).max() == pytest.approx((6 / 600) ** 0.5, rel=0.002)
    assert abs(normal).max() == pytest.approx(2 * (1.3 * 2 / 200) ** 0.5, rel=0.002)


@pytest.mark.parametrize("collection", [None, tf.GraphKeys.UPDATE_OPS])
@pytest.mark.parametrize(("fused", "variance"), [(None, [1.5, 9.5]), (False, [1, 5])])
def test_batch_norm_moves_its_averages(collection, fused, variance):
    is_training = tf.placeholder(tf.bool, [])
    output = layers.batch_norm(
        ROWS, 0.5, updates_collections=collection, is_training=is_training, fused=fused
    )
    updates, session = tf.get_collection(tf.GraphKeys.UPDATE_OPS), started()
    assert len(updates) == (2 if collection else 0)
    value, _ = session.run([output, updates], {is_training: True})
    np.testing.assert_allclose(value, [[-1, -1], [1, 1]], atol=1e-3)
    session.run([output, updates], {is_training: False})
    np.testing.assert_allclose(session.run(tf.global_variables()[1:]), [[1, 2.5], variance])


@pytest.mark.parametrize("zero_debias", [False, True])
def test_a_moving_average_is_tensorflows(real_tf, zero_debias):
    from tensorflow.python.training import moving_averages

    def history(api, functions):
        with api.Graph().as_default(), api.Session() as session:
            average, value = api.Variable([0.0, 0.0], name="mean"), api.placeholder("float32", [2])
            update = functions.assign_moving_average(average, value, 0.9, zero_debias)
            session.run(api.global_variables_initializer())
            values = [session.run(update, {value: row}) for row in ROWS]
            return values, [variable.name for variable in api.global_variables()]

    ours, theirs = history(tf, private_names), history(real_tf, moving_averages)
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-5)
    assert ours[1] == theirs[1]


def test_with_dependencies():
    count = tf.Variable(0)
    output, session = private_names.with_dependencies([count.assign_add(1)], 7), started()
    assert (session.run(output), session.run(count)) == (7, 1)


def test_what_contrib_lacks_is_not_sought_in_tensorflow_2():
    with pytest.raises(AttributeError, match=r"no tf\.contrib\.seq2seq\..* TensorFlow 2 has none"):
        _ = tf.contrib.seq2seq
