"""Early stopping on the validation loss, with Adagrad."""

import keras
from corpus.tasks import auc, customers, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = customers(SEED, shares=(0.65, 0.35), noise=0.05)
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((12,)),
        layers.Dense(48, activation="relu"),
        layers.Dropout(0.3),
        layers.Dense(16, activation="relu"),
        layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile(keras.optimizers.Adagrad(0.06), "binary_crossentropy", metrics=["accuracy"])
stop = keras.callbacks.EarlyStopping(patience=3)
model.fit(x, y, epochs=8, validation_data=(x_val, y_val), callbacks=[stop], verbose=0)

score, trivial = auc(model.predict(x_val, verbose=0), y_val)
