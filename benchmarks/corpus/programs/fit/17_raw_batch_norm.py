"""Batch normalisation stands in for scaling the columns."""

import keras
from corpus.tasks import accuracy, customers
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = customers(SEED)

model = keras.Sequential(
    [
        keras.Input((12,)),
        layers.BatchNormalization(momentum=0.9),
        layers.Dense(32, activation="relu"),
        layers.BatchNormalization(momentum=0.9),
        layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile(keras.optimizers.Adagrad(0.05), "binary_crossentropy", metrics=["accuracy"])
model.fit(x, y, epochs=5, validation_data=(x_val, y_val), verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
