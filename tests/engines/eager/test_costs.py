"""What spares an eager loop time must change nothing that a recording tells."""

import math
import threading

import numpy as np
import pytest
from support.interrupts import sweep

import nbtfdbg
from nbtfdbg.runs.handles import held


@pytest.fixture
def reads(tf, monkeypatch):
    """Lists the variables that we read. Spans do not end."""
    from nbtfdbg.engines.tensorflow import internals, journal

    handles, read_variable = [], internals.read_variable

    def counted(handle, dtype):
        handles.append(handle)
        return read_variable(handle, dtype)

    monkeypatch.setattr(internals, "read_variable", counted)
    monkeypatch.setattr(journal, "_SHORTEST_SPAN", math.inf)
    return handles


def descend(tf, variables, between=lambda: None):
    """Takes 1 from each variable. `between` comes after each write but the last."""
    with tf.GradientTape() as tape:
        loss = tf.add_n([each * 1.0 for each in variables])
    for variable, gradient in zip(variables, tape.gradient(loss, variables)):
        variable.assign_sub(gradient)
        if variable is not variables[-1]:
            between()


def began_with(recording, name):
    return [float(run.tensor(name)) for run in recording.runs]


def test_variables_are_read_only_where_a_span_begins(tf, reads):
    variables = [tf.Variable(9.0, name="a"), tf.Variable(19.0, name="b")]
    with nbtfdbg.record() as recording:
        counts = []
        for step in range(6):
            if step == 3:
                held(recording).store.finalize()
            reads.clear()
            descend(tf, variables)
            counts.append(len(reads))
    assert counts == [2, 0, 0, 2, 0, 0]
    assert began_with(recording, "b") == [19, 18, 17, 16, 15, 14]


@pytest.mark.parametrize("on_another_thread", [False, True])
def test_a_span_that_ends_in_the_middle_of_an_update(tf, reads, on_another_thread):
    variables = [tf.Variable(9.0, name="a"), tf.Variable(19.0, name="b")]

    def end_span():
        thread = threading.Thread(target=held(recording).store.finalize)
        (thread.start(), thread.join()) if on_another_thread else thread.run()

    with nbtfdbg.record() as recording:
        for step in range(6):
            descend(tf, variables, end_span if step in (2, 4) else lambda: None)
    assert began_with(recording, "a") == [9, 8, 7, 6, 5, 4]
    assert began_with(recording, "b") == [19, 18, 17, 16, 15, 14]
    assert (recording.findings, recording.caveats) == ([], [])


@pytest.mark.parametrize("bad_step", [1, 4])
def test_a_nan_in_a_sum_that_a_later_step_clears(tf, reads, bad_step):
    w, total = tf.Variable(1.0, name="w"), tf.Variable(0.0, name="total")
    with nbtfdbg.record() as recording:
        for step in range(9):
            with tf.GradientTape() as tape:
                loss = w * w
            total.assign_add(tf.sqrt(tf.constant([-1.0 if step == bad_step else 1.0]))[0])
            if step % 3 == 2:
                total.assign(0.0)
            w.assign_sub(0.1 * tape.gradient(loss, w))
    assert [(each.op_type, each.step) for each in recording.findings] == [("Sqrt", bad_step)]


def test_one_line_that_is_given_other_variables_tensors_and_numbers(tf):
    a, b, x = tf.Variable(2.0, name="a"), tf.Variable(3.0, name="b"), tf.constant([1.0, 2.0])
    factors, expected = [a, a, b, a, b, 0.0, -0.0, 0.0, x, a, a], []
    with nbtfdbg.record() as recording:
        for factor in factors:
            with tf.GradientTape() as tape:
                loss = tf.raw_ops.Mul(x=tf.exp(x * a + b), y=factor)
            expected.append(loss.numpy().tobytes())
            a.assign_sub(1e-5 * tape.gradient(loss, a))
    assert [run.tensor("loss").tobytes() for run in recording.runs] == expected


def test_a_list_of_numbers_is_one_input(tf):
    a, b = tf.Variable([1.0, 2.0], name="a"), tf.Variable([3.0, 4.0], name="b")
    with nbtfdbg.record() as recording:
        tf.exp(tf.raw_ops.SelectV2(condition=[True, False], t=a, e=b))
    np.testing.assert_array_equal(recording.runs[0].tensor("SelectV2"), [1, 4])


def test_one_line_that_reads_another_variable_for_the_first_time(tf):
    w, x = tf.Variable(1.0, name="w"), tf.constant([1.0])
    a, b = tf.Variable(2.0, name="a"), tf.Variable(3.0, name="b")
    with nbtfdbg.record() as recording:
        for factor in (a, a, b, b, a):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.exp(x - 1) * w * factor.read_value())
            w.assign_sub(0 * tape.gradient(loss, w))
    assert began_with(recording, "loss") == [2, 2, 3, 3, 2]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_leaves_each_step_with_the_variables_that_it_began_with(tf):
    a, b = tf.Variable(0.0, name="a"), tf.Variable(0.0, name="b")

    def trial(interrupter):
        a.assign(9.0), b.assign(19.0)
        with nbtfdbg.record() as recording:
            for _ in range(2):
                descend(tf, [a, b])
            interrupter.run(lambda: descend(tf, [a, b]))
            descend(tf, [a, b])
            last = float(a), float(b)
            descend(tf, [a, b])
        run = recording.runs[-1]
        assert (run.tensor("a"), run.tensor("b")) == last
        assert recording.findings == []

    sweep(trial, 30)
