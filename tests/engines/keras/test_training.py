import inspect

import numpy as np
import pytest

import nbtfdbg

RNG = np.random.default_rng(0)
X = RNG.standard_normal((44, 4), np.float32)
Y = X[:, :1] * 2 + 5


def perceptron(keras, loss="mse", optimizer="adam", **compiling):
    keras.utils.set_random_seed(0)
    # XLA ignores the seeds of Keras 2's dropout, so that no two plain runs are alike.
    rate = 0.0 if compiling.get("jit_compile") and not hasattr(keras, "ops") else 0.2
    layers = [keras.layers.Dense(8, "tanh", name="first"), keras.layers.Dropout(rate, name="drop")]
    model = keras.Sequential([keras.Input((4,)), *layers, keras.layers.Dense(1)], name="net")
    model.compile(optimizer, loss, **compiling)
    return model


def fit(model, x=X, y=Y, **keywords):
    return model.fit(x, y, **{"batch_size": 8, "shuffle": False, "verbose": 0, **keywords})


def spoiled(row):
    x = X.copy()
    x[row, 2] = np.nan
    return x


@pytest.mark.parametrize("compiling", [{}, {"steps_per_execution": 4}, {"jit_compile": True}])
def test_recording_changes_no_bit_and_each_step_is_one_run(keras, compiling):
    plain = perceptron(keras, **compiling)
    fit(plain, epochs=2)
    model, kernels = perceptron(keras, **compiling), []
    note = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: kernels.append(model.get_weights()[0])
    )
    with nbtfdbg.record() as recording:
        history = fit(model, epochs=2, callbacks=[note])
    for ours, theirs in zip(model.get_weights(), plain.get_weights()):
        assert ours.tobytes() == theirs.tobytes()
    assert [run.step for run in recording.runs] == list(range(12))
    assert recording.runs[-1].stats("loss").mean == history.history["loss"][-1]
    assert recording.runs[6].tensor(model.weights[0]).tobytes() == kernels[1].tobytes()
    assert recording.runs[5].tensor("first").shape == (4, 8)
    assert recording.findings == recording.caveats == []
    assert model.get_weights()[0].tobytes() == plain.get_weights()[0].tobytes()


@pytest.mark.parametrize("source", ["arrays", "dataset", "generator", "several steps"])
def test_bad_data_is_named_by_batch_and_row(keras, tf, source):
    model = perceptron(keras, steps_per_execution=3 if source == "several steps" else 1)
    x = spoiled(35)
    data = {
        "dataset": tf.data.Dataset.from_tensor_slices((x, Y)).batch(8),
        "generator": ((x[i : i + 8], Y[i : i + 8]) for i in range(0, 44, 8)),
    }
    with nbtfdbg.record() as recording:
        fit(model, data[source], None, batch_size=None) if source in data else fit(model, x)
    (finding,) = recording.findings
    assert (finding.op_type, finding.epoch, finding.batch) == ("Placeholder", 0, 4)
    batch = finding.run.feeds[f"{finding.op}:0"]
    np.testing.assert_array_equal(batch[list(finding.rows)], x[35:36])


def test_a_stock_layer_is_blamed_on_the_line_that_made_it(keras):
    with nbtfdbg.record():
        line = inspect.currentframe().f_lineno + 1
        explosive = keras.layers.Activation("exponential", name="boom")
    model = keras.Sequential([keras.Input((4,)), explosive, keras.layers.Dense(1)])
    model.compile("sgd", "mae")
    x = X.copy()
    x[20, 1] = 1000
    with nbtfdbg.record() as recording:
        model.predict(x, batch_size=8, verbose=0)
    (finding,) = recording.findings
    assert (finding.op_type, finding.layer, finding.source.lineno) == ("Exp", "boom", line)
    assert (finding.epoch, finding.batch, finding.rows) == (None, 2, (4,))


def test_a_model_that_was_trained_before_and_a_gradient_inside_it(keras, tf):
    def distance(target, predicted):
        return tf.sqrt(tf.square(predicted * target))

    model = perceptron(keras, distance)
    fit(model)
    y = Y.copy()
    y[17] = 0
    with nbtfdbg.record() as recording:
        model.evaluate(X, y, verbose=0)
        model.train_on_batch(X[:8], y[:8])
        fit(model, y=y, epochs=2, validation_data=(X, Y))
    (finding,) = recording.findings
    assert (finding.op_type, finding.epoch, finding.batch) == ("SqrtGrad", 0, 2)
    assert finding.source.lineno == distance.__code__.co_firstlineno + 1


def test_a_second_try_after_weights_were_restored_or_not(keras):
    model = perceptron(keras, optimizer="sgd")
    good = model.get_weights()
    with nbtfdbg.record() as first:
        fit(model, spoiled(9))
        model.set_weights(good)
        for each in model.optimizer.variables:  # Keras 2 has slots even without momentum
            each.assign(np.nan_to_num(each.numpy()))
        fit(model)
    assert [(f.op_type, f.step) for f in first.findings] == [("Placeholder", 1)]
    assert np.isfinite(first.runs[-1].tensor("loss"))
    fit(model, spoiled(9))
    with nbtfdbg.record() as second:
        fit(model)
    assert [(f.kind, f.step) for f in second.findings] == [("nonfinite_at_start", 0)]


def test_a_label_out_of_range_is_traced_to_its_row(keras, tf):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    labels = np.arange(44) % 3
    labels[13] = 3
    with pytest.raises(tf.errors.InvalidArgumentError), nbtfdbg.record() as recording:
        fit(model, y=labels)
    (finding,) = recording.findings
    assert (finding.kind, finding.batch) == ("error", 1)
    assert "training targets, row 13" in finding.message
    assert (finding.rows, finding.examples) == ((5,), (13,))


def test_divergence_shows_the_growth_of_the_loss(keras):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    with nbtfdbg.record() as recording:
        fit(model, X * 30, epochs=5)
    finding = recording.findings[0]
    assert finding.growth.over == "step" and "The inputs are not scaled" in finding.message
    assert finding.trial.change == "With the inputs standardised"


def test_old_steps_are_dropped_but_not_the_fault(keras):
    model = perceptron(keras)
    with nbtfdbg.record(memory_budget=20_000) as recording:
        fit(model, spoiled(20), epochs=10)
    assert recording.findings[0].step == 2
    with pytest.raises(LookupError, match="memory budget"):
        recording.runs[1].tensor("loss")


def test_every_patch_is_undone_after_an_error(keras):
    from nbtfdbg.engines.tensorflow import internals

    model = perceptron(keras, steps_per_execution=2)
    model.make_train_function()
    owners = [internals.Function, internals.ConcreteFunction, internals.Context]
    owners += [internals.BaseSession, keras.callbacks.CallbackList, *keras.Model.__mro__]

    def patchable():
        callbacks = list(internals.context.context().op_callbacks)
        return [dict(vars(owner)) for owner in owners], model.train_function, callbacks

    before = patchable()
    with pytest.raises(ZeroDivisionError), nbtfdbg.record():
        fit(model)
        assert patchable() != before
        raise ZeroDivisionError
    assert patchable() == before


def test_a_fit_whose_every_update_is_skipped_is_not_healthy(tf, keras):
    half = {"dtype": "mixed_float16"}
    magnitude = keras.layers.Lambda(lambda x: tf.sqrt(x * x), **half)
    layers = [keras.layers.Dense(8, "relu", **half), magnitude, keras.layers.Dense(1, **half)]
    model = keras.Sequential([keras.Input((4,)), *layers])
    model.compile(keras.mixed_precision.LossScaleOptimizer(keras.optimizers.Adam()), "mse")
    start = model.get_weights()
    with nbtfdbg.record() as recording:
        fit(model, X[:40], Y[:40], epochs=5)
    assert all(map(np.array_equal, start, model.get_weights()))
    assert [(each.kind, each.op_type) for each in recording.findings] == [
        ("skipped_updates", "Sqrt")
    ]


def test_a_loss_computed_after_another_optimizers_update_is_no_fault(tf, keras):
    keras.utils.set_random_seed(0)
    maker, critic = (keras.Sequential([keras.Input((4,)), keras.layers.Dense(n)]) for n in (4, 1))
    turns = [(critic, keras.optimizers.Adam(), 1.0), (maker, keras.optimizers.Adam(), 0.0)]

    @tf.function
    def step(x):
        for model, optimizer, label in turns:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(critic(maker(x)) - label))
            weights = model.trainable_weights
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        return loss

    with nbtfdbg.record() as recording:
        for _ in range(12):
            step(X)
    assert recording.findings == []


@pytest.mark.parametrize("steps_per_execution", [1, 4])
@pytest.mark.parametrize(
    "method", ["fit", pytest.param("evaluate", marks=pytest.mark.sweep), "predict"]
)
@pytest.mark.parametrize("source", ["unknown length", "generator", "ragged"])
def test_each_batch_is_one_run_until_the_data_runs_out(
    keras, tf, source, method, steps_per_execution
):
    def new_model():
        keras.utils.set_random_seed(0)
        inputs = keras.Input((None,), ragged=source == "ragged")
        mean = keras.layers.Lambda(lambda rows: tf.reduce_mean(rows, 1)[:, None], output_shape=(1,))
        model = keras.Model(inputs, keras.layers.Dense(1)(mean(inputs)))
        model.compile("sgd", "mse", steps_per_execution=steps_per_execution)
        return model

    def data():
        rows = tf.RaggedTensor.from_tensor(x, 3 + np.arange(44) % 2) if source == "ragged" else x
        if source == "generator":
            return ((x[at : at + 8], Y[at : at + 8]) for at in range(0, 44, 8))
        return tf.data.Dataset.from_tensor_slices((rows, Y)).batch(8).filter(lambda *_: True)

    def result(model, batches):
        # Keras 2 wants to be told how many steps there are, if it is to take several at once.
        steps = (
            {"steps_per_epoch" if method == "fit" else "steps": 8}
            if steps_per_execution > 1
            else {}
        )
        given = getattr(model, method)(batches, verbose=0, **steps)
        return given.history["loss"] if method == "fit" else given

    x = spoiled(35)
    plain, model, batches = result(new_model(), data()), new_model(), data()
    with nbtfdbg.record() as recording:
        np.testing.assert_array_equal(result(model, batches), plain)
    (finding,) = recording.findings
    assert (finding.op_type, recording.caveats) == ("Placeholder", [])
    if method != "predict" or steps_per_execution == 1:  # Keras 3 predicts a group in one step
        assert finding.batch == 4 and len(recording.runs) == 6


@pytest.mark.parametrize("group", [1, 2])
def test_what_a_callback_does_between_steps_keeps_its_place(keras, group):
    """Steps become runs later and in bulk, which nobody must be able to tell."""
    model, kernels, counts = perceptron(keras, steps_per_execution=group), {}, []
    session, number = nbtfdbg.tf.Session(), nbtfdbg.tf.constant(1.0)

    def meddle(batch, logs):
        if batch == 2:
            session.run(number)
        if batch == 6:
            model.layers[0].bias.assign(np.ones(8, np.float32))
        if batch == 8:
            counts.append(len(runs))
        kernels[batch] = model.layers[0].get_weights()

    callback = keras.callbacks.LambdaCallback(on_train_batch_begin=meddle)
    with nbtfdbg.record() as recording:
        runs = recording.runs
        fit(model, batch_size=4, callbacks=[callback])
    assert [run.phase for run in recording.runs] == ["training"] * 2 + [None] + ["training"] * 9
    assert counts == [9]
    steps = [run for run in recording.runs if run.phase]
    for batch, values in kernels.items():
        for variable, value in zip(model.layers[0].weights, values):
            np.testing.assert_array_equal(steps[batch].tensor(variable), value)


def test_batches_are_kept_as_they_were_when_a_generator_fills_one_array_again(keras, tf):
    x = np.zeros((64, 4), np.float32)

    def batches():
        for number in range(6):
            x[:] = number
            yield x, x[:, :1]

    signature = tf.TensorSpec((64, 4)), tf.TensorSpec((64, 1))
    data = tf.data.Dataset.from_generator(batches, output_signature=signature)
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False  # which would race with the step
    model = perceptron(keras)
    with nbtfdbg.record() as recording:
        model.fit(data.with_options(options), steps_per_epoch=6, shuffle=False, verbose=0)
    assert [max(fed.max() for fed in run.feeds.values()) for run in recording.runs] == [*range(6)]
