"""Irises, a few at a time."""

import keras
from corpus.tasks import accuracy, irises, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = irises(SEED)
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((4,)),
        layers.Dense(10, activation="relu"),
        layers.Dense(8, activation="relu"),
        layers.Dense(3, activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x, y, epochs=12, batch_size=5, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
