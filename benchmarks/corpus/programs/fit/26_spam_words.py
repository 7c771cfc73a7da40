"""A bag of words made in the pipeline, with a penalty."""

import keras
import tensorflow as tf
from corpus.tasks import accuracy, sentences
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = sentences(SEED, classes=2)

vectorizer = layers.TextVectorization(max_tokens=100, output_mode="multi_hot")
vectorizer.adapt(x)
train = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(1000).batch(32)
train = train.map(lambda text, label: (vectorizer(text), label))

penalty = keras.regularizers.L2(1e-4)
model = keras.Sequential(
    [
        layers.Dense(16, activation="relu", kernel_regularizer=penalty),
        layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile(optimizer="rmsprop", loss="binary_crossentropy", metrics=["accuracy"])
model.fit(train, epochs=6, verbose=0)

score, trivial = accuracy(model.predict(vectorizer(x_val), verbose=0), y_val)
