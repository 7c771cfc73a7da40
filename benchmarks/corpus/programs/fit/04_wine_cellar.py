"""One-hot labels on a very small table."""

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
        layers.Dense(3, activation="softmax"),
    ]
)
model.compile(keras.optimizers.RMSprop(0.003), "categorical_crossentropy", metrics=["accuracy"])
model.fit(
    x, keras.utils.to_categorical(y), epochs=10, batch_size=8, validation_split=0.2, verbose=0
)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
