"""Several labels, from a subclassed model with dropout."""

import keras
from corpus.tasks import accuracy, standardize, symptoms
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = symptoms(SEED)
x, x_val = standardize(x, x_val)


class Tagger(keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden = layers.Dense(40, activation="gelu")
        self.drop = layers.Dropout(0.15)
        self.head = layers.Dense(5, activation="sigmoid")

    def call(self, inputs, training=False):
        return self.head(self.drop(self.hidden(inputs), training=training))


model = Tagger()
model.compile(keras.optimizers.AdamW(0.005), "binary_crossentropy")
model.fit(x, y, epochs=6, validation_data=(x_val, y_val), verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
