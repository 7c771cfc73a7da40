"""A bottleneck, with cross-entropy on grey pixels."""

import keras
from corpus.tasks import digits, r_squared
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, _, x_val, _ = digits(SEED)
x, x_val = x / 255, x_val / 255

encoder = keras.Sequential(
    [
        keras.Input((64,)),
        layers.Dense(32, activation="relu"),
        layers.Dense(10),
    ]
)
decoder = keras.Sequential(
    [
        layers.Dense(32, activation="relu"),
        layers.Dense(64, activation="sigmoid"),
    ]
)
model = keras.Sequential([encoder, decoder])
model.compile(keras.optimizers.Adam(0.006), "binary_crossentropy")
model.fit(x, x, epochs=7, validation_data=(x_val, x_val), verbose=0)

score, trivial = r_squared(model.predict(x_val, verbose=0), x_val)
