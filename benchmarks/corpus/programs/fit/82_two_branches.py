"""Two branches of different depths are joined."""

import keras
from corpus.tasks import accuracy, customers, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = customers(SEED)
x, x_val = standardize(x, x_val)

inputs = keras.Input((12,))
shallow = layers.Dense(8, activation="tanh")(inputs)
deep = layers.Dense(24, activation="relu")(inputs)
deep = layers.Dense(12, activation="relu")(layers.Dropout(0.2)(deep))
outputs = layers.Dense(1, activation="sigmoid")(layers.Concatenate()([shallow, deep]))
model = keras.Model(inputs, outputs)
model.compile(keras.optimizers.Adam(0.004), "binary_crossentropy", metrics=["accuracy"])
model.fit(x, y, epochs=7, validation_data=(x_val, y_val), verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
