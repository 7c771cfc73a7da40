"""Regression on targets of about 14, left as they are."""

import keras
from corpus.tasks import r_squared, standardize, yields
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = yields(SEED)
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((6,)),
        layers.Dense(48, activation="relu"),
        layers.Dense(24, activation="relu"),
        layers.Dense(1),
    ]
)
model.compile(optimizer=keras.optimizers.Adam(0.01), loss="mse", metrics=["mae"])
model.fit(x, y, epochs=10, validation_split=0.1, verbose=0)

score, trivial = r_squared(model.predict(x_val, verbose=0), y_val)
