"""Seeded random ops are replayed with the numbers that they drew, or else a caveat says so."""

import math

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg.runs.handles import held


@pytest.fixture(autouse=True)
def seeded(tf, monkeypatch):
    monkeypatch.setattr("nbtfdbg.engines.tensorflow.journal._SHORTEST_SPAN", math.inf)
    tf.random.set_seed(5)
    yield
    tf.random.set_seed(None)


def summing(tf, draw):
    total = tf.Variable(0.0, name="total")

    @tf.function(input_signature=[tf.TensorSpec([None])], autograph=False)
    def step(x):
        drawn = tf.cast(draw(x), tf.float32)
        return {"drawn": drawn, "sum": total.assign_add(tf.reduce_sum(drawn))}

    return step


def assert_replayed(recording, results):
    for run, before, result in zip(recording.runs[1:], results, results[1:]):
        np.testing.assert_allclose(run.tensor("drawn"), result["drawn"], 1e-4, 1e-6)
        assert run.tensor("total") == before["sum"]
    assert (recording.status, recording.caveats) == ("HEALTHY", [])


def is_admitted(recording):
    return recording.status == "PARTLY CHECKED" and "cannot be replayed exactly" in str(recording)


@pytest.mark.parametrize("kind", ["uniform", "half", "integers", "normal", "truncated", "two"])
def test_each_step_draws_in_its_replay_what_it_drew(tf, kind, tmp_path):
    draw = {
        "uniform": tf.random.uniform,
        "half": lambda shape: tf.random.uniform(shape, dtype=tf.float16),
        "integers": lambda shape: tf.random.uniform(shape, 0, 10**6, tf.int64),
        "normal": lambda shape: tf.random.normal(shape, dtype=tf.float64),
        "truncated": tf.random.truncated_normal,
        "two": lambda shape: tf.random.normal(shape, seed=1) * tf.random.uniform([]),
    }[kind]
    step = summing(tf, lambda x: draw(tf.shape(x)))
    with nbtfdbg.record() as recording:
        results = [step(tf.ones(size)) for size in (5, 5, 5, 5, 3, 0, 5, 5)]
    assert_replayed(recording, results)
    assert len({held(run).place[0] for run in recording.runs}) == 1
    assert all(call.left is None for call in held(recording.runs[0]).place[0].calls)
    recording.save(tmp_path / "saved")
    last = nbtfdbg.open(tmp_path / "saved").runs[-1]
    np.testing.assert_allclose(last.tensor("drawn"), results[-1]["drawn"], 1e-4)


def test_the_count_goes_on_in_the_next_recording_and_starts_again_with_the_seed(tf):
    step = summing(tf, lambda x: tf.random.uniform(tf.shape(x)))
    for restart_at in (None, None, 0, 5):
        with nbtfdbg.record() as recording:
            results = []
            for number in range(8):
                if number == restart_at:
                    tf.random.set_seed(5)
                results.append(step(tf.ones(4)))
        assert_replayed(recording, results)


@pytest.mark.parametrize("why", ["unseen call", "no effect", "size from the data", "tape"])
def test_a_count_that_was_not_borne_out_is_admitted(tf, why):
    draws = {
        "no effect": lambda x: tf.floor(tf.random.uniform([4])),
        "size from the data": lambda x: tf.random.uniform([tf.cast(x[0], tf.int32)]),
    }
    step = summing(tf, draws.get(why, lambda x: x * tf.random.uniform([4])))
    if why == "unseen call":
        step(tf.ones(4))
    with nbtfdbg.record() as recording:
        results = [step(tf.fill([4], size)) for size in (1.0, 2.0, 3.0, 4.0)]
        if why == "tape":
            with tf.GradientTape() as tape:
                tape.watch(x := tf.ones(4))
                step(x)
    assert is_admitted(recording)
    assert recording.runs[3].tensor("total") == results[2]["sum"]


def test_a_size_that_changes_late_is_not_replayed_as_if_it_had_not(tf):
    step = summing(tf, lambda x: tf.random.uniform([tf.cast(x[0], tf.int32)]))
    with nbtfdbg.record() as recording:
        for size in (2.0, 2.0, 2.0, 2.0, 3.0, 2.0):
            step(tf.fill([4], size))
    with pytest.raises(LookupError, match="the data decides"):
        recording.runs[5].tensor("drawn")


@pytest.mark.parametrize("steps_per_execution", [1, 4])
def test_a_fault_that_the_noise_makes_is_diagnosed(tf, keras, steps_per_execution):
    def jitter(x):
        return x * tf.sqrt(tf.random.normal(tf.shape(x)) + 3)

    layers = [keras.layers.Dense(2), keras.layers.Dropout(0.1), keras.layers.Lambda(jitter)]
    model = keras.Sequential([keras.Input((3,)), *layers, keras.layers.Dense(1)])
    model.compile("sgd", "mae", steps_per_execution=steps_per_execution)
    x = np.random.default_rng(0).standard_normal((22, 3), np.float32)
    with nbtfdbg.record() as recording:
        losses = model.fit(x, x[:, 0], 4, epochs=60, verbose=0).history["loss"]
    (finding,) = recording.findings
    assert (finding.op_type, finding.is_confirmed, recording.caveats) == ("Sqrt", True, [])
    assert finding.epoch == np.isfinite(losses).argmin() > 0
