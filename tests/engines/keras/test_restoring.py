"""`Recording.restore` into Keras's objects and eager variables, against a callback's snapshots."""

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg.api.restoring import restore_in_place
from nbtfdbg.runs.handles import held

X = np.random.default_rng(0).standard_normal((96, 4), np.float32)
Y = X[:, :1] * 2
BAD = np.where(np.arange(96)[:, None] == 43, np.float32("nan"), X)


def model_for(keras, optimizer="adam", width=8, **compiling):
    layers = keras.layers
    hidden = [layers.Dense(width), layers.BatchNormalization(), layers.Dropout(0.1)]
    model = keras.Sequential([keras.Input((4,)), *hidden, layers.Dense(1)])
    if optimizer:
        model.compile(optimizer, "mse", **compiling)
    return model


def bits(variables):
    variables = variables if isinstance(variables, list) else variables()
    return [np.asarray(each.numpy()).tobytes() for each in variables]


def state(model):
    rate = model.optimizer.learning_rate
    return bits(model.variables) + bits(model.optimizer.variables) + bits([rate])


def fit(keras, model, x=X, callbacks=(), **keywords):
    """Gives the state before each step."""
    states = []
    note = keras.callbacks.LambdaCallback()
    note.on_train_batch_begin = lambda *_, **__: states.append(state(model))
    options = {"batch_size": 8, "shuffle": False, "verbose": 0, **keywords}
    model.fit(x, Y, callbacks=[*callbacks, note], **options)
    return states


def test_the_model_a_new_one_and_one_from_a_file_get_every_bit(keras, tmp_path):
    model = model_for(keras)
    with nbtfdbg.record() as recording:
        states = fit(keras, model, BAD)
    assert recording.restore(model) is recording.runs[5] and state(model) == states[5]
    assert np.isfinite(model.train_on_batch(X, Y))
    assert recording.restore(model, recording.runs[2]).step == 2 and state(model) == states[2]
    recording.restore(model.weights, 3)
    assert bits(model.weights[:2]) == states[3][:2] and state(model)[-3:] == states[2][-3:]
    recording.save(tmp_path / "saved")
    opened = nbtfdbg.open(tmp_path / "saved")
    for source in recording, opened:
        fresh, bare = model_for(keras), model_for(keras, None)
        assert source.restore(fresh).step == source.restore(bare).step == 5
        assert state(fresh) == states[5] and bits(bare.variables) == bits(fresh.variables)
        for other, reason in (
            (model_for(keras, width=9), r"differs from the recorded .* shape \(4, 9\)"),
            (model_for(keras, "sgd"), "the recorded optimizer is Adam, and this one is SGD"),
            (model_for(keras, keras.optimizers.Adam(amsgrad=True)), "variables, and not"),
        ):
            before = bits(other.variables)
            with pytest.raises(ValueError, match=reason):
                source.restore(other)
            assert bits(other.variables) == before
    with pytest.raises(LookupError, match="The file lacks the values of run 3"):
        opened.restore(fresh, 3)
    with pytest.raises(ValueError, match="Build it first"):
        recording.restore(keras.Sequential([keras.layers.Dense(8)]))


def test_a_fault_in_validation_goes_back_to_the_end_of_its_epoch(keras):
    model = model_for(keras)
    with nbtfdbg.record() as recording:
        states = fit(keras, model, epochs=2, validation_data=(BAD, Y))
    for target in model, model_for(keras):
        assert recording.restore(target).phase == "validation" and state(target) == states[12]


@pytest.mark.parametrize(("rate", "first_bad"), [(3.0, 12), (1e30, 12), (3.0, 0)])
def test_divergence_goes_back_to_where_it_began(keras, tmp_path, rate, first_bad):
    def linear():
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.05, momentum=0.5), "mse")
        return model

    model, fresh = linear(), linear()
    rates = keras.callbacks.LearningRateScheduler(lambda n: rate if 12 * n >= first_bad else 0.05)
    with nbtfdbg.record(stop_on_fault=True) as recording:
        states = fit(keras, model, epochs=20, callbacks=[rates])
    step = recording.restore(model).step
    assert first_bad - 1 <= step <= first_bad < recording.findings[0].step
    assert state(model) == states[step] or step == 0  # before which the optimizer was not built
    assert bits(model.weights) == states[step][:2]
    recording.save(tmp_path / "saved")
    assert nbtfdbg.open(tmp_path / "saved").restore(fresh).step == step
    assert state(fresh) == state(model)


def test_loss_scaling_goes_on_as_it_would_have(keras):
    def scaled():
        optimizer = keras.optimizers.Adam()
        optimizer = keras.mixed_precision.LossScaleOptimizer(optimizer, dynamic_growth_steps=4)
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, dtype="mixed_float16")])
        model.compile(optimizer, "mse")
        return model

    model, fresh = scaled(), scaled()
    with nbtfdbg.record() as recording:
        fit(keras, model, epochs=2)
    recording.restore(fresh, 12)
    fit(keras, fresh)
    assert state(fresh) == state(model)


@pytest.mark.parametrize("is_eager", [False, True])
def test_a_custom_loop_gets_its_optimizers_back_whichever_step_uses_them(keras, tf, is_eager):
    models = [keras.Sequential([keras.Input((n,)), keras.layers.Dense(n - 1)]) for n in (4, 3)]
    optimizers, count = [keras.optimizers.Adam() for _ in models], tf.Variable(0, name="count")

    def step_for(model, optimizer):
        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(models[1](models[0](x)) ** 2)
            weights = model.trainable_weights
            count.assign_add(1)
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
            return loss

        return step if is_eager else tf.function(step)

    def everything():
        return [bits(each.variables) for each in (*models, *optimizers)]

    steps, states = list(map(step_for, models, optimizers)), []
    with nbtfdbg.record() as recording:
        for number, x in enumerate(BAD.reshape(12, 8, 4)):
            states.append(everything())
            steps[number % 2](x)
    recording.restore(models, 0)  # in which the first optimizer made its variables
    assert everything()[:2] == states[0][:2]
    assert not any(np.any(x.numpy()) for each in optimizers for x in each.variables[-2:])
    assert recording.restore(models).index == 5 and everything() == states[5]
    assert count.numpy() == 12
    recording.restore([count], 7)
    assert count.numpy() == 7
    with pytest.raises(ValueError, match="no value for stranger"):
        recording.restore([count, tf.Variable(0, name="stranger")], 2)
    assert count.numpy() == 7
    steps[0](BAD)
    restore_in_place(held(recording))  # as the card's button does
    assert everything() == states[5] and count.numpy() == 5


def test_a_new_model_is_warned_of_weights_that_no_step_read(keras):
    def scaled():
        layers = keras.layers
        model = keras.Sequential([keras.Input((4,)), layers.Normalization(), layers.Dense(1)])
        model.compile("sgd", "mse")
        return model

    model, fresh = scaled(), scaled()
    with nbtfdbg.record() as recording:
        states = fit(keras, model)
    with pytest.warns(RuntimeWarning, match="No recorded step read .*count"):
        recording.restore(fresh, 4)
    assert state(fresh) == states[4]


def test_an_eager_loop_restores_a_new_model_and_optimizer_from_a_file(keras, tf, tmp_path):
    model, optimizer, states = model_for(keras, None), keras.optimizers.Adam(), []
    with pytest.raises(nbtfdbg.FaultError), nbtfdbg.record(stop_on_fault=True) as recording:
        for x in BAD.reshape(12, 8, 4):
            states.append(bits(model.variables) + bits(optimizer.variables))
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(model(x, training=True) ** 2)
            weights = model.trainable_weights
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
    recording.save(tmp_path / "saved")
    fresh = model_for(keras, None), keras.optimizers.Adam()
    assert nbtfdbg.open(tmp_path / "saved").restore(fresh).step == 5
    assert bits(fresh[0].variables) + bits(fresh[1].variables) == states[5]
