"""Several labels, with batch normalisation of the raw columns."""

import keras
from corpus.tasks import accuracy, symptoms
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = symptoms(SEED)

model = keras.Sequential(
    [
        keras.Input((10,)),
        layers.BatchNormalization(momentum=0.9),
        layers.Dense(30, activation="relu"),
        layers.Dense(5, activation="sigmoid"),
    ]
)
model.compile(keras.optimizers.Adam(0.008), "binary_crossentropy")
model.fit(x, y, epochs=7, validation_data=(x_val, y_val), verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
