"""Weights that start at zero, which is sound with one layer."""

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
logits = tf.matmul(images, tf.Variable(tf.zeros([64, 10]))) + tf.Variable(tf.zeros([10]))
loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
train = tf.train.GradientDescentOptimizer(0.5).minimize(loss)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(200):
        rows = np.random.choice(len(x), 50)
        sess.run(train, {images: x[rows], labels: y[rows]})
    score, trivial = accuracy(sess.run(logits, {images: x_val}), y_val)
