"""Two classes that no line parts, with SGD and momentum."""

import keras
from corpus.tasks import accuracy, rings, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = rings(SEED)
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((2,)),
        layers.Dense(24, activation="tanh"),
        layers.Dense(12, activation="tanh"),
        layers.Dense(1, activation="sigmoid"),
    ]
)
optimizer = keras.optimizers.SGD(learning_rate=0.05, momentum=0.9)
model.compile(optimizer=optimizer, loss="binary_crossentropy", metrics=["accuracy"])
model.fit(x, y, epochs=8, validation_data=(x_val, y_val), verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
