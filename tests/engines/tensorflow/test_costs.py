"""What spares a recording time and memory must change nothing that it tells."""

import gc
import math
import weakref

import numpy as np

import nbtfdbg
from nbtfdbg.engines.tensorflow import journal
from nbtfdbg.engines.tensorflow.function_steps import FunctionStep
from nbtfdbg.runs import spill
from nbtfdbg.runs.handles import held
from nbtfdbg.views.widgets.panels.steps import course, samples
from nbtfdbg.views.widgets.subject import Selection, Subject


def test_recordings_share_a_translation_but_no_runs_and_let_the_function_go(tf):
    log = tf.function(lambda x: tf.math.log(x))
    with nbtfdbg.record() as first:
        log(tf.constant(-1.0))
    with nbtfdbg.record() as second:
        for number in (1.0, 2.0):
            log(tf.constant(number))
    assert first.runs[0].graph is second.runs[0].graph
    assert [[run.step for run in each.runs] for each in (first, second)] == [[0], [0, 1]]
    assert ([f.op_type for f in first.findings], second.findings) == (["Log"], [])
    concrete = weakref.ref(log.get_concrete_function(tf.constant(1.0)))
    del log, first, second
    gc.collect()
    assert concrete() is None


def test_large_feeds_are_kept_across_blocks_and_a_repeated_one_once(tf):
    total = tf.function(lambda x, same: tf.reduce_sum(x + same))
    batches = np.random.default_rng(0).standard_normal((8, 10_001), np.float32)
    with nbtfdbg.record(memory_budget=2**22) as recording:  # three batches fill a block
        for batch in batches:
            total(tf.constant(batch), tf.ones(10_001))
    np.testing.assert_array_equal([run.feeds["x:0"] for run in recording.runs], batches)
    assert held(recording).store.memory.value_bytes < 10 * batches[0].nbytes


def test_a_large_model_is_replayed_through_the_file_from_the_start(tf, monkeypatch):
    weights = tf.Variable(np.full(10_000, 2.5, np.float32), name="weights")
    monkeypatch.setattr(spill, "_MOST_IN_MEMORY", 60_000)  # room for one copy of them
    step = tf.function(lambda: tf.reduce_sum(tf.sqrt(weights.assign(weights - 1))))
    with nbtfdbg.record() as recording:
        for _ in range(5):
            step()
    (finding,) = recording.findings
    assert (finding.op_type, finding.step, finding.count) == ("Sqrt", 2, 10_000)
    assert [run.tensor("weights")[-1] for run in recording.runs] == [2.5, 1.5, 0.5, -0.5, -1.5]
    (start,) = held(finding.run).trace().values[held(finding.run).resolve("weights")].values()
    assert not start.array.flags.writeable  # as a mapping of the file is not


def test_the_timeline_replays_steps_for_an_inner_tensors_range_only_when_asked(tf):
    total = tf.function(lambda x: tf.reduce_sum(tf.exp(x)))
    with nbtfdbg.record() as recording:
        for number in (1.0, 2.0):
            total(tf.constant([number]))
    subject = Subject(held(recording))
    inner, fed = (course(subject, Selection(0, name))["tensor"] for name in ("Exp:0", "x:0"))
    assert inner["note"] is None and inner["sampled"]["pending"]
    assert "sampled" not in fed and list(fed["high"]) == [1, 2]
    inner = samples(subject, Selection(0, "Exp:0"), "Exp:0")
    assert inner["sampled"]["pending"] == 0
    np.testing.assert_allclose(inner["high"], np.exp([1, 2]), 1e-6)


def test_a_replay_through_the_file_writes_its_tensors_of_nan_once(tf, monkeypatch):
    monkeypatch.setattr(spill, "_MOST_IN_MEMORY", 0)
    x = np.ones(20_000, np.float32)
    x[-3] = 2  # so it only looks the same throughout

    @tf.function
    def step(x):
        spoiled = tf.sqrt(-x, name="root")
        return tf.abs(tf.sin(spoiled, name="sine")[:10_000], name="half"), tf.add(x, x, "twice")

    with nbtfdbg.record() as recording:
        step(tf.constant(x))
    run = held(recording.findings[0].run)
    root, sine, twice = (run.trace().values[run.resolve(n)][()] for n in ("root", "sine", "twice"))
    assert np.shares_memory(root.array, sine.array) and np.isnan(sine.array).all()
    assert np.isnan(run.tensor("half")).sum() == 10_000
    np.testing.assert_array_equal(twice.array, 2 * x)


def test_steps_that_only_carry_a_fault_on_are_not_taken_again(tf, monkeypatch):
    monkeypatch.setattr(journal, "_SHORTEST_SPAN", math.inf)
    first, later = tf.Variable(2.5, name="first"), tf.Variable(0.0, name="later")

    @tf.function
    def step():
        later.assign_add(first)
        return first.assign_add(tf.sqrt(first) * 0 - 1)

    taken, advance = [], FunctionStep.advance
    monkeypatch.setattr(FunctionStep, "advance", lambda *x: taken.append(x) or advance(*x))
    with nbtfdbg.record() as recording:
        for _ in range(50):
            step()
    assert len(taken) == 5  # to the fault, and to the step in which it reaches `later`
    assert [(each.op_type, each.step) for each in recording.findings] == [("Sqrt", 3)]
    assert np.isnan(recording.runs[40].tensor("later"))
