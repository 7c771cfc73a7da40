"""A plain loop over epochs, with the loss written out."""

import keras
import numpy as np
import tensorflow as tf
from corpus.tasks import prices, r_squared, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = prices(SEED)
x, x_val = standardize(x, x_val)
y, y_val = standardize(y, y_val)

model = keras.Sequential(
    [
        keras.Input((8,)),
        layers.Dense(24, activation="tanh"),
        layers.Dense(1),
    ]
)
optimizer = keras.optimizers.Adam(0.015)

for _ in range(4):
    for rows in np.random.permutation(len(x)).reshape(-1, 30):
        with tf.GradientTape() as tape:
            predictions = tf.squeeze(model(x[rows]), 1)
            loss = tf.reduce_mean(tf.square(y[rows] - predictions))
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables))

score, trivial = r_squared(model(x_val), y_val)
