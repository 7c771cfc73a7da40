import contextlib
import itertools

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import SessionWrapper, StopOnFaultHook, tf


@pytest.fixture
def train():
    """Has a harmless mask, and takes the logarithm of `x`."""
    x, w = tf.placeholder(tf.float32, [], name="x"), tf.Variable([1.0, 2.0])
    masked = tf.nn.softmax(w + tf.constant([0, -np.inf]))
    loss = tf.reduce_sum(masked * w) * tf.log(x, name="log")
    step = tf.train.get_or_create_global_step()
    return tf.train.GradientDescentOptimizer(0.1).minimize(loss, step)


@pytest.mark.parametrize("is_recorded", [False, True])
def test_it_stops_at_the_first_real_fault_and_keeps_the_verdict(train, is_recorded, caplog):
    hook, values = StopOnFaultHook(), iter([3, 2, 1, 0.5, -1, 1, 1])
    with (
        nbtfdbg.record() if is_recorded else contextlib.nullcontext() as recording,
        tf.train.MonitoredSession(hooks=[hook]) as session,
    ):
        while not session.should_stop():
            assert hook.finding is None
            session.run(train, {"x:0": next(values)})
    assert len(list(values)) == 2 and len(hook.recording.runs) == 5
    assert (hook.finding.op, hook.finding.step) == ("log", 4)
    assert hook.finding.run.tensor("x") == -1 and "Stopping. Step 4" in caplog.text
    if is_recorded:
        assert list(map(str, recording.findings)) == [str(hook.finding)]


def test_failing_keeps_spoiled_variables_out_of_checkpoints(train, tmp_path):
    with (
        pytest.raises(tf.train.NanLossDuringTrainingError, match="log made 1 NaN"),
        tf.train.MonitoredTrainingSession(
            checkpoint_dir=tmp_path, save_checkpoint_steps=1, hooks=[StopOnFaultHook(True)]
        ) as session,
    ):
        for value in 2, 2, -1:
            session.run(train, {"x:0": value})
    assert tf.train.latest_checkpoint(tmp_path).endswith("-2")


def test_an_error_is_kept_and_left_to_the_caller(train):
    hook = StopOnFaultHook()
    wrapper = SessionWrapper(tf.Session(), [hook])
    with pytest.raises(tf.errors.FailedPreconditionError):
        wrapper.run(train, {"x:0": 2})
    wrapper.run(tf.global_variables_initializer())
    wrapper.run(train, {"x:0": 2})
    assert hook.finding.kind == "error" and not wrapper.should_stop()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_wrappers_nest_in_any_order(train, tmp_path, order):
    guard, session = StopOnFaultHook(), tf.Session()
    session.run(tf.global_variables_initializer())
    layers = [
        lambda inner: SessionWrapper(inner, [guard]),
        lambda inner: SessionWrapper(inner, [tf.train.ProfilerHook(1, output_dir=tmp_path)]),
        lambda inner: nbtfdbg.DumpingDebugWrapperSession(inner, str(tmp_path / "dump")),
    ]
    for index in order:
        session = layers[index](session)
    with nbtfdbg.record() as recording:
        for value in 2, 2, -1:
            session.run(train, {"x:0": value})
    assert [run.step for run in recording.runs] == [0, 1, 2]
    assert (guard.finding.op, guard.finding.step) == ("log", 2) and session.should_stop()
    assert len(list(tmp_path.glob("dump/run_*"))) == 3
    assert '"Log"' in (tmp_path / "timeline-3.json").read_text()
