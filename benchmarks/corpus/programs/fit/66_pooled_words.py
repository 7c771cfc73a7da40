"""The mean of some embeddings, as in a first text tutorial."""

import keras
from corpus.tasks import accuracy, reviews
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = reviews(SEED, shortest=11)

model = keras.Sequential(
    [
        keras.Input((14,), dtype="int32"),
        layers.Embedding(120, 16),
        layers.GlobalAveragePooling1D(),
        layers.Dense(16, activation="relu"),
        layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile(keras.optimizers.Adam(0.005), "binary_crossentropy", metrics=["accuracy"])
model.fit(x, y, epochs=6, validation_split=0.2, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
