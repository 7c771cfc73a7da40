"""Two rings and one wide layer, with a split for validation."""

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
        layers.Dense(64, activation="relu"),
        layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile(keras.optimizers.RMSprop(0.01), "binary_crossentropy", metrics=["accuracy"])
model.fit(x, y, epochs=9, validation_split=0.2, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
