"""Two convolutions with batch normalisation and average pooling."""

import keras
from corpus.tasks import accuracy, digits
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = digits(SEED, (8, 8, 1))
x, x_val = x / 255, x_val / 255

model = keras.Sequential(
    [
        keras.Input((8, 8, 1)),
        layers.Conv2D(12, 3, padding="same", activation="relu"),
        layers.BatchNormalization(momentum=0.9),
        layers.AveragePooling2D(2),
        layers.Conv2D(16, 3, activation="relu"),
        layers.Flatten(),
        layers.Dense(10),
    ]
)
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.Adam(0.004), loss, metrics=["accuracy"])
model.fit(x, y, epochs=4, validation_data=(x_val, y_val), verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
