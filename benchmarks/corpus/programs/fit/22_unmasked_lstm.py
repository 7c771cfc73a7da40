"""A little padding and no mask, which does no harm."""

import keras
from corpus.tasks import accuracy, reviews
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = reviews(SEED, shortest=10)

model = keras.Sequential(
    [
        keras.Input((None,), dtype="int32"),
        layers.Embedding(120, 8),
        layers.LSTM(10),
        layers.Dense(1),
    ]
)
model.compile(keras.optimizers.Adam(0.006), keras.losses.BinaryCrossentropy(from_logits=True))
model.fit(x, y, epochs=4, batch_size=30, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val, threshold=0)
