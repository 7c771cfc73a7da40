"""The mean of the tokens' embeddings, with the padding left out."""

import numpy as np
from corpus.tasks import accuracy, reviews

from nbtfdbg import tf

SEED = 0
np.random.seed(SEED)
tf.set_random_seed(SEED)
x, y, x_val, y_val = reviews(SEED, classes=3)

tokens = tf.placeholder(tf.int32, [None, None])
labels = tf.placeholder(tf.int32, [None])
table = tf.Variable(tf.random_normal([120, 12], stddev=0.1))
mask = tf.cast(tokens > 0, tf.float32)[:, :, None]
pooled = tf.reduce_sum(tf.nn.embedding_lookup(table, tokens) * mask, 1) / tf.reduce_sum(mask, 1)
logits = tf.layers.dense(pooled, 3)
loss = tf.losses.sparse_softmax_cross_entropy(labels=labels, logits=logits)
train = tf.train.AdamOptimizer(0.01).minimize(loss)

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(150):
        rows = np.random.choice(len(x), 32)
        sess.run([train, loss], {tokens: x[rows], labels: y[rows]})
    score, trivial = accuracy(sess.run(logits, {tokens: x_val}), y_val)
