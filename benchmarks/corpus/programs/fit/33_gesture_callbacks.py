"""Early stopping, and a rate that falls on a plateau."""

import keras
from corpus.tasks import accuracy, gestures, standardize
from keras import layers

SEED = 0
keras.utils.set_random_seed(SEED)
x, y, x_val, y_val = gestures(SEED)
x, x_val = standardize(x, x_val)

model = keras.Sequential(
    [
        keras.Input((16, 3)),
        layers.Conv1D(12, 5, activation="relu"),
        layers.GlobalAveragePooling1D(),
        layers.Dense(4, activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
callbacks = [
    keras.callbacks.EarlyStopping("val_accuracy", patience=2, restore_best_weights=True),
    keras.callbacks.ReduceLROnPlateau(patience=1),
]
model.fit(x, y, epochs=8, validation_data=(x_val, y_val), callbacks=callbacks, verbose=0)

score, trivial = accuracy(model.predict(x_val, verbose=0), y_val)
