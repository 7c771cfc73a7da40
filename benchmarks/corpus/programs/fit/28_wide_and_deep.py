"""Two named inputs, and weights for the rows."""

import keras
import numpy as np
from corpus.tasks import r_squared, standardize, yields
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = yields(SEED)
x, x_val = standardize(x, x_val)
y, y_val = standardize(y, y_val)

deep, wide = keras.Input((3,), name="deep"), keras.Input((3,), name="wide")
hidden = layers.Dense(32, activation="relu")(deep)
output = layers.Dense(1)(layers.Concatenate()([hidden, wide]))
model = keras.Model({"deep": deep, "wide": wide}, output)
model.compile(keras.optimizers.SGD(0.02, momentum=0.9), "mse")
recency = np.linspace(0.2, 1.8, len(x))
model.fit({"deep": x[:, :3], "wide": x[:, 3:]}, y, sample_weight=recency, epochs=6, verbose=0)

predictions = model.predict({"deep": x_val[:, :3], "wide": x_val[:, 3:]}, verbose=0)
score, trivial = r_squared(predictions, y_val)
