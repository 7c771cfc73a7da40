"""A convolution over embeddings, with five topics."""

import keras
from corpus.tasks import accuracy, reviews
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = reviews(SEED, classes=5, shortest=10)

model = keras.Sequential(
    [
        keras.Input((14,), dtype="int32"),
        layers.Embedding(120, 12),
        layers.Conv1D(20, 1, activation="relu"),
        layers.GlobalMaxPooling1D(),
        layers.Dense(5, activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x, y, epochs=8, validation_data=(x_val, y_val), verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
