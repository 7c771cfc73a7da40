"""Training loops, the global step and optimizers that users write."""

import numpy as np
import pytest

from nbtfdbg import tf


@pytest.mark.parametrize("resource", [False, True], ids=["reference", "resource"])
@pytest.mark.parametrize("kind", ["GradientDescent", "Adam", "Adagrad", "RMSProp"])
def test_an_embedding_learns_and_unused_rows_stay(kind, resource):
    table = tf.Variable(np.zeros((4, 2), np.float32), use_resource=resource)
    loss = tf.reduce_mean(tf.square(tf.nn.embedding_lookup(table, [1, 3, 1]) - 2))
    step = tf.train.get_or_create_global_step()
    rate = tf.train.exponential_decay(0.5, step, 20, 0.5)
    train = getattr(tf.train, f"{kind}Optimizer")(rate).minimize(loss, step)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        losses = [session.run([loss, train])[0] for _ in range(60)]
        assert tf.train.global_step(session, step) == 60
        assert not session.run(table)[[0, 2]].any()
    assert losses[0] == 4
    assert losses[-1] < 0.4


@pytest.mark.parametrize("resource", [False, True], ids=["reference", "resource"])
def test_all_gradients_see_the_variables_as_they_were(resource):
    a, b = (tf.Variable(value, use_resource=resource) for value in (2.0, 3.0))
    train = tf.train.GradientDescentOptimizer(1.0).minimize(a * b)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        session.run(train)
        assert session.run([a, b]) == [-1, 1]


def test_a_subclass_and_a_constraint():
    class SignDescent(tf.train.Optimizer):
        def _apply_dense(self, grad, var):
            return var.assign_sub(tf.sign(grad))

    variable = tf.Variable([5.0, 0.5], constraint=tf.nn.relu)
    train = SignDescent(False, "Sign").minimize(tf.square(variable))
    with tf.Session() as session:
        session.run(variable.initializer)
        session.run(train)
        assert session.run(variable).tolist() == [4, 0]


def test_a_loss_that_no_variable_reaches():
    variable = tf.Variable([1.0], name="w")
    with pytest.raises(ValueError, match=r"No gradients.*w:0"):
        tf.train.AdamOptimizer().minimize(tf.cast(tf.argmax(variable), tf.float32))


def test_there_is_one_global_step():
    assert tf.train.get_global_step() is None
    step = tf.Variable(0, trainable=False, name="global_step")
    assert tf.train.get_or_create_global_step() is step
    with pytest.raises(ValueError, match="already exists"):
        tf.train.create_global_step()
