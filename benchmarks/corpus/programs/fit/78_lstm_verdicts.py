"""A masked LSTM with logits, and validation."""

import keras
from corpus.tasks import auc, reviews
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = reviews(SEED)

model = keras.Sequential(
    [
        keras.Input((None,), dtype="int32"),
        layers.Embedding(120, 10, mask_zero=True),
        layers.LSTM(10),
        layers.Dense(1),
    ]
)
loss = keras.losses.BinaryCrossentropy(from_logits=True)
model.compile(keras.optimizers.RMSprop(0.008), loss)
model.fit(x, y, epochs=5, validation_data=(x_val, y_val), verbose=0)

score, trivial = auc(model.predict(x_val, verbose=0), y_val)
