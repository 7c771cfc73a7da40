"""A third of the labels are random, and the loss smooths them."""

import keras
import numpy as np
from corpus.tasks import accuracy, customers, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = customers(SEED, shares=(0.34, 0.33, 0.33), noise=0.33)
x, x_val = standardize(x, x_val)
y_hot, y_val_hot = np.eye(3)[y], np.eye(3)[y_val]

model = keras.Sequential(
    [
        keras.Input((12,)),
        layers.Dense(32, activation="gelu"),
        layers.Dense(3, activation="softmax"),
    ]
)
loss = keras.losses.CategoricalCrossentropy(label_smoothing=0.1)
model.compile(keras.optimizers.AdamW(0.004, weight_decay=0.01), loss, metrics=["accuracy"])
model.fit(x, y_hot, epochs=7, validation_data=(x_val, y_val_hot), verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
