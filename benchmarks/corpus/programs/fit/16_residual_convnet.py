"""A residual block with batch normalisation."""

import keras
from corpus.tasks import accuracy, digits
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = digits(SEED, (8, 8, 1))
x, x_val = x / 255, x_val / 255

inputs = keras.Input((8, 8, 1))
stem = layers.Conv2D(8, 3, strides=2, padding="same", activation="relu")(inputs)
block = layers.Conv2D(8, 3, padding="same", use_bias=False)(stem)
block = layers.BatchNormalization(momentum=0.9)(block)
hidden = layers.Activation("relu")(stem + block)
outputs = layers.Dense(10)(layers.Flatten()(hidden))
model = keras.Model(inputs, outputs)
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.SGD(0.03, momentum=0.9, nesterov=True), loss, metrics=["accuracy"])
model.fit(x, y, epochs=3, validation_data=(x_val, y_val), verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
