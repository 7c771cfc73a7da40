"""`Recording.restore` into sessions of both engines."""

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg.api.restoring import can_restore_in_place, restore_in_place
from nbtfdbg.runs.handles import held

X = np.random.default_rng(0).standard_normal((40, 16, 3), np.float32)


@pytest.fixture(params=["embedded", "tensorflow"])
def tf(request):
    tf = nbtfdbg.tf if request.param == "embedded" else request.getfixturevalue("real_tf")
    with tf.Graph().as_default():
        yield tf


class Program:
    """`states` has all variables before each step."""

    def __init__(self, tf, inputs=3):
        self.x = tf.placeholder(tf.float32, [None, inputs], name="x")
        self.rate = tf.placeholder(tf.float32, [], name="rate")
        self.w = tf.Variable(np.ones((inputs, 1), np.float32), name="w")
        self.loss = tf.reduce_mean(tf.square(tf.matmul(self.x, self.w) - 1), name="loss")
        optimizer = tf.train.MomentumOptimizer(self.rate, 0.5)
        self.step = optimizer.minimize(self.loss, tf.train.create_global_step())
        self.variables, self.session, self.states = tf.global_variables(), tf.Session(), []
        self.session.run(tf.global_variables_initializer())
        tf.get_default_graph().finalize()

    def state(self):
        return [each.tobytes() for each in self.session.run(self.variables)]

    def train(self, rates, batches=X, has_loss=True):
        for rate, batch in zip(rates, batches):
            self.states.append(self.state())
            fetches = [self.step, self.loss] if has_loss else self.step
            self.session.run(fetches, {self.x: batch, self.rate: rate})


def test_a_bad_batch_goes_back_to_its_own_step_and_any_run_can_be_named(tf):
    program, batches = Program(tf), X[:12].copy()
    batches[9, 3, 1] = np.nan
    with nbtfdbg.record() as recording:
        program.train([0.05] * 12, batches)
        program.session.run(program.loss, {program.x: X[0]})
        last = program.state()
        run = recording.restore(program.session)
        assert run is recording.findings[0].run and program.state() == program.states[9]
        program.train([0.05])
    assert program.session.run(program.variables[1]) == 10
    for run in recording.runs[1:24:6]:
        assert recording.restore(program.session, run) is run
        assert program.state() == program.states[run.step]
    recording.restore(program.session, 24)  # which uses neither the momentum nor the step
    assert program.state() == last
    recording.restore([program.w], recording.runs[1])
    assert program.state() == [program.states[0][0], *last[1:]]


@pytest.mark.parametrize("has_loss", [True, False])
def test_divergence_goes_back_to_where_it_began(tf, has_loss):
    program = Program(tf)
    with nbtfdbg.record() as recording:
        program.train([0.05] * 15 + [50] * 25, has_loss=has_loss)
    run = recording.restore(program.session)
    assert recording.findings[0].step > 22 and run.step in (13, 14, 15)
    assert program.state() == program.states[run.step]
    program.train([50])
    assert can_restore_in_place(held(recording))  # as the card's button does
    assert restore_in_place(held(recording)) is held(run)
    assert program.state() == program.states[run.step]
    program.session.close()
    assert not can_restore_in_place(held(recording))


def test_a_file_restores_into_a_new_session_that_fits(tf, tmp_path):
    program = Program(tf)
    with nbtfdbg.record() as recording:
        program.train([0.05] * 15 + [50] * 25)
    recording.save(tmp_path / "saved")
    opened, step = nbtfdbg.open(tmp_path / "saved"), recording.restore(program.session).step
    with tf.Graph().as_default():
        fresh = Program(tf)
    assert opened.restore(nbtfdbg.SessionWrapper(fresh.session, [])).step == step
    assert fresh.state() == program.states[step]
    with tf.Graph().as_default():
        wider = Program(tf, inputs=4)
    with tf.Graph().as_default():
        tf.Variable(0.0, name="extra")
        larger = Program(tf)
    for other, reason in (wider, r"w is float32 of shape \(4, 1\)"), (larger, "no value for extra"):
        before = other.state()
        with pytest.raises(ValueError, match=reason):
            opened.restore(other.session)
        assert other.state() == before


def test_bad_arguments_say_what_is_wrong(tf):
    program = Program(tf)
    with nbtfdbg.record() as other:
        program.train([0.05])
    with nbtfdbg.record() as recording:
        program.train([0.05])
    for target, run, error, reason in (
        (program.session, None, ValueError, "no fault"),
        (program.session, other.runs[0], ValueError, "not a run of this recording"),
        (program.session, 7, IndexError, "no run 7"),
        (program.session, "first", TypeError, "one of recording.runs"),
        ("model", 0, TypeError, "Expected a Keras model"),
        ([], 0, TypeError, "Expected a Keras model"),
    ):
        with pytest.raises(error, match=reason):
            recording.restore(target, run)
    program.session.close()
    with pytest.raises(ValueError, match="values in a session"):
        recording.restore([program.w], 0)
    with pytest.raises((ValueError, RuntimeError), match="closed"):
        recording.restore(program.session, 0)


def test_an_embedded_session_draws_the_same_numbers_again():
    w = nbtfdbg.tf.Variable(0.0)
    step, session = w.assign_add(nbtfdbg.tf.random_normal([])), nbtfdbg.tf.Session()
    session.run(w.initializer)
    with nbtfdbg.record() as recording:
        walk = [session.run(step) for _ in range(5)]
    recording.restore(session, 2)
    assert [session.run(step) for _ in range(3)] == walk[2:]


def test_weights_that_began_as_nan_have_no_sound_state():
    w, session = nbtfdbg.tf.Variable([np.nan]), nbtfdbg.tf.Session()
    x = nbtfdbg.tf.placeholder("float32")
    session.run(w.initializer)
    with nbtfdbg.record() as recording:
        session.run([x * 2, w * 2], {x: np.nan})
    assert recording.findings[0].op_type == "Placeholder" and not can_restore_in_place(
        held(recording)
    )
    with pytest.raises(LookupError, match="No recorded state is sound"):
        recording.restore(session)
