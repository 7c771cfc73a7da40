"""Strings, vectorised in the model and padded to twice their length."""

import keras
from corpus.tasks import accuracy, sentences
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = sentences(SEED, classes=4)

vectorizer = layers.TextVectorization(max_tokens=150, output_sequence_length=24)
vectorizer.adapt(x)
model = keras.Sequential(
    [
        keras.Input((), dtype="string"),
        vectorizer,
        layers.Embedding(150, 16),
        layers.GlobalAveragePooling1D(),
        layers.Dense(4, activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x, y, epochs=6, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
