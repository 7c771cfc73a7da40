"""Regression with momentum and a decaying rate."""

import numpy as np
from corpus.tasks import r_squared, standardize, yields

from nbtfdbg import tf

SEED = 0
np.random.seed(SEED)
tf.set_random_seed(SEED)
x, y, x_val, y_val = yields(SEED)
x, x_val = standardize(x, x_val)
y, y_val = standardize(y, y_val)

features = tf.placeholder(tf.float32, [None, 6])
targets = tf.placeholder(tf.float32, [None])
hidden = tf.layers.dense(features, 40, activation=tf.nn.relu)
predictions = tf.squeeze(tf.layers.dense(hidden, 1), 1)
loss = tf.reduce_mean(tf.square(predictions - targets))
step = tf.train.get_or_create_global_step()
rate = tf.train.exponential_decay(0.02, step, 150, 0.5)
train = tf.train.MomentumOptimizer(rate, 0.9).minimize(loss, global_step=step)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(300):
        rows = np.random.choice(len(x), 32)
        sess.run([train, loss], {features: x[rows], targets: y[rows]})
    score, trivial = r_squared(sess.run(predictions, {features: x_val}), y_val)
