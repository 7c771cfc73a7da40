"""A head is trained on a frozen base, and then all of it."""

import keras
from corpus.tasks import accuracy, digits
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = digits(SEED)
x, x_val = x / 255, x_val / 255

base = keras.Sequential(
    [
        keras.Input((64,)),
        layers.Dense(32, activation="relu"),
        layers.Dense(8, activation="relu"),
    ]
)
base.trainable = False
model = keras.Sequential([base, layers.Dense(10, activation="softmax")])
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
model.fit(x, y, epochs=1, verbose=0)

base.trainable = True
model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy")
model.fit(x, y, epochs=6, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
