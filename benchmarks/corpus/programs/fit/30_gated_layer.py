"""A custom layer in a subclassed model, with Lion."""

import keras
from corpus.tasks import accuracy, customers, standardize
from keras import layers, ops

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = customers(SEED, shares=(0.25, 0.25, 0.25, 0.25))
x, x_val = standardize(x, x_val)


class Gate(layers.Layer):
    def build(self, shape):
        self.openness = self.add_weight(shape=shape[-1:], initializer="zeros")

    def call(self, inputs):
        return inputs * ops.sigmoid(self.openness)


class Segmenter(keras.Model):
    def __init__(self):
        super().__init__()
        self.gate = Gate()
        self.hidden = layers.Dense(40, activation="relu")
        self.head = layers.Dense(4, activation="softmax")

    def call(self, inputs):
        return self.head(self.hidden(self.gate(inputs)))


model = Segmenter()
model.compile(keras.optimizers.Lion(0.002), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x, y, epochs=7, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
