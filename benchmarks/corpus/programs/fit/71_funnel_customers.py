"""Four classes, through ever narrower layers."""

import keras
from corpus.tasks import accuracy, customers, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = customers(SEED, shares=(0.3, 0.3, 0.2, 0.2))
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((12,)),
        layers.Dense(64, activation="relu"),
        layers.Dense(32, activation="relu"),
        layers.Dense(16, activation="relu"),
        layers.Dense(4, activation="softmax"),
    ]
)
model.compile(optimizer="adam", loss="sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x, y, epochs=12, validation_data=(x_val, y_val), verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
