"""Regression by raw variables, with Adam and a penalty."""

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
w1 = tf.Variable(tf.truncated_normal([6, 48], stddev=0.3))
hidden = tf.nn.relu(tf.matmul(features, w1) + tf.Variable(tf.zeros([48])))
w2 = tf.Variable(tf.truncated_normal([48, 1], stddev=0.15))
predictions = tf.squeeze(tf.matmul(hidden, w2) + tf.Variable(tf.zeros([1])), 1)
loss = tf.reduce_mean(tf.squared_difference(predictions, targets))
loss += 0.0001 * tf.nn.l2_loss(w1)
train = tf.train.AdamOptimizer(0.01).minimize(loss)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(250):
        rows = np.random.choice(len(x), 48)
        sess.run([train, loss], {features: x[rows], targets: y[rows]})
    score, trivial = r_squared(sess.run(predictions, {features: x_val}), y_val)
