"""A recurrent layer reads the sensors."""

import keras
from corpus.tasks import accuracy, gestures, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = gestures(SEED)
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((16, 3)),
        layers.SimpleRNN(20),
        layers.Dense(12, activation="relu"),
        layers.Dense(4, activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.008), "sparse_categorical_crossentropy")
model.fit(x, y, epochs=7, validation_data=(x_val, y_val), verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
