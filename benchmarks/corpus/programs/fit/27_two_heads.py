"""A class, and a lightly weighted second output."""

import keras
from corpus.tasks import accuracy, digits
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = digits(SEED)
x, x_val = x / 255, x_val / 255

inputs = keras.Input((64,))
hidden = layers.Dense(48, activation="relu")(inputs)
ink = layers.Dense(1, name="ink")(hidden)
digit = layers.Dense(10, activation="softmax", name="digit")(hidden)
model = keras.Model(inputs, [ink, digit])
model.compile(
    keras.optimizers.Adam(0.003),
    loss=["mse", "sparse_categorical_crossentropy"],
    loss_weights=[0.2, 1.0],
)
model.fit(x, [x.mean(1), y], epochs=4, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0)[1], y_val)
