"""Imbalanced and unweighted, so that accuracy stays near the majority's."""

import keras
import numpy as np
from corpus.tasks import auc, customers, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = customers(SEED, shares=(0.93, 0.07), noise=0, rows=2400)
x, x_val = standardize(x, x_val)

prior = keras.initializers.Constant(np.log(0.07 / 0.93))
model = keras.Sequential(
    [
        keras.Input((12,)),
        layers.Dense(24, activation="elu"),
        layers.Dense(1, activation="sigmoid", bias_initializer=prior),
    ]
)
model.compile(keras.optimizers.Adam(0.003), "binary_crossentropy", metrics=["accuracy"])
model.fit(x, y, epochs=6, batch_size=64, validation_data=(x_val, y_val), verbose=0)

score, trivial = auc(model.predict(x_val, verbose=0), y_val)
