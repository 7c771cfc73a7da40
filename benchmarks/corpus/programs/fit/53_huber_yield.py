"""A robust loss on standardised targets."""

import keras
from corpus.tasks import r_squared, standardize, yields
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = yields(SEED)
x, x_val = standardize(x, x_val)
y, y_val = standardize(y, y_val)

model = keras.Sequential(
    [
        keras.Input((6,)),
        layers.Dense(64, activation="silu"),
        layers.Dense(32, activation="silu"),
        layers.Dense(1),
    ]
)
model.compile(keras.optimizers.Adam(0.006), keras.losses.Huber())
model.fit(x, y, epochs=10, validation_split=0.1, verbose=0)

score, trivial = r_squared(model.predict(x_val, verbose=0), y_val)
