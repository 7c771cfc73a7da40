"""Small training programs that tests record."""

from typing import NamedTuple

import numpy as np

from nbtfdbg import tf


class Training(NamedTuple):
    session: object
    x: object
    y: object
    loss: object
    train: object

    def feed(self, step, rows=16):
        rng = np.random.default_rng(step)
        x = rng.standard_normal((rows, self.x.shape[1]), np.float32)
        return {self.x: x, self.y: x[:, :1] * 2}

    def step(self, step, feed=None):
        return self.session.run([self.loss, self.train], feed or self.feed(step))[0]


def regression(width=8, hidden=16, dropout=0.25, seed=1):
    """A perceptron with dropout and Adam, initialised. Its tensors include `hidden` and `loss`."""
    rng = np.random.default_rng(0)
    x = tf.placeholder(tf.float32, [None, width], name="x")
    y = tf.placeholder(tf.float32, [None, 1], name="y")
    w = tf.Variable(rng.standard_normal((width, hidden), np.float32) / width**0.5, name="w")
    v = tf.Variable(rng.standard_normal((hidden, 1), np.float32) / hidden**0.5, name="v")
    h = tf.identity(tf.nn.dropout(tf.tanh(x @ w), rate=dropout, seed=seed), name="hidden")
    loss = tf.reduce_mean(tf.square(h @ v - y), name="loss")
    train = tf.train.AdamOptimizer(0.01).minimize(loss, name="train")
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    return Training(session, x, y, loss, train)
