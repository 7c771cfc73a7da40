"""One-hot labels and large batches, with momentum."""

import keras
from corpus.tasks import accuracy, digits
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = digits(SEED)
x, x_val = x / 255, x_val / 255

model = keras.Sequential(
    [
        keras.Input((64,)),
        layers.Dense(80, activation="tanh"),
        layers.Dropout(0.1),
        layers.Dense(10, activation="softmax"),
    ]
)
model.compile(keras.optimizers.SGD(0.1, momentum=0.9), "categorical_crossentropy")
model.fit(x, keras.utils.to_categorical(y), epochs=12, batch_size=100, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
