"""A `tf.Module`, with clipped gradients."""

import keras
import numpy as np
import tensorflow as tf
from corpus.tasks import accuracy, customers, standardize

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = customers(SEED, shares=(0.34, 0.33, 0.33))
x, x_val = standardize(x, x_val)


class Network(tf.Module):
    def __init__(self):
        self.w1 = tf.Variable(tf.random.normal([12, 32], stddev=0.3))
        self.b1 = tf.Variable(tf.zeros(32))
        self.w2 = tf.Variable(tf.random.normal([32, 3], stddev=0.2))

    def __call__(self, features):
        return tf.nn.relu(features @ self.w1 + self.b1) @ self.w2


model = Network()
optimizer = keras.optimizers.SGD(0.3)
for _ in range(100):
    rows = np.random.choice(len(x), 48)
    with tf.GradientTape() as tape:
        logits = model(x[rows])
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=y[rows], logits=logits)
        loss = tf.reduce_mean(losses)
    gradients, _ = tf.clip_by_global_norm(tape.gradient(loss, model.trainable_variables), 2.0)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))

score, trivial = accuracy(model(x_val), y_val)
