"""Batch normalisation of raw readings, under a convolution."""

import keras
import numpy as np
import tensorflow as tf
from corpus.tasks import accuracy, gestures
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = gestures(SEED)

model = keras.Sequential(
    [
        keras.Input((16, 3)),
        layers.BatchNormalization(momentum=0.85),
        layers.Conv1D(12, 5, activation="relu"),
        layers.GlobalAveragePooling1D(),
        layers.Dense(4, activation="softmax"),
    ]
)
loss_fn = keras.losses.SparseCategoricalCrossentropy()
optimizer = keras.optimizers.Adam(0.012)


@tf.function
def train_step(readings, labels):
    with tf.GradientTape() as tape:
        loss = loss_fn(labels, model(readings, training=True))
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))


for _ in range(6):
    for rows in np.random.permutation(len(x)).reshape(-1, 25):
        train_step(x[rows], y[rows])

score, trivial = accuracy(model(x_val), y_val)
