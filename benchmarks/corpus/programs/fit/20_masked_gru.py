"""Padded questions of four topics, with a mask."""

import keras
from corpus.tasks import accuracy, reviews
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = reviews(SEED, classes=4)

tokens = keras.Input((None,), dtype="int32")
hidden = layers.Embedding(120, 12, mask_zero=True)(tokens)
hidden = layers.GRU(12)(hidden)
model = keras.Model(tokens, layers.Dense(4, activation="softmax")(hidden))
model.compile(keras.optimizers.RMSprop(0.01), "sparse_categorical_crossentropy")
model.fit(x, y, epochs=4, batch_size=30, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
