"""A convolutional network from `tf.layers`."""

import numpy as np
from corpus.tasks import accuracy, digits

from nbtfdbg import tf

SEED = 0
np.random.seed(SEED)
tf.set_random_seed(SEED)
x, y, x_val, y_val = digits(SEED, (8, 8, 1))
x, x_val = x / 255, x_val / 255

images = tf.placeholder(tf.float32, [None, 8, 8, 1])
labels = tf.placeholder(tf.int32, [None])
hidden = tf.layers.conv2d(images, 8, 3, padding="same", activation=tf.nn.relu)
hidden = tf.layers.flatten(tf.layers.max_pooling2d(hidden, 2, 2))
logits = tf.layers.dense(hidden, 10)
loss = tf.losses.sparse_softmax_cross_entropy(labels=labels, logits=logits)
train = tf.train.RMSPropOptimizer(0.006).minimize(loss)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(250):
        rows = np.random.choice(len(x), 32)
        sess.run([train, loss], {images: x[rows], labels: y[rows]})
    score, trivial = accuracy(sess.run(logits, {images: x_val}), y_val)
