"""Every step takes the whole of a small table."""

import keras
import tensorflow as tf
from corpus.tasks import accuracy, irises, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = irises(SEED)
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((4,)),
        layers.Dense(12, activation="relu"),
        layers.Dense(3, activation="softmax"),
    ]
)
loss_fn = keras.losses.SparseCategoricalCrossentropy()
optimizer = keras.optimizers.SGD(0.2)

for _ in range(120):
    with tf.GradientTape() as tape:
        loss = loss_fn(y, model(x, training=True))
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

score, trivial = accuracy(model(x_val), y_val)
