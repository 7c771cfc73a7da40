"""Gradients are summed over four small batches before each update."""

import keras
import numpy as np
import tensorflow as tf
from corpus.tasks import accuracy, digits
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = digits(SEED, (8, 8, 1))
x, x_val = x / 255, x_val / 255

model = keras.Sequential(
    [
        keras.Input((8, 8, 1)),
        layers.Conv2D(6, 3, activation="relu"),
        layers.Flatten(),
        layers.Dense(10),
    ]
)
loss_fn = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
optimizer = keras.optimizers.Adam(0.015)
variables = model.trainable_variables

for _ in range(25):
    totals = [tf.zeros_like(variable) for variable in variables]
    for rows in np.random.choice(len(x), (4, 16)):
        with tf.GradientTape() as tape:
            loss = loss_fn(y[rows], model(x[rows])) / 4
        totals = [a + b for a, b in zip(totals, tape.gradient(loss, variables))]
    optimizer.apply_gradients(zip(totals, variables))

score, trivial = accuracy(model(x_val), y_val)
