"""Several labels, with logits and a compiled step."""

import keras
import tensorflow as tf
from corpus.tasks import accuracy, standardize, symptoms
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = symptoms(SEED)
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((10,)),
        layers.Dense(24, activation="relu"),
        layers.Dense(5),
    ]
)
loss_fn = keras.losses.BinaryCrossentropy(from_logits=True)
optimizer = keras.optimizers.RMSprop(0.005)


@tf.function
def train_step(features, labels):
    with tf.GradientTape() as tape:
        loss = loss_fn(labels, model(features, training=True))
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))
    return loss


for features, labels in tf.data.Dataset.from_tensor_slices((x, y)).batch(30).repeat(6):
    train_step(features, labels)

score, trivial = accuracy(model(x_val), y_val, threshold=0)
