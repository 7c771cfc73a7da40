"""Batches from a data set, with pooling and logits."""

import keras
import tensorflow as tf
from corpus.tasks import accuracy, gestures, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = gestures(SEED)
x, x_val = standardize(x, x_val)
batches = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(750).batch(25)

model = keras.Sequential(
    [
        keras.Input((16, 3)),
        layers.Conv1D(10, 3, activation="relu"),
        layers.MaxPooling1D(),
        layers.Conv1D(10, 3, activation="relu"),
        layers.GlobalMaxPooling1D(),
        layers.Dense(4),
    ]
)
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.Adam(0.008), loss, metrics=["accuracy"])
model.fit(batches, epochs=7, validation_data=(x_val, y_val), verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
