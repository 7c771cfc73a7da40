"""A Normalization layer, and the logarithm of the target."""

import keras
import numpy as np
from corpus.tasks import prices, r_squared, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = prices(SEED)
y, y_val = standardize(np.log(y), np.log(y_val))

normalizer = layers.Normalization()
normalizer.adapt(x)
model = keras.Sequential(
    [
        keras.Input((8,)),
        normalizer,
        layers.Dense(32, activation="relu"),
        layers.Dense(1),
    ]
)
model.compile(optimizer=keras.optimizers.Adamax(0.01), loss="mae")
model.fit(x, y, epochs=6, verbose=0)

score, trivial = r_squared(model.predict(x_val, verbose=0), y_val)
