"""Batch normalisation of raw columns, with validation after each epoch."""

import keras
import numpy as np
import tensorflow as tf
from corpus.tasks import accuracy, tumours
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = tumours(SEED)

model = keras.Sequential(
    [
        keras.Input((30,)),
        layers.BatchNormalization(momentum=0.8),
        layers.Dense(12, activation="tanh"),
        layers.Dense(1, activation="sigmoid"),
    ]
)
loss_fn = keras.losses.BinaryCrossentropy()
optimizer = keras.optimizers.SGD(0.1)
history = []

for _ in range(5):
    for rows in np.array_split(np.random.permutation(len(x)), 12):
        with tf.GradientTape() as tape:
            loss = loss_fn(y[rows, None], model(x[rows], training=True))
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables))
    history.append(float(loss_fn(y_val[:, None], model(x_val))))

score, trivial = accuracy(model(x_val), y_val)
