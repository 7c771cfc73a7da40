"""Three concentric classes, with one-hot labels and tanh."""

import keras
from corpus.tasks import accuracy, rings, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = rings(SEED, classes=3)
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((2,)),
        layers.Dense(24, activation="tanh"),
        layers.Dense(24, activation="tanh"),
        layers.Dense(3, activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.015), "categorical_crossentropy", metrics=["accuracy"])
model.fit(x, keras.utils.to_categorical(y), epochs=9, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
