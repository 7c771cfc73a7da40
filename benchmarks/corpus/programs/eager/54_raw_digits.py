"""Raw variables with one of Keras's optimizers."""

import keras
import numpy as np
import tensorflow as tf
from corpus.tasks import accuracy, digits

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = digits(SEED)
x, x_val = x / 255, x_val / 255

w1, b1 = tf.Variable(tf.random.normal([64, 32], stddev=0.15)), tf.Variable(tf.zeros(32))
w2, b2 = tf.Variable(tf.random.normal([32, 10], stddev=0.15)), tf.Variable(tf.zeros(10))
variables = [w1, b1, w2, b2]
optimizer = keras.optimizers.Adam(0.008)


def model(images):
    return tf.nn.relu(images @ w1 + b1) @ w2 + b2


for _ in range(110):
    rows = np.random.choice(len(x), 40)
    with tf.GradientTape() as tape:
        logits = model(x[rows])
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=y[rows], logits=logits)
        loss = tf.reduce_mean(losses)
    optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))

score, trivial = accuracy(model(x_val), y_val)
