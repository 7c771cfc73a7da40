"""`tf.function`: tapes, control flow, updates, XLA, Python code, op callbacks, errors, threads."""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf
from differential.program import Fault, add, program
from differential.programs.common import (
    EAGER,
    INEXACT,
    batches,
    compiled,
    fit,
    floats,
    fractions,
    regression,
    throughout,
)
from tensorflow.python.eager import context
from tensorflow.python.framework import op_callbacks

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
    add(f"functions/eager_{name}", function, caveat=EAGER)


@program
def traces(trial):
    """Python runs once for each trace, so its log shows a trace that the recording caused."""
    log = trial.keep([])

    @tf.function
    def scale(x, factor=2):
        log.append(f"{x.shape} {factor}")
        return x * factor

    concrete = scale.get_concrete_function(tf.TensorSpec([None]))
    short, long = tf.constant([1.0]), tf.constant([1.0, 2.0])
    throughout(trial, lambda: [scale(short), scale(long, factor=3), concrete(long)])


@program
def variable_made_on_the_first_call(trial):
    made = trial.keep([])

    @tf.function
    def accumulate(x):
        if not made:
            made.append(tf.Variable(x * 2))
        return made[0].assign_add(x)

    with trial.record():
        trial.keep([accumulate(tf.constant(1.5)) for _ in range(2)])


@program
def variable_that_grows(trial):
    rows, x = trial.keep(tf.Variable(tf.zeros([0, 3]), shape=[None, 3])), tf.constant(floats(3))
    append = tf.function(lambda: tf.reduce_sum(rows.assign(tf.concat([rows, x], 0))))
    throughout(trial, append)


@program
def variable_that_starts_at_inf(trial):
    @tf.function
    def track(loss):
        return best.assign(tf.minimum(best, loss))

    with trial.record():
        best = trial.keep(tf.Variable(np.inf))
        trial.keep([track(tf.constant(loss)) for loss in (2.0, 3.0, 1.0)])


@program
def variable_that_stays_partly_inf(trial):
    @tf.function
    def track(slot, loss):
        best.scatter_min(tf.IndexedSlices(loss, slot))
        return tf.reduce_min(best)

    best = trial.keep(tf.Variable([np.inf] * 3))
    with trial.record():
        trial.keep([track(tf.constant([slot]), tf.constant([2.0 - slot])) for slot in (0, 1)])


@program
def arrays_changed_after_the_call(trial):
    total, buffer = trial.keep(tf.Variable(tf.zeros([10, 3]))), floats(3)
    accumulate = tf.function(lambda x: total.assign_add(x))

    def step():
        result = accumulate(buffer)
        buffer[:] = floats(3)
        return result

    throughout(trial, step)


def call_python(trial, wrap):
    """A replay that called Python again would count on, and draw from NumPy's generator."""
    calls, total = trial.keep([]), trial.keep(tf.Variable(0.0))

    def jitter(x):
        calls.append(float(x))
        return np.float32(float(x) + np.random.rand())

    throughout(trial, tf.function(lambda: total.assign(tf.reshape(wrap(jitter, total * 0.5), []))))


@program
def py_function(trial):
    call_python(trial, lambda function, x: tf.py_function(function, [x], tf.float32))


@program
def numpy_function(trial):
    call_python(trial, lambda function, x: tf.numpy_function(function, [x], tf.float32))


@program(caveat=INEXACT)
def numpy_function_in_a_branch(trial):
    def wrap(function, x):
        return tf.cond(x >= 0, lambda: tf.numpy_function(function, [x], tf.float32), lambda: x)

    call_python(trial, wrap)


@body(caveat=EAGER)
def py_function_with_a_gradient(w, x):
    return descend(w, lambda: tf.py_function(wave, [w * 2, x], tf.float32))


@program
def printing_and_files(trial):
    @tf.function
    def step():
        tf.print(total.assign_add(1.0), output_stream=f"file://{log}")
        tf.print("The total is", total)
        tf.io.write_file(str(last), tf.strings.as_string(total))
        return total * 2

    total, log, last = tf.Variable(0.0), trial.folder / "log", trial.folder / "last"
    throughout(trial, step)
    trial.peek()
    trial.keep([log.read_text(), last.read_text()])


@program
def summaries(trial):
    @tf.function
    def step():
        with writer.as_default():
            tf.summary.scalar("count", count.assign_add(1), step=count)
        return tf.cast(count, tf.float32)

    count, writer = tf.Variable(0, dtype=tf.int64), tf.summary.create_file_writer(str(trial.folder))
    throughout(trial, step)
    writer.close()
    (path,) = trial.folder.iterdir()
    trial.keep([event.step for event in tf.compat.v1.train.summary_iterator(str(path))])


@contextlib.contextmanager
def checking_numerics():
    tf.debugging.enable_check_numerics()
    try:
        yield
    finally:
        tf.debugging.disable_check_numerics()


@contextlib.contextmanager
def doubling_tanh():
    """An op callback that changes results, so that it shows if one is passed over."""

    def callback(op_type, inputs, attrs, outputs, op_name=None, graph=None):
        return [outputs[0] * 2] if op_type == "Tanh" and graph is not None else outputs

    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


def train_with_op_callback(callback, is_inside, trial):
    model, data = trial.keep(compiled()), batches(*regression())
    outer, inner = (trial.record, callback) if is_inside else (callback, trial.record)
    with outer(), inner():
        fit(trial, model, data)
    fit(trial, model, data)


for callback in (checking_numerics, doubling_tanh):
    for place in ("inside", "outside"):
        function = functools.partial(train_with_op_callback, callback, place == "inside")
        add(f"functions/{callback.__name__}_{place}", function)


@program
def op_callback_that_outlasts_the_recording(trial):
    x = tf.constant(floats(3))
    with contextlib.ExitStack() as stack:
        with trial.record():
            stack.enter_context(doubling_tanh())
            trial.keep(tf.function(lambda: tf.tanh(x))())
        trial.keep(tf.function(lambda: tf.tanh(x + 1))())


@program(is_eager=True, caveat=EAGER)
def functions_run_eagerly(trial):
    tf.config.run_functions_eagerly(True)
    try:
        call(BODIES["nested_tapes"], {}, trial)
    finally:
        tf.config.run_functions_eagerly(False)


def picker(trial):
    @tf.function
    def pick(index):
        return total.assign_add(tf.gather([1.0, 2.0], index))

    total = trial.keep(tf.Variable(0.0))
    return lambda index: pick(tf.constant(index))


@program(finding=Fault("error", "Gather", step=1))
def caught_error(trial):
    pick = picker(trial)
    with trial.record():
        pick(0)
        with trial.catching(tf.errors.OpError):
            pick(5)
        trial.keep(pick(1))


@program
def caught_error_while_tracing(trial):
    pick = picker(trial)
    with trial.record():
        with trial.catching(ValueError):
            tf.function(lambda: tf.ones([2, 3]) @ tf.ones([2, 3]))()
        trial.keep(pick(1))


@program(raises="ZeroDivisionError")
def python_error_between_calls(trial):
    pick = picker(trial)
    with trial.record():
        trial.keep(pick(1))
        raise ZeroDivisionError


@program
def async_mode(trial):
    with context.execution_mode(context.ASYNC):
        call(BODIES["nested_tapes"], {}, trial)
        context.async_wait()


@program(finding=Fault("error", "Gather", step=1))
def caught_error_in_async_mode(trial):
    pick = picker(trial)
    with context.execution_mode(context.ASYNC), trial.record():
        pick(0).numpy()
        with trial.catching(tf.errors.OpError):
            pick(5).numpy()
        context.async_clear_error()
        trial.keep(pick(1).numpy())


@program
def threads(trial):
    def work(w):
        return [step(w, x) for _ in range(5)]

    step, x = tf.function(BODIES["custom_gradient"]), tf.constant(fractions(3))
    variables = trial.keep([tf.Variable(fractions(3)) for _ in range(3)])
    with ThreadPoolExecutor(3) as pool:
        throughout(trial, lambda: list(pool.map(work, variables)))


@program
def fit_on_another_thread(trial):
    model, data = trial.keep(compiled()), batches(*regression())
    with ThreadPoolExecutor(1) as pool:
        throughout(trial, lambda: pool.submit(fit, trial, model, data).result())
