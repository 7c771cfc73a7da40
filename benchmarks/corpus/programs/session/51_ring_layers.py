"""Two hidden layers part the rings, with RMSProp."""

import numpy as np
from corpus.tasks import accuracy, rings, standardize

from nbtfdbg import tf

SEED = 0
np.random.seed(SEED)
tf.set_random_seed(SEED)
x, y, x_val, y_val = rings(SEED)
x, x_val = standardize(x, x_val)

points = tf.placeholder(tf.float32, [None, 2])
labels = tf.placeholder(tf.float32, [None])
hidden = tf.layers.dense(points, 20, activation=tf.nn.relu)
hidden = tf.layers.dense(hidden, 10, activation=tf.nn.relu)
logits = tf.squeeze(tf.layers.dense(hidden, 1), 1)
loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits))
train = tf.train.RMSPropOptimizer(0.01).minimize(loss)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(300):
        rows = np.random.choice(len(x), 40)
        sess.run([train, loss], {points: x[rows], labels: y[rows]})
    score, trivial = accuracy(sess.run(logits, {points: x_val}), y_val, threshold=0)
