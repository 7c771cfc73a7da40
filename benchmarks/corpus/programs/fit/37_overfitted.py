"""A wide model learns 150 noisy rows by heart."""

import keras
from corpus.tasks import accuracy, customers, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = customers(SEED, noise=0.2, rows=800)
x, y = x[:150], y[:150]
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((12,)),
        layers.Dense(128, activation="relu"),
        layers.Dense(64, activation="relu"),
        layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile(keras.optimizers.Adam(0.005), "binary_crossentropy", metrics=["accuracy"])
model.fit(x, y, epochs=14, batch_size=10, validation_data=(x_val, y_val), verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
