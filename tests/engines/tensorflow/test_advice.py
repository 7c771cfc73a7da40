"""A finding's fix is worded for the kind of program that it is about."""

import numpy as np
import pytest

import nbtfdbg

X = np.array([[1, 2], [0, 3]], np.float32)
Y = np.ones((2, 1), np.float32)
FLOOR = "Keep the input above 0: {log}({maximum}(x, 1e-7)). If zeros are valid data, use"


def model_of(keras, *layers, loss="mse", optimizer="sgd"):
    model = keras.Sequential([keras.Input((2,)), *layers])
    model.compile(optimizer, loss)
    return model


def first_fix(program):
    with nbtfdbg.record() as recording:
        program()
    return recording.findings[0].fix


def test_a_session_is_advised_in_tf1(real_tf):
    with real_tf.Graph().as_default(), real_tf.Session() as session:
        x = real_tf.placeholder("float32", [None, 2])
        total = real_tf.reduce_sum(real_tf.log(x))
        fix = first_fix(lambda: session.run(total, {x: X}))
    assert fix.startswith(FLOOR.format(log="tf.log", maximum="tf.maximum"))


def test_a_function_is_advised_in_tf2(tf):
    total = tf.function(lambda x: tf.reduce_sum(tf.math.log(x)))
    fix = first_fix(lambda: total(tf.constant(X)))
    assert fix.startswith(FLOOR.format(log="tf.math.log", maximum="tf.maximum"))


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.fit(X, Y, verbose=0),
        lambda model: model.predict(X, verbose=0),
        lambda model: model.train_on_batch(X, Y),
        lambda model: model.test_on_batch(X, Y),
        lambda model: model.predict_on_batch(X),
    ],
    ids=["fit", "predict", "train_on_batch", "test_on_batch", "predict_on_batch"],
)
def test_a_step_of_keras_is_advised_in_keras(tf, keras, call):
    model = model_of(keras, keras.layers.Lambda(lambda x: tf.math.log(x)), keras.layers.Dense(1))
    fix = first_fix(lambda: call(model))
    if hasattr(keras, "ops"):
        assert fix.startswith(FLOOR.format(log="keras.ops.log", maximum="keras.ops.maximum"))
    else:
        assert fix.startswith(FLOOR.format(log="tf.math.log", maximum="tf.maximum"))


def test_a_saturated_sigmoid_is_cured_by_the_loss_that_is_advised(tf, keras):
    def fit(activation, loss):
        weights = keras.initializers.Constant(-200)
        layer = keras.layers.Dense(1, activation, kernel_initializer=weights)
        with nbtfdbg.record() as recording:
            model_of(keras, layer, loss=loss).fit(X, Y, verbose=0)
        return [finding.fix for finding in recording.findings if finding.kind == "nonfinite"]

    fixes = fit("sigmoid", lambda y, p: -y * tf.math.log(p))
    assert "keras.losses.BinaryCrossentropy(from_logits=True)" in fixes[0]
    assert not fit(None, keras.losses.BinaryCrossentropy(from_logits=True))


def test_a_keras_model_that_diverges_is_told_of_clipnorm(keras):
    model = model_of(keras, keras.layers.Dense(1), optimizer=keras.optimizers.SGD(10.0))
    fix = first_fix(lambda: model.fit(X, Y, epochs=20, verbose=0))
    assert fix.startswith("Training diverges.") and "clipnorm=1.0" in fix


def test_a_spoiled_keras_model_is_to_be_built_again(keras):
    model = model_of(keras, keras.layers.Dense(1))
    model.fit(X * np.nan, Y, verbose=0)
    assert "Build the model again" in first_fix(lambda: model.fit(X, Y, verbose=0))
