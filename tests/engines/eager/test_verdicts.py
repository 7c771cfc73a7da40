"""Eager code gets the verdict and the tools that a function gets."""

import copy
import gc
import itertools
import runpy
import threading
import weakref

import numpy as np
import pytest

import nbtfdbg

X = np.random.default_rng(0).standard_normal((8, 16, 4), np.float32)


def model_of(keras):
    layers = [keras.layers.Dense(8, "tanh", name="hidden"), keras.layers.Dense(1, name="out")]
    return keras.Sequential([keras.Input((4,)), *layers])


def train(tf, keras, error, batches=X, model=None, call=None):
    model, optimizer, losses = model or model_of(keras), keras.optimizers.Adam(0.01), []
    for batch in batches:
        with tf.GradientTape() as tape:
            loss = error((call or model)(batch), batch)
        optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
        losses.append(loss.numpy())
    return losses


def with_zero():
    batches = X.copy()
    batches[5, 3] = 0
    return batches


def test_loose_ops(tf):
    with nbtfdbg.record() as recording:
        doubled = tf.math.log(tf.constant([1.0, 0.0])) * 2
    (finding,) = recording.findings
    assert (finding.op_type, finding.is_confirmed, doubled.shape) == ("Log", True, (2,))
    assert "doubled =" in finding.source.text


def test_a_bare_call_of_a_model(keras):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Activation("exponential", name="up")])
    with nbtfdbg.record() as recording:
        model(X[0] * 1000)
    assert [(each.op_type, each.layer) for each in recording.findings] == [("Exp", "up")]


def test_a_gradient_points_at_its_forward_line_and_every_tool_works(tf, keras, tmp_path):
    def error(guess, batch):
        distance = tf.sqrt(tf.square(guess * batch[:, :1]))
        return tf.reduce_mean(distance)

    with nbtfdbg.record() as recording:
        losses = train(tf, keras, error, with_zero())
    recording.save(tmp_path / "saved")
    for each in recording, nbtfdbg.open(tmp_path / "saved"):
        (finding,) = each.findings
        assert (finding.step, finding.op_type, finding.rows) == (5, "SqrtGrad", (3,))
        assert "distance =" in finding.source.text and finding.is_confirmed
        assert finding.run.tensor("hidden").shape == (16, 8)
        assert finding.run.what_if({finding.forward_op: 1.0}).fault_is_gone
    assert [recording.runs[n].tensor("loss") for n in (0, 4, 2)] == [losses[n] for n in (0, 4, 2)]
    script = recording.findings[0].export(tmp_path / "fault.py")
    assert "sqrt" in script.read_text()


def test_a_replay_has_the_programs_weights_and_random_numbers(tf, keras):
    model, seen = model_of(keras), []

    def error(guess, batch):
        seen.append(model.get_weights()[0])
        return tf.reduce_mean(tf.square(guess + tf.random.normal([16, 1])))

    with nbtfdbg.record() as recording:
        losses = train(tf, keras, error, model=model)
    assert recording.runs[7].tensor(model.weights[0]).tobytes() == seen[7].tobytes()
    assert recording.runs[7].tensor("loss") == losses[7]


def test_an_op_that_raises(tf):
    table = tf.Variable(X[0])
    with pytest.raises(tf.errors.InvalidArgumentError), nbtfdbg.record() as recording:
        for step in range(3):
            labels = np.arange(16) % 4 + (step == 2) * (np.arange(16) == 7)
            with tf.GradientTape() as tape:
                loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, table * 2)
            table.assign_sub(tape.gradient(loss, table))
    (finding,) = recording.findings
    assert (finding.kind, finding.step, finding.rows) == ("error", 2, (7,))
    assert "sparse_softmax" in finding.source.text


def test_a_variable_that_is_given_straight_to_an_op_goes_by_its_global(tf, tmp_path):
    (tmp_path / "cell.py").write_text(
        "import tensorflow as tf\n"
        "spread = tf.Variable(1.0)\n"
        "for _ in range(5):\n"
        "    with tf.GradientTape() as tape:\n"
        "        loss = tf.math.log(tf.add(spread, 0.0))\n"
        "    spread.assign_sub(0.4 * tape.gradient(loss, spread))\n"
    )
    with nbtfdbg.record() as recording:
        runpy.run_path(str(tmp_path / "cell.py"))
    assert recording.runs[1].tensor("spread") == pytest.approx(0.6)
    assert (recording.findings[0].step, recording.findings[0].source.lineno) == (2, 5)


def test_run_eagerly_has_epochs_examples_and_no_other_runs(keras):
    model, x = model_of(keras), X.reshape(-1, 4).copy()
    model.compile("sgd", "mse", run_eagerly=True)
    x[77, 2] = np.nan
    with nbtfdbg.record() as recording:
        model.fit(x, x[:, :1], validation_data=(X[0], X[0, :, :1]), verbose=0)
        model.predict(X[0], verbose=0)
    (finding,) = recording.findings
    assert "training inputs, row 77, column 2" in finding.message
    phases = ["training"] * 4 + ["validation", "prediction"]
    assert ([run.phase for run in recording.runs], finding.epoch) == (phases, 0)


def test_a_silent_fault(tf, keras):
    with nbtfdbg.record() as recording:
        train(tf, keras, lambda guess, batch: tf.reduce_mean(tf.square(guess - batch[:, 0])))
    assert [each.kind for each in recording.findings] == ["unintended_broadcast"]


def test_a_value_that_python_reads_counts_even_if_it_is_masked_later(tf):
    with nbtfdbg.record() as unread:
        tf.where(X[0] > 0, tf.math.log(X[0]), 0.0)
    with nbtfdbg.record() as read:
        logs = tf.math.log(X[0])
        logs.numpy()
        tf.where(X[0] > 0, logs, 0.0)
    assert (unread.status, read.status) == ("HEALTHY", "FAILED")


def test_a_metric_that_is_read_after_the_update(tf):
    weight = tf.Variable(1.0)
    with nbtfdbg.record() as recording:
        for step in range(4):
            with tf.GradientTape() as tape:
                loss = tf.square(weight)
            ratio = loss / tf.constant([float(2 - step)] * 2)
            weight.assign_sub(0.1 * tape.gradient(loss, weight))
            ratio.numpy()
    assert [(each.op_type, each.step) for each in recording.findings] == [("RealDiv", 2)]


def relative_error(tf):
    return lambda guess, batch: tf.reduce_mean(tf.abs(guess) / tf.abs(batch[:, :1]))


def test_gradients_from_a_function_that_are_applied_eagerly(tf, keras):
    model, optimizer = model_of(keras), keras.optimizers.SGD(1e-3)

    @tf.function
    def gradients(batch):
        with tf.GradientTape() as tape:
            loss = relative_error(tf)(model(batch) + 1, batch)
        return tape.gradient(loss, model.weights)

    with nbtfdbg.record() as recording:
        for batch in with_zero():
            optimizer.apply_gradients(zip(gradients(batch), model.weights))
    (finding,) = recording.findings
    assert (finding.op_type, finding.step) == ("RealDiv", 5)
    assert "went into step 5 of eager step" in str(recording)


def test_a_loop_around_a_compiled_model_is_one_step(tf, keras):
    model = model_of(keras)

    @tf.function
    def length(batch):
        return tf.sqrt(tf.reduce_sum(tf.square(model(batch) * batch), 1))

    with nbtfdbg.record() as recording:
        train(tf, keras, lambda guess, _: tf.reduce_mean(guess), with_zero(), model, length)
    (finding,) = recording.findings
    assert (finding.step, len(recording.runs)) == (5, 8)
    assert "tf.sqrt" in finding.source.text


def test_a_value_that_an_eager_op_hands_to_a_function(tf):
    total = tf.Variable(0.0)
    add = tf.function(lambda x: total.assign_add(tf.reduce_sum(x)))
    with nbtfdbg.record() as recording:
        for batch in with_zero():
            add(tf.math.log(tf.abs(batch)))
    (finding,) = recording.findings
    assert (finding.op_type, finding.step, finding.is_confirmed) == ("Log", 5, True)


def test_a_rollout_whose_nan_is_used_many_calls_later(tf, keras):
    normalised = tf.function(lambda x: x / tf.norm(x, axis=1, keepdims=True))
    with nbtfdbg.record() as recording:
        memory = np.stack([normalised(batch).numpy() for batch in with_zero()])
        train(tf, keras, lambda guess, _: tf.reduce_mean(guess), memory[:, ::-1][::-1])
    (finding,) = recording.findings
    assert (finding.op_type, finding.step) == ("RealDiv", 5)
    assert "went into step 2 of eager step" in str(recording)


def test_another_thread(tf, keras):
    with nbtfdbg.record() as recording:
        thread = threading.Thread(target=train, args=(tf, keras, relative_error(tf), with_zero()))
        thread.start()
        thread.join()
    assert [(each.op_type, each.step) for each in recording.findings] == [("RealDiv", 5)]


def test_building_and_loading_data_make_no_run(tf, keras):
    with nbtfdbg.record() as recording:
        model = keras.Sequential([keras.Input((3, 4)), keras.layers.LSTM(4)])
        model.set_weights(model.get_weights())
        tf.cast(tf.constant(X)[0], tf.float64)
    assert recording.status == "NO RUNS"


def test_a_long_chain_is_cut_and_its_overflow_found(tf):
    with nbtfdbg.record() as recording:
        x = tf.constant([1.0, 2.0])
        for _ in range(4700):
            x = tf.multiply(x, 1.02)
    assert 2 <= len(recording.runs) <= 3
    assert [(each.op_type, each.run.index) for each in recording.findings] == [("Mul", 2)]


def test_results_that_the_program_lets_go_of_are_freed(tf):
    weight, references = tf.Variable(tf.ones(2**17)), []
    with nbtfdbg.record() as recording:
        for _ in range(12):
            references.append(weakref.ref(weight * 2.0))
        for _ in range(12):
            with tf.GradientTape() as tape:
                loss = tf.nn.l2_loss(weight * 2)
            references.append(weakref.ref(tape.gradient(loss, weight)))
        assert sum(each() is not None for each in references) <= 2
    assert recording.status == "HEALTHY"


def test_steps_that_never_repeat_stay_within_the_budget(tf, monkeypatch):
    from nbtfdbg.engines.tensorflow.eager import publishing
    from nbtfdbg.runs.handles import held

    monkeypatch.setattr(publishing, "_FEWEST_NODES", 200)
    weight, rng = tf.Variable([1.0, 2.0]), np.random.default_rng(0)
    with nbtfdbg.record(memory_budget=500_000) as recording:
        for step in range(40):
            with tf.GradientTape() as tape:
                x = weight
                for choice in rng.integers(0, 2, 12):
                    x = tf.tanh(x) if choice else tf.sin(x)
                loss = tf.reduce_sum(x / (0.0 if step == 35 else 1.0))
            weight.assign_sub(0.01 * tape.gradient(loss, weight))
    assert len(held(recording).store.series) < 12
    assert [(each.op_type, each.step) for each in recording.findings] == [("RealDiv", 35)]


def test_nothing_of_a_step_is_kept_alive(tf, keras):
    with nbtfdbg.record() as recording:
        model = model_of(keras)
        train(tf, keras, lambda guess, _: tf.reduce_mean(tf.square(guess)), model=model)
        handle = weakref.ref(model.weights[0].handle)
        del model
    gc.collect()
    assert handle() is None
    assert recording.runs[3].tensor("hidden").shape == (16, 8)


def test_stopping_and_going_back(tf, keras):
    model, steps = model_of(keras), itertools.chain(with_zero(), itertools.cycle(X))
    with pytest.raises(nbtfdbg.FaultError), nbtfdbg.record(stop_on_fault=True) as recording:
        train(tf, keras, relative_error(tf), itertools.islice(steps, 2000), model)
    assert [each.step for each in recording.findings] == [5]


def test_an_array_that_is_changed_after_an_op_took_it(tf):
    weight, buffers = tf.Variable(1.0), [np.zeros(16, "f") for _ in range(64)]
    buffer = min(buffers, key=lambda each: each.ctypes.data % 64)  # TensorFlow does not copy it
    with nbtfdbg.record() as recording:
        with tf.GradientTape() as tape:
            loss = 0.0
            for value in (1, 2, 3):
                buffer[:] = value
                loss += tf.reduce_sum(tf.square(buffer) * weight)
        weight.assign_sub(tape.gradient(loss, weight))
    assert recording.runs[0].tensor("loss") == loss == 224


def scalar_steps(tf, rewards, more=lambda weight, step: None):
    weight = tf.Variable(1.0)
    for step, reward in enumerate(np.float32(rewards)):
        with tf.GradientTape() as tape:
            loss = weight * weight + reward
        more(weight, step)
        weight.assign_sub(0.1 * tape.gradient(loss, weight))


@pytest.mark.parametrize("rewards", [[np.inf, 1], [1, 1, np.inf], [1, 2, np.nan]])
def test_a_bad_scalar_is_data_and_no_mask_or_earlier_result(tf, rewards):
    with nbtfdbg.record() as recording:
        scalar_steps(tf, rewards, lambda weight, _: tf.sqrt(-weight * weight))
    step = int(np.argmin(np.isfinite(rewards)))
    assert [(each.op_type, each.step) for each in recording.findings] == [("Placeholder", step)]


def test_a_history_that_is_read_after_the_loop(tf):
    history = []
    with nbtfdbg.record() as recording:
        scalar_steps(tf, [1] * 8, lambda weight, step: history.append(weight / (2.0 - step)))
        [each.numpy() for each in history]
    assert [(each.op_type, each.step) for each in recording.findings] == [("RealDiv", 2)]


def sliced(tf, bad):
    logs = tf.math.log(bad)
    return logs[0], np.asarray(logs), logs


LOOSE = {
    "sliced": (sliced, "Log"),
    "unstacked": (lambda tf, bad: tf.unstack(tf.math.log(bad))[0] * 2, "Log"),
    "argmax": (lambda tf, bad: tf.argmax(tf.nn.softmax(tf.math.log(bad))).numpy(), "Log"),
    "narrowed": (lambda tf, bad: tf.cast(bad * 1e6, tf.float16).numpy(), "Cast"),
    "complex": (lambda tf, bad: (tf.complex(bad, bad) / tf.complex(0.0, 0.0)).numpy(), "RealDiv"),
    "gathered": (lambda tf, bad: tf.boolean_mask(tf.math.log(bad), bad > 0), None),
    "sampled": (lambda tf, bad: tf.random.categorical(tf.math.log([bad + 1]), 1), None),
}


@pytest.mark.parametrize("name", LOOSE)
def test_what_counts_among_loose_ops(tf, name):
    program, culprit = LOOSE[name]
    with nbtfdbg.record() as recording:
        kept = program(tf, tf.constant([1.0, -1.0]))
    assert [each.op_type for each in recording.findings] == [culprit] * bool(culprit), kept


def test_a_caught_error_hides_no_nan_and_scratch_work_no_bad_data(tf):
    with nbtfdbg.record() as recording:
        logs = tf.math.log(tf.constant([0.0, 1.0]))
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.linalg.inv(tf.zeros((2, 2)))
        logs.numpy()
        scalar_steps(tf, [1, np.nan])
    assert {each.op_type for each in recording.findings} == {"Log", "MatrixInverse", "Placeholder"}


def test_of_two_optimizers_the_one_that_diverges_is_blamed(tf, keras):
    first, second = tf.Variable([1.0, 2.0]), tf.Variable([1.0, 2.0])
    with nbtfdbg.record() as recording:
        gentle = keras.optimizers.SGD(0.001)
        wild = keras.optimizers.SGD(500.0)
        for _ in range(9):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.square(first)) + tf.reduce_sum(tf.square(second))
            gradients = tape.gradient(loss, [first, second])
            gentle.apply_gradients([(gradients[0], first)])
            wild.apply_gradients([(gradients[1], second)])
    finding = recording.findings[0]
    assert "wild =" in finding.source.text and "from 500" in finding.fix


def test_a_bound_method_can_be_copied_and_a_failed_fit_leaves_no_batch(tf, keras):
    model = model_of(keras)
    model.compile("sgd", "mse")
    with nbtfdbg.record() as recording:
        assert copy.copy(model.predict).__self__ is model
        with pytest.raises(ValueError):
            model.fit(X[0, :, :3], X[0, :, :1], verbose=0)
        tf.math.log(tf.zeros(2))
    assert [(each.epoch, each.batch) for each in recording.findings] == [(None, None)]
