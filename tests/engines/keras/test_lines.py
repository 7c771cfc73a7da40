"""A finding points at the line to change, and at the right layer."""

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg.engines.keras import origins

X = np.random.default_rng(0).standard_normal((44, 4), np.float32)
Y = X[:, :1] * 2 + 5


@pytest.fixture
def loaded():
    """As after `%load_ext`."""
    origins.noting.hold(loaded)
    yield
    origins.noting.release(loaded)


def fitted(model, x=X, y=Y, **keywords):
    with nbtfdbg.record() as recording:
        model.fit(x, y, **{"batch_size": 8, "shuffle": False, "verbose": 0, **keywords})
    return recording


def test_a_layer_from_an_earlier_cell_is_not_its_namesake(keras, loaded):
    model = keras.Sequential([keras.Input((4,))])
    model.add(keras.layers.Activation("exponential", name="twin"))
    model.add(keras.layers.Dense(1))
    unrelated = keras.layers.Activation("tanh", name="twin")
    model.compile("sgd", "mae")
    finding = fitted(model, X * 1000).findings[0]
    assert (finding.layer, unrelated.name) == ("twin", "twin")
    assert "exponential" in finding.source.text
    assert "model.fit" in finding.callers[0].text


def test_a_caller_of_both_the_layers_line_and_fit_comes_after_them(keras, loaded):
    def main():
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, "exponential")])
        model.compile("sgd", "mae")
        return fitted(model, X * 1000).findings[0]

    callers = [line.text.strip() for line in main().callers[:3]]
    assert [text.partition("(")[0] for text in callers[:2]] == ["model.fit", "return fitted"]
    assert "main().callers" in callers[2]


def test_an_unknown_line_is_said_to_be_so(keras):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Activation("exponential", name="up")])
    model.compile("sgd", "mae")
    with nbtfdbg.record() as recording:
        model.predict(X * 1000, verbose=0)
    (finding,) = recording.findings
    assert "model.predict" in finding.source.text
    assert "The line that made the layer up is not known" in str(recording)


@pytest.mark.parametrize("is_object", [True, False])
def test_a_stock_loss_is_blamed_where_it_was_chosen(keras, loaded, is_object):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, kernel_initializer="ones")])
    loss = keras.losses.Poisson() if is_object else "poisson"
    model.compile("sgd", loss)
    finding = fitted(model).findings[0]
    assert finding.op_type == "Log"
    assert ("Poisson()" if is_object else "model.compile") in finding.source.text


def test_a_lambda_and_a_custom_layer_have_their_own_lines(keras, tf, loaded):
    class Root(keras.layers.Layer):
        def __init__(self):
            super().__init__(name="root")

        def call(self, x):
            return tf.sqrt(x)

    def logarithm(x):
        return tf.math.log(x)

    for layer, text in (Root(), "tf.sqrt"), (keras.layers.Lambda(logarithm), "tf.math.log"):
        model = keras.Sequential([keras.Input((4,)), layer, keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        finding = fitted(model).findings[0]
        assert (finding.layer, text in finding.source.text) == (layer.name, True)
        assert "Root()" in origins.origin_of(layer).stack[0].text


def test_bad_data_is_blamed_on_the_fit_that_is_running(keras):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(X, Y, verbose=0)
    with nbtfdbg.record() as recording:
        model.fit(X * np.nan, Y, verbose=0)
    assert "np.nan" in recording.findings[0].source.text


def test_divergence_is_the_optimizers_and_says_that_the_rate_was_raised(keras, loaded):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    optimizer = keras.optimizers.SGD(0.01)
    model.compile(optimizer, "mse")
    schedule = keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 if epoch < 3 else 50.0)
    finding = fitted(model, epochs=8, callbacks=[schedule]).findings[0]
    assert "optimizers.SGD" in finding.source.text
    assert "the learning rate went from 0.01 to 50 at step 18 (epoch 3)" in finding.details[0]
    assert "from 50" in finding.fix
    assert "LearningRateScheduler (" in finding.fix


def test_a_callback_that_only_lowers_the_rate_is_not_blamed_for_its_rise(keras):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.01), "mse")
    callbacks = [
        keras.callbacks.ReduceLROnPlateau("loss"),
        keras.callbacks.LambdaCallback(
            on_epoch_end=lambda epoch, logs: model.optimizer.learning_rate.assign(50.0)
        ),
    ]
    finding = fitted(model, epochs=8, callbacks=callbacks).findings[0]
    assert "went from 0.01 to 50" in finding.details[0]
    assert "ReduceLROnPlateau" not in finding.fix


def test_weights_that_diverged_are_not_blamed_again_in_validation(keras):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(50.0), "mse")
    stop = keras.callbacks.TerminateOnNaN()
    recording = fitted(model, epochs=8, callbacks=[stop], validation_data=(X, Y))
    assert np.isfinite(model.get_weights()[0]).all()
    assert [each.phase for each in recording.findings if each.kind == "nonfinite"] == ["training"]


def test_a_schedule_that_rises_is_named(keras):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    rates = keras.optimizers.schedules.PiecewiseConstantDecay([9], [0.01, 50.0])
    model.compile(keras.optimizers.SGD(rates), "mse")
    finding = fitted(model, epochs=8).findings[0]
    assert "the learning rate went from 0.01 to 50 at step 1" in finding.details[0]
    assert "PiecewiseConstantDecay" in finding.fix


def test_one_odd_batch_is_a_jump_and_no_steady_growth(keras):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.01), "mse")
    x = np.tile(X, (3, 1)) + np.arange(132, dtype="f")[:, None] / 1000
    y = np.tile(Y, (3, 1))
    y[50], y[100] = 1e9, 1e30
    told = str(fitted(model, x, y))
    assert "step 6 (epoch 0) was unusual: training targets had 1e+09 in row 50," in told
    assert "This batch is unusual: training targets had 1e+30 in row 100," in told
    assert "jumped from" in told and "times per step" not in told


def test_an_unfrozen_layer_is_named(keras, loaded):
    base = keras.layers.Dense(8, name="base", trainable=False)
    model = keras.Sequential([keras.Input((4,)), base, keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.01), "mse")
    base.trainable = True
    model.compile(keras.optimizers.SGD(2.0), "mse")
    assert "base went from frozen to trainable" in str(fitted(model, epochs=5))


def test_a_layer_stands_for_its_output(keras, tmp_path):
    shared, inputs = keras.layers.Dense(4, "relu", name="shared"), keras.Input((4,))
    inner = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4, name="head")], name="inner")
    squeezed = keras.layers.Dense(4, activity_regularizer="l2", name="dense")(
        shared(shared(inputs))
    )
    squashed = keras.layers.Activation("tanh", name="dense_1")(inner(squeezed))
    model = keras.Model(inputs, keras.layers.Dense(3, "softmax", name="head")(squashed), name="net")
    model.compile("sgd", "sparse_categorical_crossentropy")
    first, x = model.get_weights(), X[:8]
    expected = {"shared": shared(x), "net/head": model(x), "net": model(x)}
    expected["dense"] = model.get_layer("dense")(shared(shared(x)))
    expected["inner"] = expected["net/inner/head"] = inner(expected["dense"])
    expected["dense_1"] = np.tanh(expected["inner"])
    recording = fitted(model, y=np.arange(44) % 3)
    recording.save(tmp_path / "saved")
    for run in recording.runs[0], nbtfdbg.open(tmp_path / "saved").runs[0]:
        for name, value in expected.items():
            np.testing.assert_allclose(run.tensor(name), value, atol=1e-5, err_msg=name)
        assert run.stats(shared).max == pytest.approx(np.max(expected["shared"]))
    np.testing.assert_array_equal(recording.runs[0].tensor(shared.kernel), first[0])
    with pytest.raises(KeyError, match="The layer shared is not in run 0"):
        recording.runs[0].tensor(keras.layers.Dense(4, name="shared"))


def test_a_custom_loop_finds_its_layers_and_optimizers(keras, tf, loaded):
    parts = [keras.Sequential([keras.Input((4,)), keras.layers.Dense(n)]) for n in (4, 1)]
    gentle = keras.optimizers.SGD(1e-9)
    wild = keras.optimizers.SGD(1e-12)

    @tf.function
    def step(x):
        with tf.GradientTape(persistent=True) as tape:
            loss = tf.reduce_mean(tf.square(parts[1](parts[0](x)) - 1))
        for part, optimizer in zip(parts, (gentle, wild)):
            optimizer.apply_gradients(zip(tape.gradient(loss, part.weights), part.weights))
        return loss

    with nbtfdbg.record() as recording:
        for _ in range(12):
            step(X)
    run = recording.runs[0]
    assert run.tensor(parts[1].layers[0]).shape == (44, 1)
    assert run.phase is None
    weights = {op for layer in run.graph.model.layers for op in layer.weights}
    updates = [
        op
        for op in run.graph.get_operations()
        if op.type.startswith(("Assign", "ResourceApply")) and op.inputs[0].op in weights
    ]
    assert [op.source.text.split()[0] for op in updates] == ["gentle"] * 2 + ["wild"] * 2


def test_a_short_last_batch_is_part_of_one_loop(keras):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(1e-9), "mse")
    recording = fitted(model, epochs=12)
    assert [each.kind for each in recording.findings] == ["learning_rate_too_low"]
    assert "Over 72 steps" in str(recording)


def test_unloading_leaves_keras_as_it_was(keras):
    owners = [*keras.Model.__mro__, *keras.optimizers.Optimizer.__mro__, keras.losses.Loss]

    def members():
        return [[*map(id, vars(owner).values())] for owner in owners]

    before = members()
    origins.noting.hold(owners)
    assert members() != before
    origins.noting.release(owners)
    assert members() == before


def test_the_gradient_of_a_mean_of_known_shape_is_tied_to_it(keras, tf):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", lambda truth, guess: tf.reduce_mean(tf.square(guess[:, 0] - truth)))
    recording = fitted(model, X[:40], Y[:40], epochs=2)
    assert [each.kind for each in recording.findings] == ["unintended_broadcast"]
    tiles = [op for op in recording.runs[0].graph.get_operations() if op.type == "Tile"]
    assert tiles and all(op.forward.type in ("Mean", "Sum") for op in tiles)
