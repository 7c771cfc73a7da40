"""A convolutional autoencoder."""

import keras
from corpus.tasks import digits, r_squared
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, _, x_val, _ = digits(SEED, (8, 8, 1))
x, x_val = x / 255, x_val / 255

inputs = keras.Input((8, 8, 1))
hidden = layers.GaussianNoise(0.2)(inputs)
hidden = layers.Conv2D(8, 3, strides=2, padding="same", activation="relu")(hidden)
hidden = layers.UpSampling2D()(hidden)
outputs = layers.Conv2D(1, 3, padding="same", activation="sigmoid")(hidden)
model = keras.Model(inputs, outputs)
model.compile(keras.optimizers.Adam(0.01), "mse")
model.fit(x, x, epochs=4, verbose=0)

score, trivial = r_squared(model.predict(x_val, verbose=0), x_val)
