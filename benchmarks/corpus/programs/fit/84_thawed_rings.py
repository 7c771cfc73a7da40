"""A frozen random base is thawed after a short warm-up."""

import keras
from corpus.tasks import accuracy, rings, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = rings(SEED, classes=3)
x, x_val = standardize(x, x_val)

base = keras.Sequential(
    [
        keras.Input((2,)),
        layers.Dense(20, activation="relu"),
        layers.Dense(5, activation="tanh"),
    ]
)
base.trainable = False
model = keras.Sequential([base, layers.Dense(3, activation="softmax")])
model.compile(keras.optimizers.RMSprop(0.01), "sparse_categorical_crossentropy")
model.fit(x, y, epochs=1, verbose=0)

base.trainable = True
model.compile(keras.optimizers.RMSprop(0.015), "sparse_categorical_crossentropy")
model.fit(x, y, epochs=10, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
