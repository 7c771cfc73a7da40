"""A binary classifier with every default."""

import keras
from corpus.tasks import accuracy, standardize, tumours
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = tumours(SEED)
x, x_val = standardize(x, x_val)

model = keras.Sequential()
model.add(keras.Input((30,)))
model.add(layers.Dense(16, activation="relu"))
model.add(layers.Dense(8, activation="relu"))
model.add(layers.Dense(1, activation="sigmoid"))
model.compile(optimizer="adam", loss="binary_crossentropy", metrics=["accuracy"])
model.fit(x, y, epochs=10, batch_size=16, validation_split=0.15, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
