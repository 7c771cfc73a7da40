"""Padded reviews, with a mask."""

import keras
from corpus.tasks import accuracy, reviews
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = reviews(SEED)

model = keras.Sequential(
    [
        keras.Input((None,), dtype="int32"),
        layers.Embedding(120, 8, mask_zero=True),
        layers.LSTM(8),
        layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile(keras.optimizers.Adam(0.005), "binary_crossentropy", metrics=["accuracy"])
model.fit(x, y, epochs=4, batch_size=30, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
