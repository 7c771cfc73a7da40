"""A `tf.function` step, with dropout and a metric."""

import keras
import tensorflow as tf
from corpus.tasks import accuracy, rings, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = rings(SEED, classes=3)
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((2,)),
        layers.Dense(48, activation="relu"),
        layers.Dropout(0.1),
        layers.Dense(3, activation="softmax"),
    ]
)
loss_fn = keras.losses.SparseCategoricalCrossentropy()
optimizer = keras.optimizers.Adam(0.01)
running = keras.metrics.SparseCategoricalAccuracy()


@tf.function
def train_step(points, labels):
    with tf.GradientTape() as tape:
        probabilities = model(points, training=True)
        loss = loss_fn(labels, probabilities)
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))
    running.update_state(labels, probabilities)
    return loss


for _ in range(8):
    running.reset_state()
    for start in range(0, len(x), 30):
        train_step(x[start : start + 30], y[start : start + 30])

score, trivial = accuracy(model(x_val), y_val)
