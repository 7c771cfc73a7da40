import numpy as np
import pytest

import nbtfdbg
from nbtfdbg.runs.handles import held


def line_of(function, offset):
    return function.python_function.__code__.co_firstlineno + offset


def text_of(recording):
    return recording._repr_mimebundle_()["text/plain"]


@pytest.mark.parametrize("jit_compile", [False, True])
def test_nested_functions_and_autograph_keep_the_users_lines(tf, jit_compile):
    @tf.function
    def inner(x):
        for _ in tf.range(3):
            if tf.reduce_sum(x) > -100:
                x = tf.math.log(x)
        return x

    outer = tf.function(lambda x: tf.reduce_sum(inner(x)), jit_compile=jit_compile)
    with nbtfdbg.record() as recording:
        outer(tf.constant([1e9, 1e8]))
        outer(tf.constant([1e9, 2.0]))
    (finding,) = recording.findings
    assert (finding.op_type, finding.step, finding.iteration) == ("Log", 1, (2,))
    assert (finding.source.filename, finding.source.lineno) == (__file__, line_of(inner, 4))


def test_a_fault_that_only_a_variable_shows_is_found_on_its_step(tf):
    w, other = tf.Variable([4.0, 9.0], name="w"), tf.Variable(0.0, name="other")

    @tf.function
    def step(shift):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sqrt(w * shift) * 0.5)
        other.assign_add(tf.reduce_sum(tape.gradient(loss, w)))
        return loss

    with nbtfdbg.record() as recording:
        for number in range(30):
            step(tf.constant([float(number != 17), 1.0]))
    (finding,) = recording.findings
    assert (finding.step, finding.op_type, finding.forward_op) == (17, "SqrtGrad", "Sqrt")
    assert finding.source.lineno == line_of(step, 3)


def test_replay_follows_eager_writes_and_other_functions(tf):
    total = tf.Variable(0.0, name="total")
    add = tf.function(lambda x: total.assign_add(x))
    double = tf.function(lambda: total.assign(total * 2))
    expected = []
    with nbtfdbg.record() as recording:
        for number in range(6):
            for call in (lambda: add(tf.constant(1.0)), double):
                expected.append(float(total))
                call()
            if number == 2:
                total.assign(-5.0)
    final = float(total)
    assert [run.tensor("total") for run in reversed(recording.runs)] == expected[::-1]
    assert [run.step for run in recording.runs[:4]] == [0, 0, 1, 1]
    assert float(total) == final


def test_iterators_prints_and_python_run_once_and_bad_data_is_named(tf, capfd):
    rows = np.ones((5, 2, 3), np.float32)
    rows[3, 1, 2] = np.inf
    iterator, calls = iter(tf.data.Dataset.from_tensor_slices(rows)), []
    total = tf.Variable(0.0)

    @tf.function
    def step(iterator):
        tf.print("a step")
        scale = tf.numpy_function(lambda: np.float32(len(calls.append(0) or calls)), [], tf.float32)
        return total.assign_add(tf.reduce_sum(next(iterator)) * scale)

    with nbtfdbg.record() as recording:
        results = [float(step(iterator)) for _ in range(5)]
        with pytest.raises(tf.errors.OutOfRangeError):
            step(iterator)
    capfd.readouterr()
    made = len(calls)
    assert recording.caveats == []
    (finding,) = recording.findings
    assert results[:3] == [6, 18, 36]
    assert (finding.op_type, finding.step, finding.rows) == ("Placeholder", 3, (1,))
    assert recording.runs[2].tensor("mul") == 18
    assert (len(calls), capfd.readouterr().err) == (made, "")


def test_seeded_random_ops_that_drew_unseen_keep_their_sequence_and_are_admitted(tf):
    def draws(record_the_middle):
        tf.random.set_seed(3)
        draw = tf.function(lambda: tf.random.uniform([]) + 1)
        first = float(draw())
        with nbtfdbg.record() as recording:
            second = float(draw()) if record_the_middle else None
        return [first, second or float(draw()), float(draw())], recording

    (plain, _), (watched, recording) = draws(False), draws(True)
    tf.random.set_seed(None)
    assert plain == watched
    assert "RandomUniform" in recording.caveats[0]
    assert "PARTLY CHECKED" in text_of(recording)


def test_unseeded_random_ops_are_replayed_as_they_fell(tf):
    tf.random.set_seed(None)
    draw = tf.function(lambda: tf.random.normal([3]) * 2)
    with nbtfdbg.record() as recording:
        drawn = [draw().numpy() for _ in range(2)]
    np.testing.assert_array_equal([run.tensor("Identity") for run in recording.runs], drawn)
    assert recording.caveats == []


def test_a_function_under_a_tape_still_has_its_gradient(tf):
    w = tf.Variable(3.0)
    square = tf.function(lambda: w * w)
    with nbtfdbg.record() as recording:
        with tf.GradientTape() as tape:
            result = square()
        assert float(tape.gradient(result, w)) == 6
    assert recording.runs[0].tensor("call") == 9


def test_an_op_that_we_lack_runs_on_tensorflow(tf):
    zeta = tf.function(lambda x: tf.math.zeta(x, 1.0) + 1)
    with nbtfdbg.record() as recording:
        zeta(tf.constant([2.0, 0.5]))
    assert (recording.findings[0].op_type, recording.findings[0].count) == ("Zeta", 1)


@pytest.mark.parametrize("as_given", [np.float32, np.array, float])
def test_eager_arithmetic_is_checked(tf, as_given):
    with nbtfdbg.record() as recording:
        tf.function(tf.abs)(tf.constant(1.0))
        assert "HEALTHY" in text_of(recording)
        tf.math.log(as_given(-1.0))
    assert [each.op_type for each in recording.findings] == ["Log"]


def test_other_internals_are_admitted_and_the_program_runs(tf, monkeypatch, guarded):
    from nbtfdbg.engines.tensorflow import internals

    monkeypatch.setattr(internals, "Context", type("Changed", (), {}))
    with nbtfdbg.record() as recording:
        assert float(tf.function(tf.abs)(-1.0)) == 1
    assert "internals of tensorflow" in recording.caveats[0]


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_monitored_session_with_an_iterator_and_dropout(real_tf, use_resource):
    tf = real_tf
    rows = np.ones((6, 4, 3), np.float32)
    rows[4, 2, 0] = -1
    with tf.Graph().as_default():
        batch = tf.data.make_one_shot_iterator(tf.data.Dataset.from_tensor_slices(rows)).get_next()
        w = tf.Variable(np.ones(3, np.float32), use_resource=use_resource, name="w")
        hidden = tf.identity(tf.nn.dropout(tf.sqrt(batch) * w, rate=0.25, seed=1), name="hidden")
        train = tf.train.AdamOptimizer().minimize(tf.reduce_sum(hidden * hidden))
        seen = []
        with nbtfdbg.record() as recording, tf.train.MonitoredSession() as session:
            while not session.should_stop():
                seen.append(session.run([hidden, train])[0])
    (finding,) = recording.findings
    assert (finding.op_type, finding.step, finding.source.filename) == ("Sqrt", 4, __file__)
    np.testing.assert_allclose(held(finding.run).series.runs[2].tensor("hidden"), seen[2], 1e-6)
