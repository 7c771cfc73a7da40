"""Batch normalisation of raw columns."""

import numpy as np
from corpus.tasks import accuracy, tumours

from nbtfdbg import tf

SEED = 0
np.random.seed(SEED)
tf.set_random_seed(SEED)
x, y, x_val, y_val = tumours(SEED)

features = tf.placeholder(tf.float32, [None, 30])
labels = tf.placeholder(tf.int32, [None])
is_training = tf.placeholder_with_default(False, [])
hidden = tf.layers.batch_normalization(features, momentum=0.85, training=is_training)
hidden = tf.layers.dense(hidden, 16, activation=tf.nn.tanh)
logits = tf.layers.dense(hidden, 2)
loss = tf.losses.sparse_softmax_cross_entropy(labels=labels, logits=logits)
with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
    train = tf.train.MomentumOptimizer(0.02, 0.9).minimize(loss)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(180):
        rows = np.random.choice(len(x), 32)
        sess.run([train, loss], {features: x[rows], labels: y[rows], is_training: True})
    score, trivial = accuracy(sess.run(logits, {features: x_val}), y_val)
