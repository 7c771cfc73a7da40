"""Three layers on a surface that is far from flat."""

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
        layers.Dense(32, activation="relu"),
        layers.Dense(32, activation="relu"),
        layers.Dense(16, activation="relu"),
        layers.Dense(1),
    ]
)
model.compile(keras.optimizers.Nadam(0.004), "mse", metrics=["mae"])
model.fit(x, y, epochs=9, validation_data=(x_val, y_val), verbose=0)

score, trivial = r_squared(model.predict(x_val, verbose=0), y_val)
