"""Ctrl-C at any moment, or twice in a row, while real TensorFlow is recorded."""

import contextlib

import numpy as np
import pytest
from support.interrupts import sweep

import nbtfdbg
from nbtfdbg.runs.handles import held

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture
def program(tf):
    """A variable, and a step that spoils it, and none of its results, when it is given 0."""
    w = tf.Variable(1.0, name="w")

    @tf.function(autograph=False)
    def step(x):
        w.assign_add(tf.math.log(x))
        return x + 1

    return w, lambda value: step(tf.constant(float(value)))


def told(recording):
    return [(finding.op_type, finding.step) for finding in recording.findings]


def assert_whole(recording, findings, path):
    assert told(recording) == findings
    assert [run.step for run in recording.runs] == list(range(len(recording.runs)))
    recording.save(path)
    opened = nbtfdbg.open(path)
    assert (told(opened), opened.status) == (findings, recording.status)


def test_in_the_faulty_call(program, tmp_path):
    w, step = program

    def trial(interrupter):
        w.assign(1.0)
        with nbtfdbg.record() as recording:
            step(2)
            interrupter.run(lambda: step(0))
            step(3)
            is_spoiled = np.isinf(w.numpy())
            w.assign(1.0)
        assert_whole(recording, [("Log", 1)] if is_spoiled else [], tmp_path / "run")

    sweep(trial, 25)


def test_while_weights_are_restored_and_the_recording_ends(tf, program, tmp_path):
    from nbtfdbg.engines.tensorflow import internals

    (w, step), original = program, vars(internals.Context)["call_function"]

    def trial(interrupter):
        w.assign(1.0)
        manager = nbtfdbg.record()
        recording = manager.__enter__()
        step(2), step(0), step(3)

        def work():
            with contextlib.ExitStack() as stack:
                stack.push(manager)
                w.assign(1.0)

        interrupter.run(work)
        manager.gen.close()  # as Python does, if the interrupt came before `__exit__` began
        w.assign(1.0)
        assert_whole(recording, [("Log", 1)], tmp_path / "run")
        with nbtfdbg.record():  # takes off any patch that two interrupts in a row have left
            pass
        assert vars(internals.Context)["call_function"] is original

    sweep(trial, 30)


def test_as_a_span_with_a_healed_variable_is_checked(tf, program):
    w, step = program
    heal = tf.function(lambda: w.assign(1.0) > 0)
    root = tf.function(lambda x: w.assign_add(tf.exp(x)) > 0)

    def trial(interrupter):
        w.assign(1.0)
        with nbtfdbg.record() as recording:
            step(0)
            held(recording).store.finalize()
            heal()
            interrupter.run(held(recording).store.finalize)
            root(tf.constant(1000.0))
        assert told(recording) == [("Log", 0), ("Exp", 0)]

    sweep(trial, 30)


def test_as_the_recording_begins(program):
    from nbtfdbg.engines.tensorflow import internals

    (w, step), original = program, vars(internals.Context)["call_function"]

    def record_nothing():
        with nbtfdbg.record():
            pass

    def trial(interrupter):
        w.assign(1.0)
        interrupter.run(record_nothing)
        with nbtfdbg.record() as recording:
            step(2), step(0)
        assert (told(recording), len(recording.runs)) == ([("Log", 1)], 2)
        assert vars(internals.Context)["call_function"] is original
        assert internals.op_callback_list() == []

    sweep(trial, 20)


def test_in_the_verdict(tf, program):
    w, step = program

    def recorded():
        w.assign(1.0)
        with nbtfdbg.record() as recording:
            step(2), step(0), step(3)
        return recording

    expected = str(recorded())

    def trial(interrupter):
        recording = recorded()
        with tf.GradientTape() as tape:
            interrupter.run(lambda: recording.findings)
            tripled = w * 3
        assert tape.gradient(tripled, w) == 3
        assert str(recording) == expected

    sweep(trial, 20)


def test_in_a_fit_with_several_steps_an_execution(keras, tf, tmp_path):
    x = np.ones((8, 2, 3), np.float32)
    x[1, 1, 2] = np.nan
    data = tf.data.Dataset.from_tensor_slices((x, x[..., :1]))
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", steps_per_execution=4)
    good = model.get_weights()

    def trial(interrupter):
        model.set_weights(good)
        with nbtfdbg.record() as recording:
            interrupter.run(lambda: model.fit(data, shuffle=False, verbose=0))
        is_spoiled = np.isnan(model.get_weights()[0]).any()
        assert_whole(recording, [("Placeholder", 1)] if is_spoiled else [], tmp_path / "run")

    sweep(trial, 12)
