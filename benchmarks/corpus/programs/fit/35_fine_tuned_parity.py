"""A narrow base learns odd and even, is frozen, and is then fine-tuned."""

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
        layers.Dense(24, activation="relu"),
        layers.Dense(6, activation="tanh"),
    ]
)
parity = keras.Sequential([base, layers.Dense(1, activation="sigmoid")])
parity.compile(keras.optimizers.SGD(0.2), "binary_crossentropy")
parity.fit(x, y % 2, epochs=2, verbose=0)

base.trainable = False
model = keras.Sequential([base, layers.Dense(10, activation="softmax")])
model.compile(keras.optimizers.SGD(0.3), "sparse_categorical_crossentropy")
model.fit(x, y, epochs=1, verbose=0)

base.trainable = True
model.compile(keras.optimizers.SGD(0.2), "sparse_categorical_crossentropy")
model.fit(x, y, epochs=5, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
