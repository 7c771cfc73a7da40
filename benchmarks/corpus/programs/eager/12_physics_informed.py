"""A network solves u' = cos t, with a tape inside a tape."""

import keras
import numpy as np
import tensorflow as tf
from corpus.tasks import r_squared
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
model = keras.Sequential(
    [
        keras.Input((1,)),
        layers.Dense(20, activation="tanh"),
        layers.Dense(20, activation="tanh"),
        layers.Dense(1),
    ]
)
optimizer = keras.optimizers.Adam(0.01)


@tf.function
def train_step(times):
    with tf.GradientTape() as tape:
        with tf.GradientTape() as inner:
            inner.watch(times)
            height = model(times)
        residual = inner.gradient(height, times) - tf.cos(times)
        loss = tf.reduce_mean(residual**2) + tf.reduce_sum(model(tf.zeros([1, 1])) ** 2)
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))


for _ in range(250):
    train_step(tf.random.uniform([48, 1], -4, 4))

grid = np.linspace(-4, 4, 200, dtype="float32")[:, None]
score, trivial = r_squared(model(grid), np.sin(grid))
