"""What a `tf.function` computes: tapes, control flow, updates and XLA."""

import functools

import numpy as np
import tensorflow as tf
from differential.program import add
from differential.programs.common import (
    INEXACT,
    fractions,
    throughout,
)

# Each of these takes a variable and a tensor, both of shape [10, 3], and is traced as a function.
BODIES = {}


def body(function=None, /, **expectations):
    if function is None:
        return functools.partial(body, **expectations)
    BODIES[function.__name__] = function
    add(f"functions/{function.__name__}", functools.partial(call, function, {}), **expectations)
    return function


def call(function, options, trial):
    variable, x = trial.keep(tf.Variable(fractions(3))), tf.constant(fractions(3))
    traced = tf.function(function, **options)
    throughout(trial, lambda: traced(variable, x))


def wave(w, x):
    return tf.reduce_sum(tf.sin(w * x) ** 2, axis=1)


@tf.custom_gradient
def clip_gradient(x):
    return tf.identity(x), lambda upstream: tf.clip_by_value(upstream, -0.1, 0.1)


def descend(w, loss):
    with tf.GradientTape() as tape:
        value = tf.reduce_sum(loss())
    w.assign_sub(0.01 * tf.convert_to_tensor(tape.gradient(value, w)))
    return value


@body
def nested_tapes(w, x):
    def penalty():
        with tf.GradientTape() as tape:
            y = wave(w, x)
        return tape.gradient(y, w) ** 2

    return descend(w, penalty)


@body
def forward_accumulator(w, x):
    with tf.autodiff.ForwardAccumulator(w, x) as accumulator:
        y = wave(w, x)
    return accumulator.jvp(y)


@body
def custom_gradient(w, x):
    return descend(w, lambda: wave(clip_gradient(w * 2), x))


@body
def recomputed_gradient(w, x):
    return descend(w, lambda: tf.recompute_grad(wave)(w * 2, x))


@body
def jacobians(w, x):
    with tf.GradientTape(persistent=True) as tape:
        y = tf.sin(w * x)
    return tape.jacobian(y, w), tape.batch_jacobian(y, w, experimental_use_pfor=False)


@body
def nested_functions(w, x):
    return descend(w, lambda: tf.function(wave)(w, tf.function(tf.tanh)(x)))


@body
def branches(w, x):
    if w[0, 0] < 1:
        w.assign_add(x + 0.2)
    else:
        w.assign(w / 2)
    return tf.switch_case(tf.cast(w[0, 0], tf.int32), [lambda: x + 1, lambda: x * w])


@body
def loop_with_a_gradient(w, x):
    def loss():
        states, state = tf.TensorArray(tf.float32, 3), x
        for index in tf.range(3):
            state = tf.tanh(state * w)
            states = states.write(index, state)
        return states.stack()

    return descend(w, loss)


@body
def updates_in_a_loop(w, x):
    for row in x:
        w.assign_add(tf.broadcast_to(row, w.shape) / 10)
    return tf.reduce_sum(w)


@body
def maps_and_scans(w, x):
    rows = w * x
    return tf.map_fn(tf.norm, rows), tf.scan(tf.add, rows), tf.vectorized_map(tf.sort, rows)


@body
def scatters(w, x):
    rows, sums = tf.IndexedSlices(x[:2], [1, 4]), []
    for name in ("add", "sub", "mul", "div", "min", "max", "update"):
        getattr(w, f"scatter_{name}")(rows)
        sums.append(tf.reduce_sum(w))
        rows = tf.IndexedSlices(rows.values + 0.25, rows.indices)
    return sums


@body
def nd_scatters_and_slices(w, x):
    sums = []
    for name in ("add", "sub", "min", "max", "update"):
        getattr(w, f"scatter_nd_{name}")([[0, 1], [len(sums), 2]], x[len(sums), :2])
        sums.append(tf.reduce_sum(w))
    w[2:4].assign(x[:2])
    return sums, tf.identity(w)


@body
def reads_around_an_update(w, x):
    before = w.read_value()
    w.assign_add(x)
    return before, w.read_value(), x


@body
def nothing_returned(w, x):
    w.assign(w * x)


@body
def structures(w, x):
    return {"a/b": (w * x, None), "same": [x, x], "empty": x[:0], "constant": 1.5}


@body
def dtypes(w, x):
    kinds = (tf.float16, tf.bfloat16, tf.float64, tf.int8, tf.uint64, tf.bool)
    spectrum = tf.signal.fft(tf.complex(x, w))
    return [tf.cast(w * 9, kind) for kind in kinds], spectrum, tf.abs(spectrum)


@body
def linear_algebra(w, x):
    def loss():
        square = tf.matmul(w, w, transpose_a=True) + tf.eye(3)
        solved = tf.linalg.cholesky_solve(tf.linalg.cholesky(square), x[:3])
        return solved + tf.linalg.svd(square, compute_uv=False) + tf.linalg.logdet(square)

    return descend(w, loss)


@body
def masked_scores(w, x):
    return descend(w, lambda: x * tf.nn.softmax(tf.where([True, True, False], w, -np.inf)))


@body
def discarded_nan(w, x):
    return tf.where(x > 0.5, tf.sqrt(x - 0.5), w)


@body
def assertions(w, x):
    tf.debugging.assert_positive(x)
    return tf.debugging.check_numerics(w * x, "product")


@body
def xla_within_a_function(w, x):
    return descend(w, lambda: tf.function(wave, jit_compile=True)(w, x))


for name in ("nested_tapes", "branches", "loop_with_a_gradient", "scatters", "dtypes"):
    add(f"functions/xla_{name}", functools.partial(call, BODIES[name], {"jit_compile": True}))


def differentiate(trial, derivative):
    """With the tape outside, TensorFlow calls forward and backward functions of its own making."""
    w, x = tf.Variable(fractions(3)), tf.constant(fractions(3))
    function = tf.function(lambda: wave(w, x))
    throughout(trial, lambda: derivative(function, w))


def gradient(compute, w):
    with tf.GradientTape() as tape:
        y = compute()
    return tape.gradient(y, w)


def forward(compute, w):
    with tf.autodiff.ForwardAccumulator(w, tf.ones(w.shape)) as accumulator:
        y = compute()
    return accumulator.jvp(y)


def jacobian(compute, w):
    with tf.GradientTape() as tape:
        y = compute()
    return tape.jacobian(y, w)


DERIVATIVES = {
    "tape": gradient,
    "nested_tapes": lambda compute, w: gradient(lambda: gradient(compute, w), w),
    "forward_accumulator": forward,
    "jacobian": jacobian,
    "custom_gradient": lambda compute, w: gradient(lambda: clip_gradient(compute()), w),
}
for name, derivative in DERIVATIVES.items():
    function = functools.partial(differentiate, derivative=derivative)
    add(f"functions/eager_{name}", function)


@body(caveat=INEXACT)
def py_function_with_a_gradient(w, x):
    return descend(w, lambda: tf.py_function(wave, [w * 2, x], tf.float32))
