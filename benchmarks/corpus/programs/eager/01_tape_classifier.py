"""The plain eager loop over a data set."""

import keras
import tensorflow as tf
from corpus.tasks import accuracy, digits
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = digits(SEED)
x, x_val = x / 255, x_val / 255

model = keras.Sequential(
    [
        keras.Input((64,)),
        layers.Dense(32, activation="relu"),
        layers.Dense(10),
    ]
)
loss_fn = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
optimizer = keras.optimizers.SGD(0.3)
train = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(1500).batch(50)

for _ in range(3):
    for images, labels in train:
        with tf.GradientTape() as tape:
            loss = loss_fn(labels, model(images, training=True))
        gradients = tape.gradient(loss, model.trainable_weights)
        optimizer.apply_gradients(zip(gradients, model.trainable_weights))

score, trivial = accuracy(model(x_val), y_val)
