import gc
import threading
import weakref

import numpy as np
import pytest
from support.models import regression

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.graph.collector import pausing_collection
from nbtfdbg.kernels import threads
from nbtfdbg.runs.handles import held


def test_a_browsed_step_is_freed_without_waiting_for_the_cycle_collector():
    model = regression()
    with nbtfdbg.record() as recording:
        model.step(0), model.step(1)
    with pausing_collection():
        first, second = recording.runs
        array = weakref.ref(held(first).trace().values[model.loss][()].array)
        assert array() is not None
        second.tensor(model.loss)
        assert array() is None


def test_runs_are_counted_overall_and_within_their_series():
    model = regression()
    with nbtfdbg.record() as recording:
        for step in range(3):
            model.step(step)
            model.session.run(model.loss, model.feed(9))
        model.session.run({"op": model.train, "again": "loss:0"}, model.feed(3))
    model.step(4)
    assert [run.index for run in recording.runs] == list(range(7))
    assert [run.step for run in recording.runs] == [0, 0, 1, 1, 2, 2, 3]
    assert recording.findings == recording.notes == recording.caveats == []


@pytest.mark.parametrize("resources", [True, False])
def test_replay_survives_whatever_happens_later(resources):
    tf.enable_resource_variables() if resources else tf.disable_resource_variables()
    model = regression(seed=None)
    w = tf.trainable_variables()[0]
    double = w.assign(w * 2)
    feed, seen, weights = model.feed(0), [], []
    with nbtfdbg.record() as recording:
        for step in range(12):
            feed[model.x][...] = model.feed(step)[model.x]
            weights.append(model.session.run(w))
            seen.append(
                (len(recording.runs), model.session.run(["hidden:0", model.train], feed)[0])
            )
            if step % 5 == 2:
                model.session.run(double)
    feed[model.x][...] = np.nan
    final = model.session.run(w)
    for number in (11, 3, 4, 0, 8, 8):
        index, hidden = seen[number]
        run = recording.runs[index]
        run.tensor("hidden:0")[...] = 0
        np.testing.assert_array_equal(run.tensor("hidden"), hidden)
        np.testing.assert_array_equal(run.tensor(w), weights[number])
        assert run.stats("hidden:0") == nbtfdbg.tensor_stats(hidden)
        assert run.stats(w) == nbtfdbg.tensor_stats(weights[number])
    np.testing.assert_array_equal(model.session.run(w), final)


def test_runs_between_two_recordings_are_taken_into_account():
    model = regression()
    with nbtfdbg.record() as outer:
        model.step(0)
        with nbtfdbg.record() as inner:
            first = model.step(1)
    model.step(2)
    with nbtfdbg.record() as later:
        second = model.step(3)
    model.session.close()
    assert outer.runs[1].tensor("loss") == inner.runs[0].tensor("loss") == first
    assert later.runs[0].tensor("loss") == second
    assert later.runs[0].stats("w") == nbtfdbg.tensor_stats(later.runs[0].tensor("w"))


@pytest.fixture
def _any_thread_count():
    before = threads.thread_count()
    yield
    threads.set_thread_count(before)


def convolutional_training():
    rng = np.random.default_rng(0)
    x = tf.placeholder(tf.float32, [24, 20, 20, 3])
    shapes = [(3, 3, 3, 24), (2400, 150), (150, 10)]
    a, b, c = (tf.Variable(rng.standard_normal(shape, np.float32) / 20) for shape in shapes)
    h = tf.nn.max_pool(tf.nn.relu(tf.nn.conv2d(x, a, 1, "SAME")), 2, 2, "VALID")
    h = tf.nn.dropout(tf.reshape(h, [24, -1]), rate=0.1, seed=3)
    h = tf.tanh((h - tf.reduce_mean(h, 0)) @ b)
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=np.arange(24) % 10, logits=h @ c)
    loss = tf.reduce_mean(losses) + tf.reduce_sum(b * b) * 1e-4
    fetches = [loss, h, *tf.gradients(loss, [a, b])]
    feeds = [{x: rng.standard_normal(x.shape, np.float32)} for _ in range(3)]
    return fetches, tf.train.AdamOptimizer().minimize(loss), feeds


@pytest.mark.usefixtures("_any_thread_count")
def test_plain_recorded_and_replayed_runs_give_the_same_bits_on_any_threads():
    fetches, train, feeds = convolutional_training()

    def train_afresh():
        session = tf.Session()
        session.run(tf.global_variables_initializer())
        return [[x.tobytes() for x in session.run([fetches, train], feed)[0]] for feed in feeds]

    outcomes = []
    for count, replay_count in ((1, 2), (2, 1)):
        threads.set_thread_count(count)
        outcomes.append(train_afresh())
        with nbtfdbg.record() as recording:
            outcomes.append(train_afresh())
        threads.set_thread_count(replay_count)
        outcomes.append([[run.tensor(t).tobytes() for t in fetches] for run in recording.runs[1:]])
        assert all(held(run).trace().doubt is None for run in recording.runs)
    assert outcomes[0][0] != outcomes[0][1]
    assert all(outcome == outcomes[0] for outcome in outcomes)


def test_the_users_function_never_runs_twice():
    calls, reused = [], np.zeros(2, np.float32)

    def source():
        calls.append(None)
        reused[...] = len(calls)
        return reused

    total = tf.Variable([0.0, 0.0])
    add = tf.identity(total.assign_add(tf.py_func(source, [], tf.float32)), name="sum")
    with tf.Session() as session, nbtfdbg.record() as recording:
        session.run(total.initializer)
        for _ in range(4):
            session.run(add)
    assert recording.runs[3].tensor("sum").tolist() == [6, 6]
    assert len(calls) == 4


def test_a_run_made_from_inside_another_is_replayed_too():
    count = tf.Variable(0.0)
    bump = tf.identity(count.assign_add(1.0), name="bump")
    session = tf.Session()
    outer = tf.py_func(lambda: session.run(bump), [], tf.float32) * 10
    session.run(count.initializer)
    with nbtfdbg.record() as recording:
        assert [session.run(fetch) for fetch in (outer, bump, outer)] == [10, 2, 30]
    values = [run.tensor(held(run).series.fetches[0]) for run in recording.runs]
    assert values == [1, 10, 2, 3, 30]


def test_tensors_in_loops_take_an_iteration():
    def outer(i, total):
        def inner(j, total):
            return j + 1, tf.add(total, tf.cast(10 * i + j, tf.float32), name="total")

        return i + 1, tf.while_loop(lambda j, _: j < 3, inner, [0, total], name="inner")[1]

    result = tf.while_loop(lambda i, _: i < 2, outer, [0, 0.0], name="outer")[1]
    with nbtfdbg.record() as recording:
        tf.Session().run(result)
    run, name = recording.runs[0], "outer/inner/total"
    assert run.tensor(name, iteration=(1, 0)) == run.stats(name, iteration=(1, 0)).mean == 13
    assert run.tensor(name, iteration=(-1, -1)) == run.tensor(result) == 36
    with pytest.raises(ValueError, match="had 6 values"):
        run.tensor(name)
    with pytest.raises(KeyError, match="it ran in 0 to 1"):
        run.stats(name, iteration=(2, 0))
    with pytest.raises(ValueError, match="not in a loop"):
        run.tensor(result, iteration=0)


def test_asking_for_what_a_run_lacks_says_why():
    model = regression()
    with nbtfdbg.record() as recording:
        model.session.run("hidden:0", model.feed(0))
    with pytest.raises(KeyError, match="did not need"):
        recording.runs[0].tensor("loss:0")
    with pytest.raises(KeyError, match="nearest are 'hidden'"):
        recording.runs[0].stats("hiden:0")


def test_past_the_budget_old_runs_keep_statistics_and_the_first_fault_its_values():
    model = regression(width=512)
    budget = 2**20
    with nbtfdbg.record(memory_budget=budget) as recording:
        losses = []
        for step in range(150):
            feed = model.feed(step)
            feed[model.x][3, 5] = np.nan if step == 21 else 0
            losses.append(model.step(step, feed))
    assert held(recording).store.memory.value_bytes < budget
    with pytest.raises(LookupError, match="memory budget"):
        recording.runs[1].tensor("loss")
    assert recording.runs[1].stats("loss").mean == losses[1]
    assert recording.runs[1].stats("hidden").size == 256
    assert np.isnan(recording.runs[21].tensor("x")[3, 5])
    assert np.isfinite(recording.runs[21].tensor("w")).all()
    assert np.isnan(recording.runs[-1].tensor("loss"))
    assert [(finding.step, finding.op) for finding in recording.findings] == [(21, "x")]
    assert "were dropped" in recording.caveats[-1]


def test_statistics_thin_out_to_the_fetches(monkeypatch):
    monkeypatch.setattr("nbtfdbg.runs.memory._LEAST_FOR_STATISTICS", 0)
    model = regression()
    with nbtfdbg.record(memory_budget=100_000) as recording:
        losses = [model.step(step) for step in range(200)]
    assert [run.stats("loss").mean for run in recording.runs] == losses
    assert recording.runs[-1].stats("hidden").size == 256
    with pytest.raises(LookupError, match="memory budget"):
        recording.runs[1].stats("hidden")


def test_threads_that_share_a_session_are_recorded_in_the_order_they_ran():
    model = regression()
    losses = []

    def work(first):
        losses.extend(model.step(first + step) for step in range(20))

    with nbtfdbg.record() as recording:
        workers = [threading.Thread(target=work, args=(100 * n,)) for n in range(3)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    assert sorted(run.tensor("loss") for run in recording.runs) == sorted(losses)


def test_an_exception_passes_through_and_ends_the_recording():
    model = regression()
    with pytest.raises(ZeroDivisionError), nbtfdbg.record() as recording:
        model.step(0)
        raise ZeroDivisionError
    model.step(1)
    assert len(recording.runs) == 1


def test_a_forgotten_recording_is_freed():
    model = regression()
    with nbtfdbg.record() as recording:
        model.step(0)
    reference = weakref.ref(recording)
    del recording
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("budget", ["1GB", -1, float("nan")])
def test_a_budget_must_be_a_number_of_bytes(budget):
    with pytest.raises(ValueError, match="number of bytes"), nbtfdbg.record(memory_budget=budget):
        pass


def test_assert_healthy():
    x = tf.placeholder(tf.float32)
    logs = tf.log(x)
    with nbtfdbg.record() as recording, tf.Session() as sess:
        sess.run(tf.no_op())
        with pytest.raises(AssertionError, match="Nothing was checked"):
            recording.assert_healthy()
        sess.run(logs, {x: 1.0})
        recording.assert_healthy()
        sess.run(logs, {x: 0.0})
    with pytest.raises(AssertionError, match=r"(?s)FAILED at step 1.*logs = tf.log\(x\)"):
        recording.assert_healthy()
