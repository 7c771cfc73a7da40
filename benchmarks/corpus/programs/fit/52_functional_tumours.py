"""The functional API, with logits and Nadam."""

import keras
from corpus.tasks import auc, standardize, tumours
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = tumours(SEED)
x, x_val = standardize(x, x_val)

inputs = keras.Input((30,))
hidden = layers.Dense(24, activation="elu")(inputs)
hidden = layers.Dense(8, activation="elu")(hidden)
outputs = layers.Dense(1)(hidden)
model = keras.Model(inputs, outputs)
loss = keras.losses.BinaryCrossentropy(from_logits=True)
model.compile(keras.optimizers.Nadam(0.002), loss)
model.fit(x, y, epochs=10, batch_size=16, validation_data=(x_val, y_val), verbose=0)

score, trivial = auc(model.predict(x_val, verbose=0), y_val)
