"""Raw variables, one-hot labels and dropout."""

import numpy as np
from corpus.tasks import accuracy, digits

from nbtfdbg import tf

SEED = 0
np.random.seed(SEED)
tf.set_random_seed(SEED)
x, y, x_val, y_val = digits(SEED)
x, x_val = x / 255, x_val / 255

images = tf.placeholder(tf.float32, [None, 64])
labels = tf.placeholder(tf.float32, [None, 10])
drop = tf.placeholder_with_default(0.0, [])
w1 = tf.Variable(tf.truncated_normal([64, 48], stddev=0.1))
hidden = tf.nn.relu(tf.matmul(images, w1) + tf.Variable(tf.constant(0.1, shape=[48])))
w2 = tf.Variable(tf.truncated_normal([48, 10], stddev=0.1))
logits = tf.matmul(tf.nn.dropout(hidden, rate=drop), w2) + tf.Variable(tf.zeros([10]))
loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits_v2(labels=labels, logits=logits))
train = tf.train.AdamOptimizer(0.003).minimize(loss)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(250):
        rows = np.random.choice(len(x), 32)
        sess.run([train, loss], {images: x[rows], labels: np.eye(10)[y[rows]], drop: 0.3})
    score, trivial = accuracy(sess.run(logits, {images: x_val}), y_val)
