"""Three classes through two layers, with momentum."""

import numpy as np
from corpus.tasks import accuracy, customers, standardize

from nbtfdbg import tf

SEED = 0
np.random.seed(SEED)
tf.set_random_seed(SEED)
x, y, x_val, y_val = customers(SEED, shares=(0.5, 0.3, 0.2))
x, x_val = standardize(x, x_val)

features = tf.placeholder(tf.float32, [None, 12])
labels = tf.placeholder(tf.int32, [None])
hidden = tf.layers.dense(features, 40, activation=tf.nn.relu)
hidden = tf.layers.dense(hidden, 20, activation=tf.nn.relu)
logits = tf.layers.dense(hidden, 3)
loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
train = tf.train.MomentumOptimizer(0.03, 0.9).minimize(loss)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(260):
        rows = np.random.choice(len(x), 32)
        sess.run([train, loss], {features: x[rows], labels: y[rows]})
    score, trivial = accuracy(sess.run(logits, {features: x_val}), y_val)
