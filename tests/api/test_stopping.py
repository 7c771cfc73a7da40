"""`record(stop_on_fault=True)` on the embedded runtime."""

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import tf


@pytest.fixture
def program():
    """Has a harmless mask. At `x` = 0 the loss is finite, and its gradient is not."""
    x, w = tf.placeholder(tf.float32, [], name="x"), tf.Variable([1.0, 2.0], name="w")
    masked = tf.nn.softmax(w + tf.constant([0, -np.inf]))
    loss = tf.sqrt(tf.reduce_sum(masked * w) * x, name="root")
    train, session = tf.train.GradientDescentOptimizer(0.01).minimize(loss), tf.Session()
    session.run(w.initializer)
    return session, lambda value: session.run([loss, train], {x: value})[0]


def test_the_step_that_spoils_the_weights_under_a_finite_loss_raises(program):
    losses, (_, step) = [], program
    with (
        pytest.raises(nbtfdbg.FaultError, match="Step 2") as raised,
        nbtfdbg.record() as outer,
        nbtfdbg.record(stop_on_fault=True) as recording,
    ):
        for value in 1, 2, 0, 1:
            losses.append(step(value))
    assert len(losses) == 2 and recording.runs[-1].stats("root").mean == 0
    assert raised.value.finding == recording.findings[0]
    for each in recording, outer:
        assert [run.error for run in each.runs] == [None] * 3
        assert [finding.forward_op for finding in each.findings] == ["root"]
    assert "raised FaultError after 3 runs" in str(recording)
    assert np.isnan(step(1))  # once the block has ended, nothing is raised


def test_a_stopped_program_may_look_and_start_again_but_not_go_on_with_nan(program):
    session, step = program
    with nbtfdbg.record(stop_on_fault=True):
        for _ in range(7):
            step(1)
            for value in 0, 1:
                with pytest.raises(nbtfdbg.FaultError):
                    step(value)
            assert np.isnan(session.run("w/Read/ReadVariableOp:0")).any()
            session.run("w/Assign")


def test_what_is_ignored_or_was_raised_already_stops_nothing(program):
    session, step = program
    with nbtfdbg.record(stop_on_fault=True, ignore="root") as recording:
        with pytest.raises(tf.errors.InvalidArgumentError):
            session.run("root:0")
        for value in 1, 0, 1:
            step(value)
    assert [finding.kind for finding in recording.findings] == ["error"]
