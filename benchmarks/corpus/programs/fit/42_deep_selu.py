"""Four narrow layers, and a callback that warms the rate up."""

import keras
from corpus.tasks import accuracy, rings, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = rings(SEED, classes=3)
x, x_val = standardize(x, x_val)

model = keras.Sequential([keras.Input((2,))])
for _ in range(4):
    model.add(layers.Dense(16, activation="selu", kernel_initializer="lecun_normal"))
model.add(layers.Dense(3, activation="softmax"))
model.compile(optimizer="sgd", loss="sparse_categorical_crossentropy", metrics=["accuracy"])
warm_up = keras.callbacks.LearningRateScheduler(lambda epoch: min(0.06, 0.002 * 4**epoch))
model.fit(x, y, epochs=10, callbacks=[warm_up], verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
