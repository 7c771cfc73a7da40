"""A small table, with a rate that decays smoothly."""

import keras
from corpus.tasks import accuracy, standardize, wines
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = wines(SEED)
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((13,)),
        layers.Dense(20, activation="relu"),
        layers.Dense(10, activation="relu"),
        layers.Dense(3, activation="softmax"),
    ]
)
schedule = keras.optimizers.schedules.ExponentialDecay(0.08, 100, 0.6)
model.compile(keras.optimizers.SGD(schedule), "sparse_categorical_crossentropy")
model.fit(x, y, epochs=14, batch_size=12, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
