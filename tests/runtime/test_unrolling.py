"""A plan with loops becomes one program, and nothing that a user sees changes."""

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.runs.handles import held
from nbtfdbg.runtime import unrolling
from nbtfdbg.runtime.unrolled import Unrolled

STEPS = 5


def weights(*shape, **options):
    return tf.Variable(np.random.default_rng(0).normal(0, 0.5, shape).astype("float32"), **options)


def count_to(limit, body, *values):
    return tf.while_loop(
        lambda i, *_: i < limit, lambda i, *x: (i + 1, *body(i, *x)), [0, *values]
    )[1:]


def recurrent(x):
    w = weights(4, 4)
    return tf.scan(lambda h, row: tf.tanh(tf.matmul(h, w) + row), tf.transpose(x, [1, 0, 2]))


def with_dropout(x):
    w = weights(4)
    (h,) = count_to(3, lambda i, h: [tf.nn.dropout(tf.sin(h * w), rate=0.3, seed=1)], x)
    return tf.nn.dropout(h, rate=0.5, seed=2)


def nested_with_a_cond(x):
    w = weights(4)

    def outer(i, h):
        (inner,) = count_to(i + 1, lambda j, g: [tf.tanh(g * w)], h)
        return [tf.cond(i > 0, lambda: inner + h, lambda: inner * w)]

    return count_to(3, outer, x)[0]


def read_twice(x):
    """The gradients that meet in one element of the array are added up."""
    rows = tf.TensorArray(tf.float32, 3, clear_after_read=False).unstack(x * weights(4))
    (total,) = count_to(3, lambda i, h: [h * rows.read(i) + rows.read(2 - i)], x[0])
    return total + tf.reduce_sum(rows.concat(), 0)


def swapping(x):
    w = weights(4)
    return sum(count_to(4, lambda i, a, b, c: [b, tf.tanh(a * w), a], x, x * 2, x * w))


def writing_a_variable(use_resource):
    def build(x):
        w, seen = weights(4), weights(4, trainable=False, use_resource=use_resource)

        def body(i, h, before):
            now = tf.identity(seen)
            with tf.control_dependencies([now]):
                update = tf.assign_add(seen, tf.reduce_mean(h, [0, 1]) / 9)
            with tf.control_dependencies([update]):
                return tf.tanh(h * w + before), tf.stop_gradient(now)

        return count_to(3, body, x, tf.zeros(4))[0]

    return build


def as_long_as_its_input(x):
    w = weights(4)
    return count_to(tf.shape(x)[1], lambda i, h: [tf.tanh(h * w + x[:, i])], x[:, 0])[0]


def until_the_data_says(x):
    w = weights(4)
    return tf.while_loop(lambda h: tf.reduce_max(h) < 20, lambda h: [h * 2 + 1], [tf.abs(x * w)])


MODELS = [
    *(recurrent, with_dropout, nested_with_a_cond, read_twice, swapping, as_long_as_its_input),
    *(writing_a_variable(True), writing_a_variable(False), until_the_data_says),
]


@pytest.fixture
def unrolled_runs(monkeypatch):
    runs, run = [], Unrolled.run
    monkeypatch.setattr(Unrolled, "run", lambda *arguments: runs.append(run(*arguments)))
    return runs


def train(build, monkeypatch, runs_before):
    monkeypatch.setattr(unrolling, "RUNS_BEFORE_UNROLLING", runs_before)
    rng, results = np.random.default_rng(1), []
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, [3, None, 4])
        loss = tf.reduce_mean(tf.square(build(x)))
        step = tf.train.AdamOptimizer(0.1).minimize(loss)
        session.run(tf.global_variables_initializer())
        for length in (5, 2) * STEPS:
            results.append(session.run([loss, step], {x: rng.normal(size=(3, length, 4))})[0])
        results += session.run(tf.global_variables())
    return [each.tobytes() for each in results]


def statistics_of(run):
    run = held(run)
    tensors = {t for table in run.tables for t in table.layout.shapes}
    rows = {(t.name, where): row for t in tensors for where, row in run.rows_of(t)}
    rows |= {op.name: row for op, row in run.variable_rows().items()}
    return {key: row.tobytes() for key, row in rows.items()}


@pytest.mark.parametrize("build", MODELS)
def test_results_and_statistics_keep_their_bits(build, monkeypatch, unrolled_runs):
    with nbtfdbg.record() as stepwise:
        expected = train(build, monkeypatch, 10**9)
    assert not unrolled_runs
    assert train(build, monkeypatch, 1) == expected
    with nbtfdbg.record() as recording:
        assert train(build, monkeypatch, 1) == expected
    assert len(unrolled_runs) == (0 if build is until_the_data_says else 4 * (STEPS - 1))
    assert statistics_of(recording.runs[-2]) == statistics_of(stepwise.runs[-2])
    assert held(recording.runs[-2]).trace().doubt is None


@pytest.mark.parametrize("bad", [0, 9])
def test_a_fault_in_a_late_pass_is_found_there(bad, monkeypatch, unrolled_runs):
    """With 0 the logarithm is infinite, and 9 is past the table's end."""
    monkeypatch.setattr(unrolling, "RUNS_BEFORE_UNROLLING", 1)
    numbers, table = tf.placeholder(tf.int32, [4]), tf.constant([0.0, 1, 2])
    (total,) = count_to(4, lambda i, a: [a + tf.log(tf.gather(table, numbers[i]), "log")], 0.0)
    with nbtfdbg.record() as recording, tf.Session() as session:
        for _ in range(3):
            session.run(total, {numbers: [1, 2, 1, 2]})
        if bad:
            with pytest.raises(tf.errors.InvalidArgumentError):
                session.run(total, {numbers: [1, 2, bad, 2]})
        else:
            session.run(total, {numbers: [1, 2, bad, 2]})
    (finding,) = recording.findings
    assert (finding.kind, finding.step) == ("error" if bad else "nonfinite", 3)
    assert len(unrolled_runs) >= 2 and (bad or finding.iteration == (2,))
    assert finding.run.stats("while/log", 1).max == pytest.approx(np.log(2))


def test_a_variable_of_a_new_shape_is_seen(monkeypatch, unrolled_runs):
    monkeypatch.setattr(unrolling, "RUNS_BEFORE_UNROLLING", 0)
    w = tf.Variable([1.0], validate_shape=False, use_resource=False)
    (total,) = count_to(3, lambda i, a: [a + tf.reduce_sum(w)], 0.0)
    with tf.Session() as session:
        session.run(w.initializer)
        assert session.run(total) == 3
        session.run(tf.assign(w, [1.0, 2, 3], validate_shape=False))
        assert (session.run(total), len(unrolled_runs)) == (18, 2)
