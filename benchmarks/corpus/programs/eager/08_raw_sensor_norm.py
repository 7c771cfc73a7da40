"""Batch normalisation of raw columns, in a compiled regression step."""

import keras
import tensorflow as tf
from corpus.tasks import r_squared, standardize, yields
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = yields(SEED)
y, y_val = standardize(y, y_val)

model = keras.Sequential(
    [
        keras.Input((6,)),
        layers.BatchNormalization(momentum=0.9),
        layers.Dense(40, activation="relu"),
        layers.Dense(1),
    ]
)
optimizer = keras.optimizers.RMSprop(0.006)


@tf.function
def train_step(features, targets):
    with tf.GradientTape() as tape:
        predictions = tf.squeeze(model(features, training=True), 1)
        loss = tf.reduce_mean(tf.abs(predictions - targets))
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return loss


train = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(900).batch(60)
for _ in range(14):
    for features, targets in train:
        train_step(features, targets)

score, trivial = r_squared(model(x_val, training=False), y_val)
