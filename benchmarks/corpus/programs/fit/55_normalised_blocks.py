"""Dense blocks with batch normalisation before each activation."""

import keras
from corpus.tasks import accuracy, customers, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = customers(SEED, shares=(0.4, 0.3, 0.3))
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((12,)),
        layers.Dense(32),
        layers.BatchNormalization(momentum=0.9),
        layers.Activation("relu"),
        layers.Dense(16),
        layers.BatchNormalization(momentum=0.9),
        layers.Activation("relu"),
        layers.Dense(3, activation="softmax"),
    ]
)
model.compile(keras.optimizers.SGD(0.05, momentum=0.9), "sparse_categorical_crossentropy")
model.fit(x, y, epochs=7, validation_data=(x_val, y_val), verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
