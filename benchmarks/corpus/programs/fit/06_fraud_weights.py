"""One row in twenty is positive, and the classes are weighted."""

import keras
from corpus.tasks import auc, customers, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = customers(SEED, shares=(0.95, 0.05), noise=0, rows=2400)
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((12,)),
        layers.Dense(32, activation="relu"),
        layers.Dropout(0.3),
        layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile(keras.optimizers.Adam(0.004), "binary_crossentropy", metrics=[keras.metrics.Recall()])
model.fit(x, y, epochs=6, batch_size=64, class_weight={0: 0.5, 1: 10.0}, verbose=0)

score, trivial = auc(model.predict(x_val, verbose=0), y_val)
