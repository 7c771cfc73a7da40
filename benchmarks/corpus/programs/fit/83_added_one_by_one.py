"""Layers are added in a loop, for prices."""

import keras
from corpus.tasks import prices, r_squared, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = prices(SEED)
x, x_val = standardize(x, x_val)
y, y_val = standardize(y, y_val)

model = keras.Sequential([keras.Input((8,))])
for width in (40, 20):
    model.add(layers.Dense(width, activation="gelu"))
model.add(layers.Dense(1))
model.compile(keras.optimizers.AdamW(0.004), "mse")
model.fit(x, y, epochs=8, validation_split=0.2, verbose=0)

score, trivial = r_squared(model.predict(x_val, verbose=0), y_val)
