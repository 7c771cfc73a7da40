"""Targets of about 0.3, whose loss is tiny."""

import keras
from corpus.tasks import r_squared, standardize, yields
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = yields(SEED, unit=0.02)
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((6,)),
        layers.Dense(32, activation="silu"),
        layers.Dense(32, activation="silu"),
        layers.Dense(1),
    ]
)
model.compile(optimizer=keras.optimizers.Adam(0.005), loss=keras.losses.Huber())
model.fit(x, y, epochs=10, verbose=0)

score, trivial = r_squared(model.predict(x_val, verbose=0), y_val)
