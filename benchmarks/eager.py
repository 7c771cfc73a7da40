"""What recording costs an eager loop, in time and in memory.

usage: python benchmarks/eager.py [time] [memory]

time    A `GradientTape` loop under `record()` and under `enable_check_numerics`, as ratios to a
        plain one. Plain and recorded rounds take turns, so that a change in the machine's speed
        falls on both alike. All is timed, from entering `record()` to leaving it.
memory  How far the process grows over 100,000 small steps, and over a million ops with no update.
        It fails if that is more than the budget. This takes some minutes.
"""

import contextlib
import multiprocessing
import resource
import sys
import time

import numpy as np
import tensorflow as tf

import nbtfdbg

keras, layers = tf.keras, tf.keras.layers
ROUNDS = 5
BUDGET = 128 * 2**20


def training(body, shape, batch):
    model = keras.Sequential([keras.Input(shape), *body, layers.Dense(10)])
    optimizer, rng = keras.optimizers.Adam(), np.random.default_rng(0)
    error = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    batches = [
        (rng.standard_normal((batch, *shape), np.float32), rng.integers(0, 10, batch))
        for _ in range(8)
    ]

    def step(number):
        x, y = batches[number % len(batches)]
        with tf.GradientTape() as tape:
            loss = error(y, model(x))
        optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))

    return step


def perceptron():
    return training([layers.Dense(512, "relu"), layers.Dense(256, "relu")], (784,), 128)


def cnn():
    convolutions = [layers.Conv2D(n, 3, padding="same", activation="relu") for n in (32, 64)]
    body = [each for convolution in convolutions for each in (convolution, layers.MaxPool2D())]
    return training([*body, layers.Flatten()], (32, 32, 3), 32)


def tiny_ops():
    w, x = tf.Variable(tf.ones(4)), tf.constant([0.1, 0.2, 0.3, 0.4])

    def step(number):
        with tf.GradientTape() as tape:
            y = x
            for _ in range(10):
                y = tf.tanh(y * w + 0.1)
            loss = tf.reduce_sum(y)
        w.assign_sub(1e-4 * tape.gradient(loss, w))

    return step


def seconds(step, steps, context):
    started = time.perf_counter()
    with context() as recording:
        for number in range(steps):
            step(number)
    assert recording is None or len(recording.runs) == steps
    return time.perf_counter() - started


@contextlib.contextmanager
def check_numerics():
    tf.debugging.enable_check_numerics()
    yield
    tf.debugging.disable_check_numerics()


def measure_time():
    print(f"{'':12}plain step  recorded         (range)  check_numerics")
    for workload, steps in (perceptron, 100), (cnn, 40), (tiny_ops, 300):
        step, contexts = workload(), (contextlib.nullcontext, nbtfdbg.record)
        for context in contexts:
            seconds(step, 3, context)
        times = np.array([[seconds(step, steps, x) for x in contexts] for _ in range(ROUNDS)])
        (plain, recorded), ratios = times.sum(axis=0) / ROUNDS / steps, times[:, 1] / times[:, 0]
        checked = seconds(step, steps // 10, check_numerics) / (steps // 10)
        print(
            f"{workload.__name__:12}{plain * 1e3:7.2f} ms{recorded / plain:10.2f}"
            f"  ({ratios.min():.2f} to {ratios.max():.2f}){checked / plain:16.1f}",
            flush=True,
        )


def many_steps(count):
    w, rng = tf.Variable(tf.ones(500)), np.random.default_rng(0)
    for _ in range(count):
        x = rng.standard_normal(500, np.float32)
        with tf.GradientTape() as tape:
            loss = tf.nn.l2_loss(tf.subtract(w, x))
        w.assign_sub(tf.multiply(tape.gradient(loss, w), 0.01))


def many_ops(count):
    x = tf.ones(1000)
    for _ in range(count // 2):
        x = tf.tanh(tf.add(x, x))


def growth(program, count):
    """In MiB, from after a short recording that has loaded all that a long one needs."""
    with nbtfdbg.record() as recording:
        program(20)
    str(recording)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with nbtfdbg.record(memory_budget=BUDGET) as recording:
        program(count)
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return grown / 1024, len(recording.runs), recording.status


def measure_memory():
    cases = [(many_steps, 100_000), (many_ops, 1_000_000)]
    with multiprocessing.get_context("spawn").Pool(2, maxtasksperchild=1) as pool:
        results = pool.starmap(growth, cases)
    for (program, count), (grown, runs, status) in zip(cases, results):
        print(f"{program.__name__}({count:,}): {grown:.0f} MiB more, {runs:,} runs, {status}")
    if max(grown for grown, *_ in results) > BUDGET / 2**20:
        sys.exit(f"That is over the budget of {BUDGET // 2**20} MiB.")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["time", "memory"]:
        {"time": measure_time, "memory": measure_memory}[name]()
