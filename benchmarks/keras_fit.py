"""What recording costs on real TensorFlow, and the verdict on a large model.

usage: python benchmarks/keras_fit.py [fit] [resnet] [memory]

It takes the Keras that TensorFlow does: for `tf_keras`, set TF_USE_LEGACY_KERAS=1.

fit     `model.fit` under `record()` and under `enable_check_numerics`, as ratios to a plain one.
        Each has a process of its own, and they take turns every few steps, so that a change in the
        machine's speed falls on both alike. All is timed, from entering `record()` to leaving it.
        "first" is a new model's first `fit`, which traces the step and translates it. "recorded"
        is the ratio of the totals of the later ones; the median and range are of their own ratios.
        "by 32" is with `steps_per_execution=32`.
resnet  ResNet50 with one planted fault: the time until the card, and until the whole verdict.
memory  The peak memory of a verdict on 17 million parameters, with a budget of 256 MiB.
"""

import contextlib
import hashlib
import multiprocessing
import resource
import sys
import time
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

import nbtfdbg
from nbtfdbg.diagnosis.report import Effort
from nbtfdbg.runs.handles import held

keras, layers = tf.keras, tf.keras.layers

ROUNDS = 9
BUDGET = 256  # MiB
TURNS = 20  # in a `fit`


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


def tiny(x):
    return layers.Dense(32, "relu")(x)


class Workload(NamedTuple):
    body: Callable
    shape: tuple  # of one example
    batch: int
    steps: int  # in a `fit`
    steps_per_execution: int = 1

    @property
    def name(self):
        group = self.steps_per_execution
        return self.body.__name__ + (f", by {group}" if group > 1 else "")


WORKLOADS = [
    Workload(perceptron, (784,), 128, 200),
    Workload(cnn, (32, 32, 3), 32, 60),
    Workload(transformer, (64, 128), 8, 40),
    Workload(tiny, (16,), 32, 1000),
    Workload(tiny, (16,), 32, 3200, steps_per_execution=32),
]


class Trainer(keras.callbacks.Callback):
    """Lives in a process of its own, and works only when it is given a turn."""

    def __init__(self, pipe):
        super().__init__()
        self.pipe = pipe

    def build(self, workload):
        keras.utils.set_random_seed(0)
        rng = np.random.default_rng(0)
        x = rng.standard_normal((workload.steps, workload.batch, *workload.shape), np.float32)
        batches = tf.data.Dataset.from_tensor_slices((x, rng.integers(0, 10, x.shape[:2])))
        # With autotuning, which arrays always get, any `fit` may wait for seconds as it returns,
        # until a sleeping thread of tf.data ends.
        options = tf.data.Options()
        options.autotune.enabled = False
        self.workload, self.data = workload, batches.prefetch(2).with_options(options)
        inputs = keras.Input(workload.shape)
        self.net = keras.Model(inputs, layers.Dense(10)(workload.body(inputs)))
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        self.net.compile("adam", loss, steps_per_execution=workload.steps_per_execution)

    def fit(self, is_recorded):
        with nbtfdbg.record() if is_recorded else contextlib.nullcontext() as recording:
            self.net.fit(self.data, shuffle=False, verbose=0, callbacks=[self])
        assert not is_recorded or len(recording.runs) == self.workload.steps

    def on_train_batch_begin(self, batch, logs=None):
        if batch % (self.workload.steps // TURNS) == 0:
            self.pipe.send((False, time.perf_counter() - self.started))
            self.pipe.recv()
            self.started = time.perf_counter()

    def trace(self):
        self.net.fit(self.data.take(self.workload.steps_per_execution), shuffle=False, verbose=0)

    def check_numerics(self, is_on):
        (tf.debugging.enable_check_numerics if is_on else tf.debugging.disable_check_numerics)()

    def digest(self):
        return hashlib.sha256(b"".join(map(np.ndarray.tobytes, self.net.get_weights()))).digest()


def serve(pipe):
    trainer = Trainer(pipe)
    while True:
        try:
            method, *arguments = pipe.recv()
        except EOFError:  # the benchmark is over
            return
        trainer.started = time.perf_counter()
        result = getattr(trainer, method)(*arguments)
        pipe.send((True, time.perf_counter() - trainer.started if method == "fit" else result))


def start_trainer():
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=serve, args=[theirs], daemon=True).start()
    return ours


def ask(pipe, *request):
    pipe.send(request)
    return pipe.recv()[1]


def fit_in_turns(plain, other, is_recorded):
    """The seconds that each works for one `fit`."""
    seconds, is_done = {plain: 0.0, other: 0.0}, False
    requests = {plain: ("fit", False), other: ("fit", is_recorded)}
    while not is_done:
        for pipe in (plain, other):
            pipe.send(requests.pop(pipe, "go on"))
            is_done, took = pipe.recv()
            seconds[pipe] += took
    return seconds[plain], seconds[other]


def fit():
    plain, other = pair = start_trainer(), start_trainer()
    print(f"{'':15}plain step  recorded  median         (range)  first  check_numerics")
    for workload in WORKLOADS:
        for pipe in pair:
            ask(pipe, "build", workload)
        times = np.array([fit_in_turns(plain, other, True) for _ in range(1 + ROUNDS)])
        assert ask(plain, "digest") == ask(other, "digest")
        first, *ratios = times[:, 1] / times[:, 0]
        base, recorded = times[1:].sum(axis=0)
        print(
            f"{workload.name:12}{base / ROUNDS / workload.steps * 1e3:10.2f} ms"
            f"{recorded / base:10.2f}{np.median(ratios):8.2f}"
            f"  ({min(ratios):.2f} to {max(ratios):.2f}){first:7.2f}"
            f"{checked_ratio(plain, other, workload):16.2f}",
            flush=True,
        )


def checked_ratio(plain, other, workload):
    ask(other, "check_numerics", True)
    ask(other, "build", workload)
    ask(other, "trace")
    base, checked = fit_in_turns(plain, other, False)
    ask(other, "check_numerics", False)
    return checked / base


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
    step = timeit.timeit(lambda: model.fit(x, y, batch_size=2, verbose=0), number=1) / 6
    culprit, before = model.get_layer("conv4_block3_2_conv"), peak_mebibytes()

    def plant(batch, logs):
        if batch == 4:
            culprit.kernel.assign(np.full(culprit.kernel.shape, 3e38, np.float32))
            planted.append(time.perf_counter())

    planted, callback = [], keras.callbacks.LambdaCallback(on_train_batch_begin=plant)
    with nbtfdbg.record() as recording:
        model.fit(x, y, batch_size=2, verbose=0, callbacks=[callback])
    returned = time.perf_counter()
    held(recording).with_effort(Effort.LOUD, lambda: str(recording))  # as a notebook first shows
    shown, finding = time.perf_counter(), recording.findings[0]
    assert (finding.layer, finding.batch) == (culprit.name, 4), finding
    print(finding, *recording.caveats, sep="\n")
    moments = {"fit returns": returned, "the card": shown, "the verdict": time.perf_counter()}
    for name, moment in moments.items():
        seconds = moment - planted[0]
        print(
            f"from the faulty step to {name}: {seconds:.1f} s, or {seconds / step:.0f} plain steps"
        )
    print(f"peak memory {peak_mebibytes() - before:.0f} MiB above plain training's {before:.0f}")
    memory = held(recording).store.memory
    kept, budget = memory.value_bytes / 2**20, memory.budget / 2**20
    print(f"the recording holds {kept:.0f} MiB of its budget of {budget:.0f}")


def peak_of_a_fit(is_recorded):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((640, 1024), np.float32), rng.integers(0, 10, 640)
    hidden = [layers.Dense(2048, "relu") for _ in range(4)] + [layers.Dense(1024, "relu")]
    model = keras.Sequential([keras.Input((1024,)), *hidden, layers.Dense(10)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    watch = (
        nbtfdbg.record(memory_budget=BUDGET * 2**20) if is_recorded else contextlib.nullcontext()
    )
    with watch as recording:
        model.fit(x, y, verbose=0)
    after_fit = peak_mebibytes()
    assert not is_recorded or recording.status == "HEALTHY", recording
    return after_fit, peak_mebibytes(), 3 * 4 * model.count_params() / 2**20  # with Adam's


def memory():
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        (_, plain, variables), (fitted, peak, _) = pool.map(peak_of_a_fit, [False, True], 1)
    print(f"plain: {plain:.0f} MiB; recorded: {fitted:.0f}; with the verdict: {peak:.0f}")
    print(
        f"plain, the budget and two copies of the variables: {plain + BUDGET + 2 * variables:.0f}"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["resnet", "fit"]:
        globals()[name]()
