"""Batch normalisation of raw columns, with its update ops."""

import numpy as np
from corpus.tasks import accuracy, customers

from nbtfdbg import tf

SEED = 0
np.random.seed(SEED)
tf.set_random_seed(SEED)
x, y, x_val, y_val = customers(SEED, shares=(0.34, 0.33, 0.33))

features = tf.placeholder(tf.float32, [None, 12])
labels = tf.placeholder(tf.int32, [None])
is_training = tf.placeholder_with_default(False, [])
hidden = tf.layers.batch_normalization(features, momentum=0.9, training=is_training)
hidden = tf.layers.dense(hidden, 32, activation=tf.nn.relu)
logits = tf.layers.dense(hidden, 3)
loss = tf.losses.sparse_softmax_cross_entropy(labels=labels, logits=logits)
with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
    train = tf.train.AdamOptimizer(0.005).minimize(loss)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(200):
        rows = np.random.choice(len(x), 48)
        sess.run([train, loss], {features: x[rows], labels: y[rows], is_training: True})
    score, trivial = accuracy(sess.run(logits, {features: x_val}), y_val)
