"""Two inputs, and the product of their embeddings."""

import keras
from corpus.tasks import r_squared, ratings
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = ratings(SEED)

user, film = keras.Input((), dtype="int32"), keras.Input((), dtype="int32")
taste = layers.Embedding(40, 6)(user)
style = layers.Embedding(30, 6)(film)
stars = layers.Dot(axes=1)([taste, style]) + 3
model = keras.Model([user, film], stars)
model.compile(keras.optimizers.Adam(0.02), "mse")
model.fit([x[:, 0], x[:, 1]], y, epochs=6, batch_size=64, verbose=0)

score, trivial = r_squared(model.predict([x_val[:, 0], x_val[:, 1]], verbose=0), y_val)
