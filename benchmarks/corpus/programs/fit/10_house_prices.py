"""Targets of 200,000, which the model's last layer scales up to."""

import keras
from corpus.tasks import prices, r_squared, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = prices(SEED)
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((8,)),
        layers.Dense(32, activation="relu"),
        layers.Dense(1),
        layers.Rescaling(70_000.0, offset=210_000.0),
    ]
)
model.compile(optimizer=keras.optimizers.Adam(0.004), loss="mean_squared_error")
model.fit(x, y, epochs=7, validation_data=(x_val, y_val), verbose=0)

score, trivial = r_squared(model.predict(x_val, verbose=0), y_val)
