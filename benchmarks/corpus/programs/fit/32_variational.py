"""A variational autoencoder, which starts on the mean image's plateau."""

import keras
import tensorflow as tf
from corpus.tasks import digits, r_squared
from keras import layers, ops

SEED = 0
keras.utils.set_random_seed(SEED)
x, _, x_val, _ = digits(SEED)
x, x_val = x / 255, x_val / 255


class Sample(layers.Layer):
    def call(self, code):
        mean, log_variance = ops.split(code, 2, axis=1)
        divergence = ops.square(mean) + ops.exp(log_variance) - log_variance - 1
        self.add_loss(0.002 * ops.mean(divergence))
        return mean + ops.exp(log_variance / 2) * tf.random.normal(tf.shape(mean))


model = keras.Sequential(
    [
        keras.Input((64,)),
        layers.Dense(40, activation="relu"),
        layers.Dense(12),
        Sample(),
        layers.Dense(40, activation="relu"),
        layers.Dense(64, activation="sigmoid"),
    ]
)
model.compile(keras.optimizers.Adam(0.004), "mse")
model.fit(x, x, epochs=8, verbose=0)

score, trivial = r_squared(model.predict(x_val, verbose=0), x_val)
