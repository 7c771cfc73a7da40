"""Seeds, and the state from which random ops can be replayed."""

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import tf


def _two_runs(tensor):
    with tf.Session() as session:
        return np.stack([session.run(tensor), session.run(tensor)])


def test_without_seeds_every_op_run_and_session_differs():
    pair = tf.stack([tf.random_uniform([8]), tf.random_uniform([8])])
    rows = np.concatenate([_two_runs(pair), _two_runs(pair)]).reshape(-1, 8)
    assert len(np.unique(rows, axis=0)) == 8


def test_a_graph_seed_repeats_in_a_new_session_but_not_between_ops_or_runs():
    tf.set_random_seed(0)
    pair = tf.stack([tf.random_normal([8]), tf.random_normal([8])])
    values = _two_runs(pair)
    np.testing.assert_array_equal(values, _two_runs(pair))
    assert len(np.unique(values.reshape(-1, 8), axis=0)) == 4


def test_zero_is_a_seed_like_any_other():
    tf.set_random_seed(0)
    tensor = tf.random_uniform([8], seed=0)
    np.testing.assert_array_equal(_two_runs(tensor), _two_runs(tensor))


def test_the_state_alone_decides_what_is_drawn():
    tensors = [
        tf.truncated_normal([50]),
        tf.random_shuffle(tf.range(50)),
        tf.multinomial(tf.zeros([2, 9]), 20),
    ]
    with tf.Session() as live, tf.Session() as replay:
        live.run(tensors)
        replay._executor.state.entropy = live._executor.state.entropy
        replay._executor.state.random_counters = dict(live._executor.state.random_counters)
        for got, expected in zip(replay.run(tensors), live.run(tensors)):
            np.testing.assert_array_equal(got, expected)


def test_stateless_ops_depend_only_on_their_seed():
    first, second = (_two_runs(tf.random.stateless_normal([8], [1, seed])) for seed in (2, 3))
    np.testing.assert_array_equal(first[0], first[1])
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(
    ("sampler", "mean", "deviation", "limit"),
    [
        (tf.random_uniform, 0.5, 12**-0.5, 1),
        (tf.random_normal, 0, 1, 6),
        (tf.truncated_normal, 0, 0.8796, 2),
    ],
)
def test_distributions(sampler, mean, deviation, limit):
    values = _two_runs(sampler([100_001], seed=1))
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=0.01)
    assert abs(values).max() < limit


def test_integers_need_bounds_in_order():
    with pytest.raises(ValueError, match="maxval"):
        tf.random_uniform([2], dtype=tf.int32)
    with pytest.raises(tf.errors.InvalidArgumentError, match="in order"):
        _two_runs(tf.random_uniform([2], 3, 3, tf.int32))


def test_a_replay_draws_the_same_values_and_calls_nothing_twice(capsys):
    calls = []

    def noted(value):
        calls.append(value)
        return value + np.float32(len(calls))

    noise = tf.random_shuffle(tf.random_normal([6]), name="noise")
    total = tf.Variable(tf.truncated_normal([6]))
    shown = tf.Print(tf.py_func(noted, [noise], tf.float32), [], "step")
    step = tf.identity(total.assign_add(shown), name="total")
    with nbtfdbg.record() as recording, tf.Session() as session:
        session.run(total.initializer)
        totals = [session.run(step) for _ in range(5)]
    for index in (3, 0, 4):
        run = recording.runs[index + 1]
        np.testing.assert_array_equal(run.tensor("noise:0"), calls[index])
        np.testing.assert_array_equal(run.tensor("total:0"), totals[index])
    assert (len(calls), capsys.readouterr().err) == (5, "step\n" * 5)
