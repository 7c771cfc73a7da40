"""Every step of real TensorFlow is checked, whatever happens to its variables afterwards."""

import gc
import threading

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg.runs.handles import held
from nbtfdbg.views.queries.timelines import extent_of


def told(recording):
    return [(finding.kind, finding.op_type, finding.step) for finding in recording.findings]


def on_a_thread(function):
    thread = threading.Thread(target=function)
    thread.start(), thread.join()


@pytest.mark.parametrize("way", ["assign", "thread", "scatter", "raw op", "checkpoint", "freed"])
def test_a_nan_that_is_overwritten_before_the_span_ends_is_found(tf, way, tmp_path):
    kept = [tf.Variable([1.0])]
    saved = tf.train.Checkpoint(w=kept[0]).write(str(tmp_path / "good"))
    step = tf.function(lambda x: kept[0].assign_add(tf.sqrt(x))[:0], autograph=False)
    ways = {
        "assign": lambda: kept[0].assign([1.0]),
        "thread": lambda: on_a_thread(lambda: kept[0].assign([1.0])),
        "scatter": lambda: kept[0].scatter_nd_update([[0]], [1.0]),
        "raw op": lambda: tf.raw_ops.AssignVariableOp(resource=kept[0].handle, value=[1.0]),
        "checkpoint": lambda: tf.train.Checkpoint(w=kept[0]).read(saved),
        "freed": kept.clear,
    }
    with nbtfdbg.record() as recording:
        for number in (1.0, -1.0, 1.0):
            step(tf.constant([number]))
        del step
        ways[way]()
        gc.collect()
    assert told(recording) == [("nonfinite", "Sqrt", 1)]


def test_a_nan_that_the_next_step_replaces_is_found(tf):
    state = tf.Variable(1.0)

    @tf.function
    def step(x):
        state.assign(tf.sqrt(x))

    with nbtfdbg.record() as recording:
        for number in (1.0, 4.0, -1.0, 9.0):
            step(tf.constant(number))
    assert told(recording) == [("nonfinite", "Sqrt", 2)]


def test_setting_finite_weights_between_steps_is_healthy(tf):
    w = tf.Variable(1.0)
    step = tf.function(lambda: w.assign_add(1.0))
    with nbtfdbg.record() as recording:
        for _ in range(3):
            step(), w.assign(0.0)
    assert (recording.status, recording.caveats) == ("HEALTHY", [])


def test_a_nan_that_was_set_while_recording_was_not_there_already(tf):
    w = tf.Variable(1.0, name="w")
    double = tf.function(lambda: w * 2)
    with nbtfdbg.record() as during:
        w.assign(np.nan)
        double()
    with nbtfdbg.record() as after:
        double()
    assert told(during) == [("nonfinite", "VarHandleOp", 0)] and "already" not in str(during)
    assert told(after) == [("nonfinite_at_start", "VarHandleOp", 0)]


@pytest.mark.parametrize("is_made_inside", [False, True])
def test_a_best_loss_and_a_mask_may_start_at_inf(tf, is_made_inside):
    def variables():
        return tf.Variable([np.inf, np.inf]), tf.Variable([0.0, -np.inf])

    @tf.function
    def step(x):
        best.assign(tf.where([True, False], tf.minimum(best, x), best))
        return best, tf.nn.softmax(x + mask)

    best, mask = variables()
    with nbtfdbg.record() as recording:
        if is_made_inside:
            best, mask = variables()
        for number in (2.0, 1.0):
            step(tf.constant([number, number]))
    assert recording.status == "HEALTHY" and recording.notes


def test_a_total_that_had_overflowed_is_not_meant(tf):
    total = tf.Variable(np.inf)
    with nbtfdbg.record() as recording:
        tf.function(lambda: total.assign_add(1.0) > 0)()
    assert told(recording) == [("nonfinite_at_start", "VarHandleOp", 0)]


def test_nan_data_after_a_fault_is_not_said_to_have_done_no_harm(tf):
    w = tf.Variable(1.0)

    @tf.function
    def step(x, y):
        w.assign_add(x + y)

    with nbtfdbg.record() as recording:
        step(tf.constant(np.nan), tf.constant(1.0))
        step(tf.constant(1.0), tf.constant(np.nan))
    assert (len(recording.findings), recording.notes) == (1, [])


@pytest.mark.parametrize("bad_id", [10, -1])
def test_one_bad_index_that_xla_lets_pass_is_found_on_its_step(tf, bad_id):
    table = tf.Variable(tf.ones([10, 2]))
    step = tf.function(lambda ids: tf.reduce_sum(tf.gather(table, ids)), jit_compile=True)
    ids = np.random.default_rng(0).integers(0, 10, (40, 3))
    ids[23, 1], ids[31, 0] = bad_id, 2 * bad_id
    with nbtfdbg.record() as recording:
        for batch in ids:
            step(tf.constant(batch))
    (finding,) = recording.findings
    assert (finding.kind, finding.op_type, finding.step) == ("error", "ResourceGather", 23)
    assert "do not check" in finding.message and "row 1" in finding.message


def test_indices_of_a_run_that_was_not_kept_are_not_taken_for_checked(tf, monkeypatch):
    table = tf.Variable(tf.ones([10, 2]))
    step = tf.function(lambda ids: tf.reduce_sum(tf.gather(table, ids)), jit_compile=True)
    with nbtfdbg.record() as recording:
        step(tf.constant([1, 10]))
    monkeypatch.setattr(type(held(recording).runs[0]), "has_values", False)
    assert recording.status == "PARTLY CHECKED"
    assert recording.caveats[0].startswith("Indices may not have been checked")


def test_a_bad_label_under_xla_is_an_error_and_not_a_mystery(keras):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("sgd", loss, jit_compile=True)
    labels = np.arange(24) % 3
    labels[13] = 3
    with nbtfdbg.record() as recording:
        model.fit(np.ones((24, 2)), labels, batch_size=4, shuffle=False, verbose=0)
    (finding,) = recording.findings
    assert (finding.kind, finding.batch) == ("error", 3)
    assert "training targets, row 13" in finding.message


def test_a_replay_finds_in_a_table_what_the_step_found(tf, tmp_path):
    table, w = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 1.0), tf.Variable(0.0)
    step = tf.function(lambda key: w.assign_add(tf.math.log(table.lookup(key, name="found"))))
    with nbtfdbg.record() as recording:
        for number in (2.0, 0.0, 3.0):
            table.insert(tf.constant("a"), tf.constant(number))
            step(tf.constant("a")), step(tf.constant("b"))
    table.remove(tf.constant("a"))
    name = "found/LookupTableFindV2"
    assert [run.tensor(name) for run in recording.runs] == [2, 1, 0, 1, 3, 1]
    assert told(recording) == [("nonfinite", "Log", 2)] and recording.findings[0].is_confirmed
    assert recording.runs[2].what_if({"key": b"b"}).fault_is_gone
    recording.save(tmp_path / "run")
    assert nbtfdbg.open(tmp_path / "run").runs[2].tensor(name) == 0


def test_a_model_with_text_vectorization_is_diagnosed_like_any_other(tf, keras):
    words = keras.layers.TextVectorization(vocabulary=["a", "b"], output_mode="count")
    text, number = keras.Input((), dtype="string"), keras.Input((1,))
    counts = keras.layers.Rescaling(1)(words(text))
    joined = keras.layers.concatenate([counts, number])
    model = keras.Model([text, number], keras.layers.Dense(1)(joined))
    model.compile("adam", "mse")
    numbers = np.ones((16, 1), np.float32)
    numbers[14] = np.nan
    inputs = np.array(["a b", "b c"] * 8, object), numbers
    data = tf.data.Dataset.from_tensor_slices((inputs, np.ones(16))).batch(4)
    with nbtfdbg.record() as recording:
        model.fit(data, shuffle=False, verbose=0)
    (finding,) = recording.findings
    assert (finding.batch, finding.rows, finding.is_confirmed) == (3, (2,), True)
    assert recording.caveats == []


def test_an_error_in_one_of_several_steps_is_on_that_step(tf, keras):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("sgd", loss, steps_per_execution=4)
    labels = np.arange(32) % 3
    labels[21] = 3
    with pytest.raises(tf.errors.InvalidArgumentError), nbtfdbg.record() as recording:
        model.fit(np.ones((32, 2)), labels, batch_size=4, shuffle=False, verbose=0)
    (finding,) = recording.findings
    assert (finding.kind, finding.batch, len(recording.runs)) == ("error", 5, 6)
    assert "training targets, row 21" in finding.message


def test_each_of_several_steps_in_an_execution_has_its_own_loss(keras):
    def fitted(steps_per_execution):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse", steps_per_execution=steps_per_execution)
        with nbtfdbg.record() as recording:
            model.fit(np.arange(20.0).reshape(10, 2) / 9, np.ones(10), 2, shuffle=False, verbose=0)
        assert model.optimizer.iterations == 5
        return [run.stats("loss").mean for run in recording.runs]

    np.testing.assert_allclose(fitted(3), fitted(1), 1e-6)


@pytest.mark.parametrize("phase", ["train", "test"])
def test_a_result_of_a_step_inside_an_execution_is_checked(tf, keras, phase):
    def own_step(self, batch):
        kept = keras.Sequential.train_step(self, batch) if phase == "train" else {}
        return {**kept, "least": tf.math.log(tf.reduce_min(batch[0]))}

    Model = type("Model", (keras.Sequential,), {f"{phase}_step": own_step})
    model, x = Model([keras.Input((2,)), keras.layers.Dense(1)]), np.ones((16, 2))
    model.compile("sgd", "mse", steps_per_execution=4)
    x[3, 0] = -1
    data = tf.data.Dataset.from_tensor_slices((x, np.ones(16))).batch(2)
    with nbtfdbg.record() as recording:
        model.fit(data, shuffle=False, verbose=0) if phase == "train" else model.evaluate(data)
    assert told(recording) == [("nonfinite", "Log", 1)]


def test_a_variable_that_a_step_inside_an_execution_replaces_is_checked(tf, keras):
    class Remembering(keras.layers.Layer):
        def build(self, _):
            self.last = self.add_weight(shape=(), initializer="zeros", trainable=False)

        def call(self, x):
            self.last.assign(tf.math.log(tf.reduce_min(x)))
            return x

    model = keras.Sequential([keras.Input((2,)), Remembering(), keras.layers.Dense(1)])
    model.compile("sgd", "mse", steps_per_execution=4)
    x = np.ones((16, 2))
    x[3, 0] = -1
    with nbtfdbg.record() as recording:
        model.fit(x, np.ones(16), 2, shuffle=False, verbose=0)
    assert told(recording) == [("nonfinite", "Log", 1)]


@pytest.mark.parametrize(
    ("bad_step", "status", "steps"),
    [(None, "HEALTHY", []), (3, "FAILED", [3]), (50, "FAILED", [59])],
)
def test_the_batches_of_one_execution_keep_to_the_budget(tf, keras, bad_step, status, steps):
    def batch(step):
        x = tf.random.stateless_normal([64, 4096], [step, 1])  # 1 MiB
        return x if bad_step is None else tf.where(step == bad_step, np.nan, x), tf.ones(64)

    model = keras.Sequential([keras.Input((4096,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(1e-5), "mse", steps_per_execution=60)
    with nbtfdbg.record(memory_budget=64 * 2**20) as recording:
        model.fit(tf.data.Dataset.range(60).map(batch), shuffle=False, verbose=0)
    assert len(recording.runs) == 60 and held(recording).store.memory.value_bytes < 20 * 2**20
    assert (recording.status, [each.step for each in recording.findings]) == (status, steps)


def test_the_timeline_has_no_gaps_between_executions(keras):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", steps_per_execution=3)
    with nbtfdbg.record() as recording:
        model.fit(np.ones((6, 2)), np.ones(6), 1, verbose=0)
    extent = extent_of(held(recording).store.runs[:], "loss")
    assert extent.low.tolist() == [recording.runs[n].stats("loss").min for n in (2, 2, 2, 5, 5, 5)]


def test_weights_that_are_set_to_nan_after_the_last_step_are_not_healthy(keras):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, name="last")])
    model.compile("sgd", "mse")
    with nbtfdbg.record() as recording:
        model.fit(np.ones((4, 2)), np.ones(4), verbose=0)
        model.set_weights([np.full((2, 1), np.nan), np.zeros(1)])
    (caveat,) = recording.caveats
    assert recording.status == "PARTLY CHECKED" and "last/kernel was set to NaN" in caveat


def test_a_caught_async_error_is_a_finding_and_is_not_raised_again(tf):
    pick = tf.function(lambda index: tf.gather([1.0, 2.0], index))
    with nbtfdbg.record() as recording:
        tf.config.experimental.set_synchronous_execution(False)
        try:
            result = pick(tf.constant(5))
            assert told(recording) == [("error", "GatherV2", 0)]  # which leaves the error pending
            with pytest.raises(tf.errors.InvalidArgumentError):
                result.numpy()
            tf.experimental.async_clear_error()
            assert pick(tf.constant(1)).numpy() == 2
        finally:
            tf.config.experimental.set_synchronous_execution(True)
    assert len(recording.runs) == 2 and len(recording.findings) == 1


def test_a_bad_id_in_one_column_is_found_beside_larger_ids_in_another(tf):
    large, small = tf.Variable(tf.ones([100, 2])), tf.Variable(tf.ones([5, 2]))

    @tf.function(jit_compile=True)
    def step(x):
        ids = tf.cast(x[:, :2], tf.int32)
        return tf.gather(large, ids[:, 0]) + tf.gather(small, ids[:, 1]) + x[:, 2:]

    batches = np.random.default_rng(0).uniform(0, [100, 5, 1], (30, 4, 3)).astype(np.float32)
    batches[..., :2] //= 1
    batches[21, 2, 1] = 7
    with nbtfdbg.record() as recording:
        for batch in batches:
            step(tf.constant(batch))
    assert told(recording) == [("error", "ResourceGather", 21)]


@pytest.mark.parametrize("way", ["another function", "scatter"])
def test_a_nan_that_a_recorded_call_overwrites_is_found(tf, way):
    w = tf.Variable([1.0])

    @tf.function
    def step(x):
        w.scatter_nd_update([[0]], tf.sqrt(x)) if way == "scatter" else w.assign_add(tf.sqrt(x))

    reset = tf.function(lambda: w.assign([0.0]))
    with nbtfdbg.record() as recording:
        step(tf.constant([1.0])), step(tf.constant([-1.0]))
        step(tf.constant([4.0])) if way == "scatter" else reset()
    assert told(recording) == [("nonfinite", "Sqrt", 1)]


def test_a_variable_that_is_reset_can_go_bad_anew(tf):
    w = tf.Variable(np.inf)
    lower = tf.function(lambda x: w.assign(tf.minimum(w, x)) > 0)
    add = tf.function(lambda x: w.assign_add(tf.exp(x)) > 0)
    with nbtfdbg.record() as recording:
        lower(tf.constant(np.inf))
        assert recording.status == "HEALTHY"  # which ends the span
        w.assign(0.0)
        add(tf.constant(1000.0))
    assert told(recording) == [("nonfinite", "Exp", 0)]


def test_a_verdict_during_another_threads_step_blames_no_earlier_one(tf):
    w, has_written, may_end = tf.Variable(1.0), threading.Event(), threading.Event()

    def wait(value):
        has_written.set()
        assert may_end.wait(60)
        return value

    healthy = tf.function(lambda: w.assign_add(1.0) > 0)
    faulty = tf.function(lambda x: tf.numpy_function(wait, [w.assign_add(tf.math.log(x))], x.dtype))
    with nbtfdbg.record() as recording:
        healthy()
        (thread := threading.Thread(target=faulty, args=[tf.constant(-1.0)])).start()
        assert has_written.wait(60)
        midway = recording.findings
        may_end.set(), thread.join()
    assert (midway, told(recording)) == ([], [("nonfinite", "Log", 0)])


def test_an_empty_table_and_one_changed_on_another_thread_are_replayed(tf):
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 1.0)
    step = tf.function(lambda key: tf.math.log(table.lookup(key), name="logs"))
    with nbtfdbg.record() as recording:
        step(tf.constant("a"))
        on_a_thread(lambda: table.insert(tf.constant("a"), tf.constant(0.0)))
        step(tf.constant("a"))
    assert told(recording) == [("nonfinite", "Log", 1)] and recording.runs[0].tensor("logs") == 0


def test_a_large_table_that_changes_on_every_step_is_not_copied_for_ever(tf):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 1.0)
    table.insert(tf.range(20_000, dtype=tf.int64), tf.ones(20_000))
    step, key = tf.function(lambda key: table.lookup(key) * 2), tf.constant(1, tf.int64)
    with nbtfdbg.record() as recording:
        for number in range(30):
            table.insert(key, tf.constant(float(number))), step(key)
    assert recording.status == "PARTLY CHECKED" and "changed too often" in recording.caveats[0]
    assert held(recording).store.memory.value_bytes < 10**7


def test_a_fed_session_handle_is_not_given_to_an_eager_kernel(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session, nbtfdbg.record() as recording:
        x = v1.placeholder(tf.float32)
        handle = session.run(v1.get_session_handle(tf.constant([1.0, -2.0])))
        session.run(tf.math.log(x), {x: handle})
    assert recording.status == "FAILED" and "was fed a handle" in " ".join(recording.caveats)
