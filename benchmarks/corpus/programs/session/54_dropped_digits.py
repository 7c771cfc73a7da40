"""A wide layer with dropout, and Adagrad."""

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
drop = tf.placeholder_with_default(0.0, [])
hidden = tf.nn.dropout(tf.layers.dense(images, 100, activation=tf.nn.relu), rate=drop)
logits = tf.layers.dense(hidden, 10)
loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
train = tf.train.AdagradOptimizer(0.15).minimize(loss)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(240):
        rows = np.random.choice(len(x), 50)
        sess.run([train, loss], {images: x[rows], labels: y[rows], drop: 0.4})
    score, trivial = accuracy(sess.run(logits, {images: x_val}), y_val)
