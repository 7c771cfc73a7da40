"""A window of readings, flattened into a perceptron."""

import keras
from corpus.tasks import r_squared, standardize, temperatures
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = temperatures(SEED)
x, x_val = standardize(x, x_val)
y, y_val = standardize(y, y_val)

model = keras.Sequential(
    [
        keras.Input((12, 1)),
        layers.Flatten(),
        layers.Dense(32, activation="elu"),
        layers.Dropout(0.05),
        layers.Dense(1),
    ]
)
model.compile(keras.optimizers.SGD(0.03, momentum=0.9), "mse")
model.fit(x, y, epochs=10, validation_data=(x_val, y_val), verbose=0)

score, trivial = r_squared(model.predict(x_val, verbose=0), y_val)
