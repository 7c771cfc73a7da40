"""How a `tf.function` is called: traces, Python code, op callbacks, errors and threads."""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf
from differential.program import Fault, add, program
from differential.programs.common import (
    INEXACT,
    batches,
    compiled,
    fit,
    floats,
    fractions,
    regression,
    throughout,
)
from differential.programs.function_bodies import BODIES, call
from tensorflow.python.eager import context
from tensorflow.python.framework import op_callbacks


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


@program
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
