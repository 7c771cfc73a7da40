"""A masked recurrent layer under a dense one."""

import keras
from corpus.tasks import accuracy, reviews
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = reviews(SEED, classes=3)

model = keras.Sequential(
    [
        keras.Input((None,), dtype="int32"),
        layers.Embedding(120, 12, mask_zero=True),
        layers.GRU(12),
        layers.Dense(12, activation="relu"),
        layers.Dense(3, activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.008), "sparse_categorical_crossentropy")
model.fit(x, y, epochs=5, batch_size=25, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
