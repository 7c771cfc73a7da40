"""A skip connection with layer normalisation, on prices in their logarithm."""

import keras
import numpy as np
from corpus.tasks import prices, r_squared, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = prices(SEED)
x, x_val = standardize(x, x_val)
y, y_val = standardize(np.log(y), np.log(y_val))

inputs = keras.Input((8,))
stem = layers.Dense(24, activation="relu")(inputs)
branch = layers.Dense(24, activation="relu")(layers.LayerNormalization()(stem))
outputs = layers.Dense(1)(stem + branch)
model = keras.Model(inputs, outputs)
model.compile(keras.optimizers.Adamax(0.01), "mse")
model.fit(x, y, epochs=7, validation_data=(x_val, y_val), verbose=0)

score, trivial = r_squared(model.predict(x_val, verbose=0), y_val)
