"""The base starts as principal components, frozen while the head warms up."""

import keras
import numpy as np
from corpus.tasks import accuracy, customers, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = customers(SEED, shares=(0.34, 0.33, 0.33))
x, x_val = standardize(x, x_val)

base = layers.Dense(3, use_bias=False)
model = keras.Sequential(
    [
        keras.Input((12,)),
        base,
        layers.Dense(24, activation="relu"),
        layers.Dense(3, activation="softmax"),
    ]
)
base.set_weights([np.linalg.svd(x, full_matrices=False).Vh[[0, 4, 5]].T])
base.trainable = False
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x, y, epochs=2, verbose=0)

base.trainable = True
model.compile(keras.optimizers.Adam(0.008), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x, y, epochs=8, initial_epoch=2, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
