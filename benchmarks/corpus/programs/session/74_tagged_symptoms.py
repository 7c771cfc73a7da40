"""Several labels, with dropout."""

import numpy as np
from corpus.tasks import accuracy, standardize, symptoms

from nbtfdbg import tf

SEED = 0
np.random.seed(SEED)
tf.set_random_seed(SEED)
x, y, x_val, y_val = symptoms(SEED)
x, x_val = standardize(x, x_val)

features = tf.placeholder(tf.float32, [None, 10])
labels = tf.placeholder(tf.float32, [None, 5])
drop = tf.placeholder_with_default(0.0, [])
hidden = tf.nn.dropout(tf.layers.dense(features, 32, activation=tf.nn.relu), rate=drop)
logits = tf.layers.dense(hidden, 5)
loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits))
train = tf.train.RMSPropOptimizer(0.01).minimize(loss)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(250):
        rows = np.random.choice(len(x), 32)
        sess.run([train, loss], {features: x[rows], labels: y[rows], drop: 0.2})
    score, trivial = accuracy(sess.run(logits, {features: x_val}), y_val, threshold=0)
