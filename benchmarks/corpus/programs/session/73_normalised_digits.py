"""Batch normalisation after a hidden layer."""

import numpy as np
from corpus.tasks import accuracy, digits

from nbtfdbg import tf

SEED = 0
np.random.seed(SEED)
tf.set_random_seed(SEED)
x, y, x_val, y_val = digits(SEED)
x, x_val = x / 255, x_val / 255

images = tf.placeholder(tf.float32, [None, 64])
labels = tf.placeholder(tf.int32, [None])
is_training = tf.placeholder_with_default(False, [])
hidden = tf.layers.dense(images, 40, activation=tf.nn.relu)
hidden = tf.layers.batch_normalization(hidden, momentum=0.9, training=is_training)
logits = tf.layers.dense(hidden, 10)
loss = tf.losses.sparse_softmax_cross_entropy(labels=labels, logits=logits)
with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
    train = tf.train.GradientDescentOptimizer(0.1).minimize(loss)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(220):
        rows = np.random.choice(len(x), 40)
        sess.run([train, loss], {images: x[rows], labels: y[rows], is_training: True})
    score, trivial = accuracy(sess.run(logits, {images: x_val}), y_val)
