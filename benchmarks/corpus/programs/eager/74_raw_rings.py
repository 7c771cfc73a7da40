"""Raw variables and a hand-written update, in a compiled step."""

import keras
import numpy as np
import tensorflow as tf
from corpus.tasks import accuracy, rings, standardize

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = rings(SEED)
x, x_val = standardize(x, x_val)

w1, b1 = tf.Variable(tf.random.normal([2, 24], stddev=0.8)), tf.Variable(tf.zeros(24))
w2, b2 = tf.Variable(tf.random.normal([24, 2], stddev=0.2)), tf.Variable(tf.zeros(2))
variables = [w1, b1, w2, b2]
learning_rate = 0.3


def model(points):
    return tf.nn.relu(points @ w1 + b1) @ w2 + b2


@tf.function
def train_step(points, labels):
    with tf.GradientTape() as tape:
        logits = model(points)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    for variable, gradient in zip(variables, tape.gradient(loss, variables)):
        variable.assign_sub(learning_rate * gradient)
    return loss


for _ in range(300):
    rows = np.random.choice(len(x), 50)
    train_step(x[rows], y[rows])

score, trivial = accuracy(model(x_val), y_val)
