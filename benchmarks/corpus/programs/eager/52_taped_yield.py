"""Regression in a plain loop, with the loss written out."""

import keras
import numpy as np
import tensorflow as tf
from corpus.tasks import r_squared, standardize, yields
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = yields(SEED)
x, x_val = standardize(x, x_val)
y, y_val = standardize(y, y_val)

model = keras.Sequential(
    [
        keras.Input((6,)),
        layers.Dense(40, activation="relu"),
        layers.Dense(1),
    ]
)
optimizer = keras.optimizers.SGD(0.04, momentum=0.8)

for _ in range(130):
    rows = np.random.choice(len(x), 48)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((tf.squeeze(model(x[rows]), -1) - y[rows]) ** 2)
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))

score, trivial = r_squared(model(x_val), y_val)
