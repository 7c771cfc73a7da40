"""`record(stop_on_fault=True)` on TensorFlow."""

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg.api import stopping

X = np.random.default_rng(0).standard_normal((64, 4), np.float32)
Y = X[:, :1] * 2
BAD = np.where(np.arange(64)[:, None] == 20, np.float32("nan"), X)
ENDLESS, EPOCHS = 100_000, 2000  # either takes many seconds, unless it is stopped


def model_for(keras, loss="mse", optimizer="sgd", **compiling):
    layers = [keras.Input((4,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile(optimizer, loss, **compiling)
    return model


def fit(model, x=X, y=Y, **keywords):
    options = {"batch_size": 8, "epochs": 5, "shuffle": False, "verbose": 0}
    return model.fit(x, y, **options | keywords)


@pytest.fixture
def always_due(monkeypatch):
    """Variables are checked after each step, so that the machine's speed does not count."""
    monkeypatch.setattr(stopping, "_INTERVAL", 0)
    monkeypatch.setattr(stopping, "_MOST_TIME", np.inf)


@pytest.mark.parametrize(("per_call", "steps"), [(1, 3), (4, 4)])
def test_fit_returns_at_a_nan_loss_and_what_follows_is_left_alone(keras, per_call, steps):
    model, other, ended = model_for(keras, steps_per_execution=per_call), model_for(keras), []
    with nbtfdbg.record(stop_on_fault=True) as recording:
        end = keras.callbacks.LambdaCallback(on_train_end=ended.append)
        assert fit(model, BAD, callbacks=[end]).epoch == [0] and len(ended) == 1
        assert len(recording.runs) == steps
        assert np.isnan(model.evaluate(X, Y, verbose=0))
        assert len(fit(other).epoch) == 5
        assert len(fit(model, epochs=EPOCHS).epoch) < EPOCHS
    assert recording.findings[0].examples == (20,)
    assert "Training was stopped early." in str(recording)


def test_fit_returns_after_a_nan_in_validation(keras):
    with nbtfdbg.record(stop_on_fault=True) as recording:
        assert fit(model_for(keras), validation_data=(BAD, Y)).epoch == [0]
    assert recording.findings[0].phase == "validation"


def test_fit_returns_when_weights_go_nan_under_a_finite_loss(keras, tf):
    def loss(wanted, given):
        error = (wanted - given) ** 2
        return tf.where(tf.math.is_nan(error), 0.0, error)

    with nbtfdbg.record(stop_on_fault=True) as recording:
        history = fit(model_for(keras, loss), y=BAD[:, :1], epochs=EPOCHS)
    assert len(history.epoch) < EPOCHS and np.isfinite(history.history["loss"]).all()
    assert recording.findings[0].step == 2


def test_skipped_steps_of_loss_scaling_stop_nothing_and_no_bit_changes(keras, always_due):
    def trained():
        keras.utils.set_random_seed(0)
        scaling = keras.mixed_precision.LossScaleOptimizer(keras.optimizers.SGD())
        half = keras.layers.Dense(8, dtype="mixed_float16")
        model = keras.Sequential([keras.Input((4,)), half, keras.layers.Dense(1)])
        model.compile(scaling, "mse")
        before = model.get_weights()[0]
        model.train_on_batch(X, Y * 20)
        assert (model.get_weights()[0] == before).all()  # its gradient overflowed
        assert len(fit(model, y=Y * 20, epochs=2).epoch) == 2
        return [each.tobytes() for each in model.get_weights()]

    with nbtfdbg.record(stop_on_fault=True) as recording:
        recorded = trained()
    assert recorded == trained() and recording.status != "FAILED"


def test_train_on_batch_raises(keras):
    model = model_for(keras)
    with pytest.raises(nbtfdbg.FaultError), nbtfdbg.record(stop_on_fault=True) as recording:
        for x in X, BAD, X:
            model.train_on_batch(x, Y)
    assert len(recording.runs) == 2


def test_a_function_that_returns_only_a_mask_raises_once_its_variable_is_spoiled(tf):
    w = tf.Variable(50.0)

    @tf.function
    def step():
        w.assign_sub(1 + 1e-20 * tf.sqrt(w))
        return tf.constant([0, -np.inf])

    with pytest.raises(nbtfdbg.FaultError) as raised, nbtfdbg.record(stop_on_fault=True):
        for _ in range(ENDLESS):
            step()
    assert (raised.value.finding.op_type, raised.value.finding.step) == ("Sqrt", 51)


def test_a_session_raises(real_tf):
    with real_tf.Graph().as_default(), real_tf.Session() as session:
        w = real_tf.Variable(2.0)
        step = w.assign_sub(1 + 1e-20 * real_tf.sqrt(w)).op
        session.run(w.initializer)
        with pytest.raises(nbtfdbg.FaultError) as raised, nbtfdbg.record(stop_on_fault=True):
            for _ in range(ENDLESS):
                session.run(step)
    assert (raised.value.finding.op_type, raised.value.finding.step) == ("Sqrt", 3)
