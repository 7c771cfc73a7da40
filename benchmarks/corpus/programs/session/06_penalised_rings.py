"""A binary classifier with batch normalisation and a penalty."""

import numpy as np
from corpus.tasks import accuracy, rings

from nbtfdbg import tf

SEED = 0
np.random.seed(SEED)
tf.set_random_seed(SEED)
x, y, x_val, y_val = rings(SEED)

points = tf.placeholder(tf.float32, [None, 2])
labels = tf.placeholder(tf.float32, [None, 1])
is_training = tf.placeholder(tf.bool, [])
hidden = tf.layers.batch_normalization(points, momentum=0.95, training=is_training)
hidden = tf.layers.dense(hidden, 24, activation=tf.nn.elu)
logits = tf.layers.dense(hidden, 1)
loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits))
loss += 1e-4 * tf.add_n([tf.nn.l2_loss(variable) for variable in tf.trainable_variables()])
update = tf.train.AdagradOptimizer(0.3).minimize(loss)
train = tf.group(update, *tf.get_collection(tf.GraphKeys.UPDATE_OPS))

with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(300):
        rows = np.random.choice(len(x), 64)
        sess.run(train, {points: x[rows], labels: y[rows, None], is_training: True})
    outputs = sess.run(logits, {points: x_val, is_training: False})
    score, trivial = accuracy(outputs, y_val, threshold=0)
