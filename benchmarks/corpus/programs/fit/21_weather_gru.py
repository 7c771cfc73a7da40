"""A forecast from windows of a series."""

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
        layers.GRU(12),
        layers.Dense(1),
    ]
)
model.compile(keras.optimizers.Adam(0.01, clipnorm=1.0), "mse")
model.fit(x, y, epochs=4, batch_size=30, shuffle=False, verbose=0)

score, trivial = r_squared(model.predict(x_val, verbose=0), y_val)
