"""A forecast by convolution, with the absolute error."""

import keras
from corpus.tasks import r_squared, standardize, temperatures
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = temperatures(SEED)
x, x_val = standardize(x, x_val)
y, y_val = standardize(y, y_val)

model = keras.Sequential(
    [
        keras.Input((12, 1)),
        layers.Conv1D(12, 4, activation="tanh"),
        layers.Flatten(),
        layers.Dense(16, activation="relu"),
        layers.Dense(1),
    ]
)
model.compile(keras.optimizers.Adam(0.004), "mae")
model.fit(x, y, epochs=8, validation_data=(x_val, y_val), verbose=0)

score, trivial = r_squared(model.predict(x_val, verbose=0), y_val)
