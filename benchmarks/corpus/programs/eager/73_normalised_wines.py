"""Batch normalisation of a small table's raw columns."""

import keras
import numpy as np
import tensorflow as tf
from corpus.tasks import accuracy, wines
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = wines(SEED)

model = keras.Sequential(
    [
        keras.Input((13,)),
        layers.BatchNormalization(momentum=0.85),
        layers.Dense(16, activation="relu"),
        layers.Dense(3, activation="softmax"),
    ]
)
loss_fn = keras.losses.SparseCategoricalCrossentropy()
optimizer = keras.optimizers.SGD(0.08)


@tf.function
def train_step(features, labels):
    with tf.GradientTape() as tape:
        loss = loss_fn(labels, model(features, training=True))
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    return loss


for _ in range(150):
    rows = np.random.choice(len(x), 24)
    train_step(x[rows], y[rows])

score, trivial = accuracy(model(x_val), y_val)
