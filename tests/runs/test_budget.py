"""The memory budget counts all that a recording keeps alive."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest
from support.models import regression

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.runs.calls import Keyframe
from nbtfdbg.runs.handles import held


@pytest.fixture
def no_floor(monkeypatch):
    """Statistics get half of a small budget, and not their 64 MiB."""
    monkeypatch.setattr("nbtfdbg.runs.memory._LEAST_FOR_STATISTICS", 0)


def test_the_steps_before_a_fault_outlast_those_after_it():
    model = regression(width=512)
    with nbtfdbg.record(memory_budget=3 * 2**20) as recording:
        for step in range(300):
            feed = model.feed(step)
            feed[model.x][3, 5] = np.nan if step == 12 else 0
            model.step(step, feed)
    assert all(np.isfinite(recording.runs[step].tensor("loss")) for step in (0, 8, 11))
    with pytest.raises(LookupError, match="memory budget"):
        recording.runs[100].tensor("loss")


def test_growth_before_a_fault_outlasts_a_long_tail(no_floor):
    w, session = tf.Variable(1.0, name="w"), tf.Session()
    step = w.assign(tf.multiply(w, 1000.0, name="grown"))
    session.run(w.initializer)
    with nbtfdbg.record(memory_budget=400_000) as recording:
        for _ in range(1500):
            session.run(step.op)
    (finding,) = recording.findings
    assert held(recording).store.archive.end > finding.step == 12
    assert finding.growth.positions[-1] == 12 and len(finding.growth.positions) > 10


ENDLESS_LOOP = """
import gc, tracemalloc
import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.runs import archive, memory

archive.CHUNK, memory._LEAST_FOR_STATISTICS = 256, 0
x, session = tf.placeholder(tf.float32, []), tf.Session()
doubled, budget = x * 2, 400_000

def traced_after(steps):
    for step in range(steps):
        session.run(doubled, {x: step})
    gc.collect()
    return tracemalloc.get_traced_memory()[0]

with nbtfdbg.record(memory_budget=budget):  # The first imports modules and loads kernels.
    traced_after(1024)
tracemalloc.start()
with nbtfdbg.record(memory_budget=budget) as recording:
    sizes = [traced_after(1024) for _ in range(8)]
tracemalloc.stop()
assert max(sizes) < 1.25 * budget and (sizes[-1] - sizes[0]) / (7 * 1024) < 10, sizes
assert len(recording.runs) == 8 * 1024 and recording.status == "HEALTHY"
"""


def test_an_endless_loop_stops_growing():
    """It has a process of its own, since what other tests left running would be traced too."""
    done = subprocess.run([sys.executable, "-c", ENDLESS_LOOP], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_archived_runs_read_like_any_others(no_floor, monkeypatch, tmp_path):
    monkeypatch.setattr("nbtfdbg.runs.archive.CHUNK", 16)
    x, session = tf.placeholder(tf.float32, [None], name="x"), tf.Session()
    fetches = [tf.add(x, 1, name="plus"), tf.subtract(x, 1, name="minus")]
    choices = np.random.default_rng(0).integers(0, 2, 400).tolist()
    with nbtfdbg.record(memory_budget=600_000) as recording:
        for index, choice in enumerate(choices):
            session.run(fetches[choice], {x: np.full(1 + index % 2, index)})
            first = recording.runs[0] if index == 0 else first  # noqa: F821
    recording.save(tmp_path / "run")
    assert held(recording).store.archive.end > 16 and recording.runs[0] is first
    for runs in recording.runs, nbtfdbg.open(tmp_path / "run").runs:
        assert [run.index for run in runs] == list(range(400))
        assert [run.step for run in runs] == [choices[:n].count(c) for n, c in enumerate(choices)]
        measured = [run.stats(fetches[choice].name) for run, choice in zip(runs, choices)]
        expected = [(1 + n % 2, n + 1 - 2 * choice) for n, choice in enumerate(choices)]
        assert [(stats.size, stats.mean) for stats in measured] == expected
        for part in slice(3, 40), slice(None, None, -7), slice(-5, None), slice(9, 2):
            assert [run.index for run in runs[part]] == list(range(400))[part]
        steps = held(runs[0]).series.runs
        assert [steps[step].step for step in range(len(steps))] == list(range(len(steps)))


def test_an_error_does_not_keep_the_programs_frames():
    x, session = tf.placeholder(tf.float32, [2]), tf.Session()

    def attempt():
        model = np.zeros(3)
        with pytest.raises(ValueError) as raised:
            session.run(x, {x: model})
        assert recording.runs[0].error is raised.value
        return weakref.ref(model)

    with nbtfdbg.record() as recording:
        model = attempt()
    gc.collect()
    assert model() is None and isinstance(recording.runs[0].error, ValueError)
    assert recording.findings[0].kind == "error"


def test_only_the_run_that_was_opened_last_keeps_its_tensors():
    x = tf.placeholder(tf.float32, [])
    with nbtfdbg.record() as recording:
        for session in tf.Session(), tf.Session():
            session.run(x * 2, {x: 1})
    first, second = (weakref.ref(held(run).trace()) for run in recording.runs)
    assert first() is None and second() is not None


def test_a_sweep_of_failing_models_keeps_only_the_first_few():
    with nbtfdbg.record(memory_budget=2**20) as recording:
        for _ in range(10):
            with tf.Graph().as_default():
                model = regression(width=2048)  # 0.4 MiB of variables
                feed = model.feed(0)
                feed[model.x][3, 5] = np.nan
                model.step(0, feed)
    failed = [held(run) for run in recording.runs if held(run).series.fetches]
    assert [run.has_values for run in failed[:7]] == [True] * 3 + [False] * 4
    assert recording.status == "FAILED"


def test_states_survive_evenly_over_a_long_run():
    budget, steps = 4 * 2**20, 1500
    model = regression(width=512)
    with nbtfdbg.record(memory_budget=budget) as recording:
        losses = [model.step(step) for step in range(steps)]
    store = held(recording).store
    kept = [run.step for run in store.runs_with_values()]
    assert kept == [run.step for run in store.runs if run.has_values] and len(kept) < steps / 10
    assert kept[0] == 0 and kept[-1] == steps - 1 and max(np.diff(kept)) < steps / 3
    assert store.memory.value_bytes <= store.memory.room_for_values
    assert [recording.runs[step].tensor("loss") for step in kept] == [losses[n] for n in kept]


def test_a_survivor_has_a_step_although_its_span_begins_with_another_call():
    model = regression(width=512)
    with nbtfdbg.record(memory_budget=4 * 2**20) as recording:
        for step in range(400):
            model.session.run(model.loss, model.feed(step))
            model.step(step)
    early = [run for run in held(recording).store.runs_with_values() if run.step < 300]
    trained = [run for run in early if run.series.targets]
    assert len(trained) > 2 and len(early) == 2 * len(trained)


@pytest.mark.parametrize("fault", [560, 590])
def test_the_lead_up_to_a_late_fault_is_kept_step_by_step(fault):
    model = regression(width=512)
    with nbtfdbg.record(memory_budget=16 * 2**20) as recording:
        for step in range(1200):
            feed = model.feed(step)
            feed[model.x][3, 5] = np.nan if step == fault else 0
            model.step(step, feed)
    kept = {run.step for run in held(recording).store.runs_with_values()}
    assert kept >= {0, *range(fault - 40, fault + 1)} and not kept & set(range(700, 1000))


def test_steps_far_from_a_keyframe_replay_in_any_order():
    model = regression()
    with nbtfdbg.record() as recording:
        model.step(0)  # which compiles, and so ends its span
        losses = [model.step(step) for step in range(90)]
        order = [30, 29, 31, 60, 5, 89, 61]
        assert [recording.runs[1 + n].tensor("loss") for n in order] == [losses[n] for n in order]
        last = model.step(90)
    assert recording.runs[-1].tensor("loss") == last


def test_many_old_states_leave_most_of_the_room_to_the_latest_steps(monkeypatch):
    monkeypatch.setattr("nbtfdbg.engines.embedded.journal._longest_span", lambda _: 0.0)
    w, session = tf.Variable(np.zeros(2**15, np.float32), name="w"), tf.Session()
    step = w.assign_add(tf.ones(2**15)).op
    session.run(w.initializer)
    with nbtfdbg.record(memory_budget=100 * 2**17) as recording:  # about 90 states
        for _ in range(300):
            session.run(step)
    kept = [run.step for run in recording.runs if held(run).has_values]
    assert kept[0] == 0 and sum(step < 200 for step in kept) >= 12
    assert kept[-60:] == list(range(240, 300))


def blocks_bytes(arrays):
    owners = [each if each.base is None else each.base for each in arrays]
    return sum({id(each): each.nbytes for each in owners}.values())


def test_sessions_that_come_and_go_share_the_blocks_for_their_feeds():
    x = tf.placeholder(tf.float32, [10_000])
    total = tf.reduce_sum(x)
    with nbtfdbg.record() as recording:
        for step in range(20):
            tf.Session().run(total, {x: np.full(10_000, step)})
    assert blocks_bytes(held(run).fed_values()[x] for run in recording.runs) <= 2**23


def test_a_variable_that_stays_does_not_keep_the_old_values_of_others():
    trunk, head = tf.Variable(tf.zeros([2**18])), tf.Variable(tf.zeros([2**14]))
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    state = session.open_executor().state
    earlier = Keyframe.of(state)
    session.run(trunk.assign_add(tf.ones([2**18])))
    later = Keyframe.of(state, earlier)
    assert blocks_bytes(later.holdings()) == later.nbytes
    assert Keyframe.of(state, later).variables[head.op] is later.variables[head.op]
