"""Two towers learn to match the top of an image with its bottom."""

import keras
import numpy as np
import tensorflow as tf
from corpus.tasks import accuracy, digits
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, _, x_val, _ = digits(SEED)
x, x_val = x / 255, x_val / 255


def tower():
    return keras.Sequential(
        [
            keras.Input((32,)),
            layers.Dense(48, activation="relu"),
            layers.Dense(12),
            layers.UnitNormalization(),
        ]
    )


top, bottom = tower(), tower()
variables = top.trainable_variables + bottom.trainable_variables
optimizer = keras.optimizers.Adam(0.006)


def similarities(images):
    return tf.matmul(top(images[:, :32]), bottom(images[:, 32:]), transpose_b=True) / 0.15


@tf.function
def train_step(images):
    with tf.GradientTape() as tape:
        logits = similarities(images)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=tf.range(48), logits=logits)
        loss = tf.reduce_mean(losses)
    optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))


for _ in range(200):
    train_step(x[np.random.choice(len(x), 48, replace=False)])

groups = [similarities(group) for group in x_val.reshape(-1, 30, 64)]
score, trivial = accuracy(np.concatenate(groups), np.arange(len(x_val)) % 30)
