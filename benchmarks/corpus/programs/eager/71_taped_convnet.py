"""A compiled step on images, with dropout."""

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
        layers.Conv2D(8, 3, activation="relu"),
        layers.Flatten(),
        layers.Dropout(0.2),
        layers.Dense(10),
    ]
)
loss_fn = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
optimizer = keras.optimizers.Adam(0.006)


@tf.function
def train_step(images, labels):
    with tf.GradientTape() as tape:
        loss = loss_fn(labels, model(images, training=True))
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))
    return loss


for _ in range(160):
    rows = np.random.choice(len(x), 32)
    train_step(x[rows], y[rows])

score, trivial = accuracy(model(x_val), y_val)
