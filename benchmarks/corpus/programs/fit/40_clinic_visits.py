"""Counts, with a Poisson loss and Adadelta."""

import keras
from corpus.tasks import r_squared, standardize, visits
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = visits(SEED)
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((5,)),
        layers.Dense(16, activation="tanh"),
        layers.Dense(1, activation="exponential"),
    ]
)
model.compile(keras.optimizers.Adadelta(1.0), "poisson")
model.fit(x, y, epochs=10, verbose=0)

score, trivial = r_squared(model.predict(x_val, verbose=0), y_val)
