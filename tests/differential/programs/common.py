"""Tiny data and models. NumPy's global generator is seeded before each execution."""

import inspect

import numpy as np
import tensorflow as tf
from differential.library import keras

EXAMPLES = 10
BATCH = 4  # so that the last batch is short, and the step is traced again
FEATURES = 3

# Words of the caveats on what a recording is known not to see.
INEXACT = "replay|recomput|not kept"


def exports(module):
    """The classes and functions of one of Keras's modules, by every name that they have."""
    members = inspect.getmembers(module, callable)
    return {name: value for name, value in members if not name.startswith("_")}


def floats(*shape):
    return np.random.standard_normal((EXAMPLES, *shape)).astype("float32")


def fractions(*shape):
    return np.random.uniform(0.1, 0.9, (EXAMPLES, *shape)).astype("float32")


def integers(limit, *shape):
    return np.random.randint(0, limit, (EXAMPLES, *shape)).astype("int32")


def words(*shape):
    return np.random.choice(["ant", "bee", "cat", "dög"], (EXAMPLES, *shape)).astype(object)


def regression():
    x = floats(FEATURES)
    return x, x.sum(axis=1, keepdims=True)


def untuned(dataset):
    """With autotuning, a `fit` may wait as it returns until a sleeping thread of tf.data ends."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def batches(*arrays):
    return untuned(tf.data.Dataset.from_tensor_slices(arrays).batch(BATCH))


def jitter_in_a_loop(x):
    # Passes that ran side by side would take their draws in any order.
    return tf.map_fn(lambda row: row + tf.random.normal([]), x, parallel_iterations=1)


def network(*middle, outputs=1, activation=None):
    first, last = keras.layers.Dense(4, "tanh"), keras.layers.Dense(outputs, activation)
    return keras.Sequential([keras.Input([FEATURES]), first, *middle, last])


def compiled(model=None, optimizer="sgd", loss="mse", **options):
    model = network() if model is None else model
    model.compile(optimizer, loss, **options)
    return model


def fit(trial, model, *data, **options):
    """Keeps the history. Arrays are cut into batches, and by default not shuffled."""
    # Keras reads ahead by an amount that varies, so each `fit` needs a generator of its own.
    data = [each() if inspect.isgeneratorfunction(each) else each for each in data]
    if len(data) > 1:
        options.setdefault("batch_size", BATCH)
    return trial.keep(model.fit(*data, **{"verbose": 0, "shuffle": False} | options))


def train(trial, model, *data, **options):
    """The usual program: one `fit` in the recording, and one after it."""
    trial.keep(model)
    with trial.record():
        fit(trial, model, *data, **options)
    fit(trial, model, *data, **options)


def throughout(trial, action):
    """Keeps what `action` gives before the recording, twice in it, and after the verdict."""
    trial.keep(action())
    with trial.record():
        trial.keep(action())
        trial.keep(action())
    trial.peek()
    trial.keep(action())
