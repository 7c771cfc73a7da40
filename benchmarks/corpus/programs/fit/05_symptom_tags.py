"""Several labels at once."""

import keras
from corpus.tasks import accuracy, standardize, symptoms
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = symptoms(SEED)
x, x_val = standardize(x, x_val)

inputs = keras.Input((10,))
hidden = layers.Dense(32, activation="relu")(inputs)
outputs = layers.Dense(5, activation="sigmoid")(hidden)
model = keras.Model(inputs, outputs)
model.compile(keras.optimizers.Nadam(0.005), "binary_crossentropy", metrics=["binary_accuracy"])
model.fit(x, y, epochs=6, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
