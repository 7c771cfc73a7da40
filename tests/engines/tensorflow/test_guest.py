"""Nothing of ours ends a program on real TensorFlow, changes it, or outlives the recording."""

import gc
import inspect
import weakref

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg.engines.keras.versions import handles_of


def fail(*_, **__):
    raise ZeroDivisionError("planted")


def trained(keras, **compiling):
    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).standard_normal((16, 3), np.float32)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", **compiling)
    model.fit(x, x[:, :1], batch_size=4, shuffle=False, verbose=0)
    return model


@pytest.mark.parametrize(
    ("victim", "steps_per_execution"),
    [
        ("tensorflow.function_calls._Callee.__init__", 1),
        ("tensorflow.function_steps.FunctionStep.of", 1),
        ("tensorflow.journal.Journal.begin", 1),
        ("tensorflow.entries.RunMaker.runs_of", 1),
        ("tensorflow.checking.Checker.check", 1),
        ("keras.training.user_stack", 1),
        ("tensorflow.functions.Functions.before_writes", 1),
        ("tensorflow.eager.log.Log.before_write", 1),
        ("tensorflow.relay.Relay.__init__", 2),
        ("tensorflow.relay.Drawn.add", 2),
    ],
)
def test_a_failure_of_ours_is_a_caveat(keras, victim, steps_per_execution, guarded, monkeypatch):
    plain = trained(keras, steps_per_execution=steps_per_execution)
    monkeypatch.setattr(f"nbtfdbg.engines.{victim}", fail)
    with nbtfdbg.record() as recording:
        model = trained(keras, steps_per_execution=steps_per_execution)
    assert model.get_weights()[0].tobytes() == plain.get_weights()[0].tobytes()
    assert recording.status != "HEALTHY" and "planted" in " ".join(recording.caveats)


def test_no_step_is_replayed_past_one_that_was_not_recorded(keras, guarded, monkeypatch):
    from nbtfdbg.engines.tensorflow.entries import RunMaker

    makers = iter([RunMaker.runs_of, fail, RunMaker.runs_of, RunMaker.runs_of])
    monkeypatch.setattr(RunMaker, "runs_of", lambda *args, **named: next(makers)(*args, **named))
    with nbtfdbg.record() as recording:
        trained(keras)
    assert len(recording.runs) == 3
    assert recording.runs[0].feeds
    with pytest.raises(LookupError):
        recording.runs[1].feeds  # noqa: B018


def test_a_device_with_no_room_for_a_replay_costs_only_the_diagnosis(tf, monkeypatch):
    def no_room(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    w = tf.Variable(4.0, name="w")
    step = tf.function(lambda: w.assign_sub(3 + tf.floor(tf.sqrt(w) / 9)))
    monkeypatch.setattr("nbtfdbg.engines.tensorflow.internals.new_variable", no_room)
    with nbtfdbg.record() as recording:
        results = [float(step()) for _ in range(8)]
    assert results[:2] == [1, -2] and len(recording.runs) == 8
    assert (recording.status, recording.findings[0].step) == ("FAILED", 2)
    assert "not enough memory for a replay" in " ".join(recording.caveats)


def test_what_is_patched_keeps_its_signature(tf, keras):
    def looks():
        functions = keras.layers.Layer.__init__, tf.compat.v1.Session.run
        return [(inspect.getfullargspec(f), inspect.signature(f), f.__doc__) for f in functions]

    class Doubler(keras.layers.Layer):
        def call(self, x):
            return 2 * x

    before = looks()
    with nbtfdbg.record():
        assert looks() == before
        assert Doubler(name="twice").get_config()["name"] == "twice"


def test_a_patch_that_was_made_over_ours_stays(keras, monkeypatch):
    owner, epochs = keras.callbacks.CallbackList, []
    monkeypatch.setattr(owner, "on_epoch_begin", owner.on_epoch_begin)
    with nbtfdbg.record():
        ours = owner.on_epoch_begin
        owner.on_epoch_begin = lambda self, epoch: epochs.append(epoch) or ours(self, epoch)
    trained(keras)
    assert epochs == [0]


@pytest.mark.parametrize("is_theirs_first", [False, True])
def test_other_op_callbacks_see_the_programs_ops_and_not_ours(tf, is_theirs_first):
    from tensorflow.python.framework import op_callbacks

    def theirs(op_type, inputs, attrs, outputs, op_name=None, graph=None):
        seen.append(op_type)
        return list(outputs)

    seen, w = [], tf.Variable(1.0)
    try:
        if is_theirs_first:
            op_callbacks.add_op_callback(theirs)
        with nbtfdbg.record() as recording:
            op_callbacks.add_op_callback(theirs)
            step = tf.function(lambda x: w.assign_add(tf.math.log(x)))
            step(tf.constant(2.0)), step(tf.constant(0.0))
            count = len(seen)
            assert [finding.op_type for finding in recording.findings] == ["Log"]
        assert "Log" in seen and len(seen) == count
    finally:
        op_callbacks.remove_op_callback(theirs)


def test_a_seeded_op_of_any_type_goes_on_with_its_sequence(tf):
    def draws(context):
        tf.random.set_seed(1)
        truths = tf.zeros([1, 1], tf.int64)
        draw = tf.function(
            lambda: 1 + tf.random.learned_unigram_candidate_sampler(truths, 1, 4, False, 999, 7)[0]
        )
        first = draw().numpy().tolist()
        with context:
            return [first, draw().numpy().tolist(), draw().numpy().tolist()]

    plain, recorded = draws(tf.name_scope("plain")), draws(nbtfdbg.record())
    tf.random.set_seed(None)
    assert plain == recorded


def test_discarded_models_iterators_and_sessions_are_freed(tf, keras):
    def session_of_a_trial():
        with tf.Graph().as_default():
            session = tf.compat.v1.Session()
            session.run(tf.compat.v1.Variable(1.0).initializer)
        return weakref.ref(session)

    def iterator_of_a_trial():
        iterator = iter(tf.data.Dataset.range(3))
        tf.function(lambda source: next(source))(iterator)
        return weakref.ref(iterator._iterator_resource)

    plain = weakref.ref(*handles_of(trained(keras).weights[0]))  # Keras 3.13 never frees it
    with nbtfdbg.record() as recording:
        model = trained(keras)
        kernel = model.get_weights()[0]
        model.evaluate(np.ones((2, 3)), np.ones(2), verbose=0)
        gone = [weakref.ref(*handles_of(model.weights[0])), session_of_a_trial()]
        gone.append(iterator_of_a_trial())
        name = getattr(model.weights[0], "path", model.weights[0].name).removesuffix(":0")
        del model
        keras.backend.clear_session()
        gc.collect()
        assert [each() is None for each in gone] == [plain() is None, True, True]
    assert recording.status == "HEALTHY"
    assert recording.runs[4].tensor(name).tobytes() == kernel.tobytes()  # by rolling forward
    assert recording.runs[2].graph.get_operation_by_name(name).type == "VarHandleOp"


def test_results_that_wait_to_be_checked_count_towards_the_budget(tf):
    mebibyte, results, most = tf.function(lambda x: tf.fill([512, 512], x)), [], 0
    with nbtfdbg.record(memory_budget=16 * 2**20):
        for number in range(60):
            results.append(weakref.ref(mebibyte(tf.constant(float(number)))))
            most = max(most, sum(each() is not None for each in results))
    assert most <= 4


@pytest.mark.keras3  # Keras 2 cannot train on one batch with steps_per_execution
@pytest.mark.parametrize("is_fit_first", [False, True])
def test_a_step_with_random_ops_can_run_both_in_keras_loop_and_alone(tf, keras, is_fit_first):
    tf.random.set_seed(None)
    noise = keras.layers.Lambda(lambda h: h + tf.random.normal(tf.shape(h)), output_shape=(3,))
    model = keras.Sequential([keras.Input((3,)), noise, keras.layers.Dense(1)])
    model.compile("sgd", "mse", steps_per_execution=2)
    x, y, weights = np.ones((8, 3), "f"), np.ones((8, 1), "f"), np.ones(8, "f")
    ways = [
        lambda: model.train_on_batch(x[:4], y[:4], weights[:4]),
        lambda: model.fit(x, y, sample_weight=weights, batch_size=4, verbose=0),
    ]
    with nbtfdbg.record() as recording:
        for way in ways[::-1] if is_fit_first else ways:
            way()
    assert len(recording.runs) == 3 and "RandomStandardNormal" in recording.caveats[0]


def test_after_a_call_that_we_missed_replays_are_still_right(tf, guarded, monkeypatch):
    w = tf.Variable(1.0, name="w")
    add = tf.function(lambda x: w.assign_add(x))
    with nbtfdbg.record() as recording:
        add(tf.constant(2.0))
        with monkeypatch.context() as once:
            once.setattr("nbtfdbg.engines.tensorflow.functions.Functions.feed_of", fail)
            add(tf.constant(10.0))
        add(tf.constant(1.0))
    assert [run.tensor("w") for run in recording.runs] == [1, 13]
    assert recording.status == "PARTLY CHECKED"
