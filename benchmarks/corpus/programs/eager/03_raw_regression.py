"""Raw variables, updated by hand."""

import keras
import numpy as np
import tensorflow as tf
from corpus.tasks import r_squared, standardize, yields

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = yields(SEED)
x, x_val = standardize(x, x_val)
y, y_val = standardize(y, y_val)

w1, b1 = tf.Variable(tf.random.normal([6, 32], stddev=0.4)), tf.Variable(tf.zeros(32))
w2, b2 = tf.Variable(tf.random.normal([32, 1], stddev=0.1)), tf.Variable(tf.zeros(1))
variables = [w1, b1, w2, b2]
learning_rate = 0.08


def predict(features):
    hidden = tf.nn.relu(features @ w1 + b1)
    return tf.squeeze(hidden @ w2 + b2, 1)


for _ in range(150):
    rows = np.random.choice(len(x), 64)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(predict(x[rows]) - y[rows]))
    for variable, gradient in zip(variables, tape.gradient(loss, variables)):
        variable.assign_sub(learning_rate * gradient)

score, trivial = r_squared(predict(x_val), y_val)
