"""One block of self-attention, with a warm-up."""

import keras
from corpus.tasks import accuracy, reviews
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = reviews(SEED, classes=3)

tokens = keras.Input((14,), dtype="int32")
embedded = layers.Embedding(120, 16)(tokens)
attended = layers.MultiHeadAttention(2, 8)(embedded, embedded)
hidden = layers.LayerNormalization()(embedded + attended)
hidden = layers.GlobalAveragePooling1D()(hidden)
model = keras.Model(tokens, layers.Dense(3, activation="softmax")(hidden))
rate = keras.optimizers.schedules.CosineDecay(0.0, 90, warmup_target=0.005, warmup_steps=30)
model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
model.fit(x, y, epochs=4, batch_size=25, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
