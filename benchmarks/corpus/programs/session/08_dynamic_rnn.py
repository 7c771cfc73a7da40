"""A forecast by a recurrent cell, with clipped gradients."""

import numpy as np
from corpus.tasks import r_squared, standardize, temperatures

from nbtfdbg import tf

SEED = 0
np.random.seed(SEED)
tf.set_random_seed(SEED)
x, y, x_val, y_val = temperatures(SEED)
x, x_val = standardize(x, x_val)
y, y_val = standardize(y, y_val)

windows = tf.placeholder(tf.float32, [None, 12, 1])
targets = tf.placeholder(tf.float32, [None])
_, state = tf.nn.dynamic_rnn(tf.nn.rnn_cell.GRUCell(12), windows, dtype=tf.float32)
predictions = tf.squeeze(tf.layers.dense(state, 1), 1)
loss = tf.reduce_mean(tf.squared_difference(predictions, targets))
variables = tf.trainable_variables()
gradients, _ = tf.clip_by_global_norm(tf.gradients(loss, variables), 5.0)
train = tf.train.AdamOptimizer(0.01).apply_gradients(zip(gradients, variables))

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(120):
        rows = np.random.choice(len(x), 32)
        sess.run([train, loss], {windows: x[rows], targets: y[rows]})
    score, trivial = r_squared(sess.run(predictions, {windows: x_val}), y_val)
