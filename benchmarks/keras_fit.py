"""What recording costs on real TensorFlow, and the verdict on a large model.

usage: python benchmarks/keras_fit.py [fit] [resnet]

fit     an epoch of `model.fit` under `record()` and under `enable_check_numerics`, as ratios to a
        plain one. Plain and recorded epochs take turns; the ratio is the median over those pairs.
resnet  ResNet50 with one planted fault: the time and memory until the verdict.
"""

import contextlib
import resource
import statistics
import sys
import time

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import nbtfdbg

ROUNDS = 9


def perceptron(x):
    return layers.Dense(256, "relu")(layers.Dense(512, "relu")(x))


def cnn(x):
    for channels in (32, 64):
        x = layers.MaxPool2D()(layers.Conv2D(channels, 3, padding="same", activation="relu")(x))
    return layers.Flatten()(x)


def transformer(x):
    for _ in range(2):
        normed = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(4, 32)(normed, normed)
        x = x + layers.Dense(128)(layers.Dense(512, "gelu")(layers.LayerNormalization()(x)))
    return layers.GlobalAveragePooling1D()(x)


# The body, one example's shape, the batch size and the steps in an epoch.
MODELS = [
    (perceptron, (784,), 128, 200),
    (cnn, (32, 32, 3), 32, 60),
    (transformer, (64, 128), 8, 40),
]


def trainer(body, shape, batch, steps):
    """A new model, and a function that times one epoch of it."""
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    x = rng.standard_normal((batch * steps, *shape), np.float32)
    y = rng.integers(0, 10, len(x))
    inputs = keras.Input(shape)
    model = keras.Model(inputs, layers.Dense(10)(body(inputs)))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))

    def epoch(watching=contextlib.nullcontext):
        start = time.perf_counter()
        with watching():
            model.fit(x, y, batch_size=batch, shuffle=False, verbose=0)
        return time.perf_counter() - start

    epoch()  # traces it
    return model, epoch


def fit():
    print(f"{'':12}{'plain step':>13}{'recorded':>10}{'check_numerics':>16}")
    for body, shape, batch, steps in MODELS:
        (plain, plain_epoch), (watched, epoch) = (trainer(body, shape, batch, steps) for _ in "ab")
        pairs = [(plain_epoch(), epoch(nbtfdbg.record)) for _ in range(ROUNDS)]
        for ours, theirs in zip(watched.get_weights(), plain.get_weights()):
            assert ours.tobytes() == theirs.tobytes()
        tf.debugging.enable_check_numerics()
        checked = trainer(body, shape, batch, steps)[1]()
        tf.debugging.disable_check_numerics()
        base = statistics.median(plain for plain, _ in pairs)
        ratio = statistics.median(recorded / plain for plain, recorded in pairs)
        step = base / steps * 1e3
        print(f"{body.__name__:12}{step:10.2f} ms{ratio:10.2f}{checked / base:16.2f}")


def peak_mebibytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def resnet():
    """After some healthy steps, one kernel deep inside is made so large that it overflows."""
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((12, 224, 224, 3), np.float32), rng.integers(0, 1000, 12)
    model = keras.applications.ResNet50(weights=None)
    model.compile(keras.optimizers.SGD(1e-4), "sparse_categorical_crossentropy")
    model.fit(x, y, batch_size=2, verbose=0)
    culprit, before = model.get_layer("conv4_block3_2_conv"), peak_mebibytes()

    def plant(batch, logs):
        if batch == 4:
            culprit.kernel.assign(np.full(culprit.kernel.shape, 3e38, np.float32))
            planted.append(time.perf_counter())

    planted, callback = [], keras.callbacks.LambdaCallback(on_train_batch_begin=plant)
    with nbtfdbg.record() as recording:
        model.fit(x, y, batch_size=2, verbose=0, callbacks=[callback])
    finding = recording.findings[0]
    assert (finding.layer, finding.batch) == (culprit.name, 4), finding
    print(finding, *recording.caveats, sep="\n")
    print(f"{time.perf_counter() - planted[0]:.1f} s from the faulty step to the verdict; ", end="")
    print(f"peak memory {peak_mebibytes() - before:.0f} MiB above plain training's {before:.0f}")
    held, budget = recording._memory.value_bytes / 2**20, recording._memory.budget / 2**20
    print(f"the recording holds {held:.0f} MiB of its budget of {budget:.0f}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["resnet", "fit"]:
        globals()[name]()
