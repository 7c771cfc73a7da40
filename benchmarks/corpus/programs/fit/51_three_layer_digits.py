"""Three hidden layers with dropout, and RMSprop."""

import keras
from corpus.tasks import accuracy, digits
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = digits(SEED)
x, x_val = x / 255, x_val / 255

model = keras.Sequential(
    [
        keras.Input((64,)),
        layers.Dense(96, activation="relu"),
        layers.Dropout(0.2),
        layers.Dense(48, activation="relu"),
        layers.Dense(24, activation="relu"),
        layers.Dense(10, activation="softmax"),
    ]
)
model.compile(keras.optimizers.RMSprop(0.002), "sparse_categorical_crossentropy")
model.fit(x, y, epochs=6, validation_data=(x_val, y_val), verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
