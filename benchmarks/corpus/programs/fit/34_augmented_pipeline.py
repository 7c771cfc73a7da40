"""A pipeline that adds noise, and a rate that decays in steps."""

import keras
import tensorflow as tf
from corpus.tasks import accuracy, digits
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = digits(SEED)
x, x_val = x / 127.5 - 1, x_val / 127.5 - 1


def jitter(image, label):
    return image + tf.random.normal([64], stddev=0.15), label


train = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(1500).map(jitter).batch(32).prefetch(1)
validation = tf.data.Dataset.from_tensor_slices((x_val, y_val)).batch(128)

model = keras.Sequential(
    [
        keras.Input((64,)),
        layers.Dense(48, activation="relu"),
        layers.Dense(10, activation="softmax"),
    ]
)
rate = keras.optimizers.schedules.ExponentialDecay(0.1, 60, 0.5, staircase=True)
model.compile(keras.optimizers.SGD(rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(train, epochs=4, validation_data=validation, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
