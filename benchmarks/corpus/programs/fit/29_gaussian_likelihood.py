"""A custom loss on a mean and a log variance, which goes below zero."""

import keras
from corpus.tasks import r_squared, standardize, yields
from keras import layers, ops

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = yields(SEED)
x, x_val = standardize(x, x_val)
y, y_val = standardize(y, y_val)


def likelihood(target, output):
    mean, log_variance = output[:, :1], output[:, 1:]
    return 0.5 * (log_variance + ops.square(target - mean) * ops.exp(-log_variance))


model = keras.Sequential(
    [
        keras.Input((6,)),
        layers.Dense(48, activation="relu"),
        layers.Dense(2),
    ]
)
model.compile(keras.optimizers.Adam(0.008), likelihood)
model.fit(x, y[:, None], epochs=9, verbose=0)

score, trivial = r_squared(model.predict(x_val, verbose=0)[:, 0], y_val)
