"""Regression with raw variables and a small penalty."""

import numpy as np
from corpus.tasks import prices, r_squared, standardize

from nbtfdbg import tf

SEED = 0
np.random.seed(SEED)
tf.set_random_seed(SEED)
x, y, x_val, y_val = prices(SEED)
x, x_val = standardize(x, x_val)
y, y_val = standardize(y, y_val)

features = tf.placeholder(tf.float32, [None, 8])
targets = tf.placeholder(tf.float32, [None])
w1 = tf.Variable(tf.random_normal([8, 24], stddev=0.3))
hidden = tf.nn.relu(tf.matmul(features, w1) + tf.Variable(tf.zeros([24])))
w2 = tf.Variable(tf.random_normal([24, 1], stddev=0.2))
predictions = tf.squeeze(tf.matmul(hidden, w2) + tf.Variable(tf.zeros([1])), 1)
loss = tf.reduce_mean(tf.square(predictions - targets))
loss += 0.0005 * (tf.nn.l2_loss(w1) + tf.nn.l2_loss(w2))
train = tf.train.GradientDescentOptimizer(0.03).minimize(loss)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(300):
        rows = np.random.choice(len(x), 32)
        sess.run([train, loss], {features: x[rows], targets: y[rows]})
    score, trivial = r_squared(sess.run(predictions, {features: x_val}), y_val)
