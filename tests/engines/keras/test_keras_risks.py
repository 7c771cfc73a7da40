"""Risks in the user's own layers and losses, and none in Keras's."""

from unittest import mock

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg.diagnosis.risks import search

_RNG = np.random.default_rng(0)
X = _RNG.normal(size=(48, 6)).astype("float32")
CLASSES = np.eye(3, dtype="float32")[X[:, :3].argmax(axis=1)]
TOKENS = _RNG.integers(1, 20, (48, 7)) * (np.arange(7) < _RNG.integers(1, 8, (48, 1)))


def fitted(keras, layers, loss, x, y, optimizer="sgd", **options):
    model = keras.Sequential([keras.Input(x.shape[1:], dtype=x.dtype.name), *layers])
    model.compile(optimizer, loss, **options)
    with nbtfdbg.record() as recording:
        model.fit(x, y, batch_size=4, verbose=0, validation_data=(x[:4], y[:4]))
    return recording


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_a_loss_by_hand_has_one_risk_which_names_the_layer(tf, keras, run_eagerly):
    def loss(labels, probabilities):
        return -tf.reduce_sum(labels * tf.math.log(probabilities), -1)

    last = keras.layers.Dense(3, "softmax", name="kind")
    (risk,) = fitted(keras, [last], loss, X, CLASSES, run_eagerly=run_eagerly).risks
    assert "once the logits of layer `kind` are" in risk.message and "from_logits" in risk.fix
    assert "tf.math.log(" in risk.source.text and risk.phase == "training"
    assert (risk.witness.tensor(last) == 0).any() and (risk.run.tensor(last) > 0).all()


def test_a_layer_by_hand_fails_on_an_empty_sequence(tf, keras):
    class Pool(keras.layers.Layer):
        def call(self, x, mask=None):
            weights = tf.cast(mask, x.dtype)[..., None]
            return tf.reduce_sum(x * weights, 1) / tf.reduce_sum(weights, 1)

        def compute_mask(self, x, mask=None):
            return None

    layers = [keras.layers.Embedding(20, 3, mask_zero=True), Pool(name="pool")]
    (risk,) = fitted(keras, layers, "mse", TOKENS, CLASSES).risks
    assert "if an example in the training inputs is all zeros" in risk.message
    assert risk.layer == "pool"


def test_what_a_lambda_computes_is_the_users_even_if_all_its_inputs_are_negative(tf, keras):
    dense = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(-0.2))
    layers = [dense, keras.layers.Lambda(tf.exp)]
    (risk,) = fitted(keras, layers, "mae", np.abs(X), np.zeros((48, 1), "float32")).risks
    assert risk.op_type == "Exp" and "with the other sign" in risk.message


def test_stock_parts_cost_no_replay(keras):
    layers = [
        keras.layers.Embedding(20, 4, mask_zero=True),
        keras.layers.LayerNormalization(),
        keras.layers.GlobalAveragePooling1D(),
        keras.layers.Dense(3, "exponential", kernel_regularizer="l2"),
    ]
    recording = fitted(keras, layers, "poisson", TOKENS, CLASSES, "adam", metrics=["mape"])
    with mock.patch.object(search, "ReplayedStep", side_effect=AssertionError):
        assert recording.risks == []


def test_a_stock_model_that_diverges_is_told_when_it_overflows(keras):
    optimizer = keras.optimizers.SGD(0.2)
    (risk,) = fitted(keras, [keras.layers.Dense(1)], "mse", 3 * X, X[:, :1], optimizer).risks
    assert "if the weights go on growing" in risk.message and "overflows within" in risk.details[0]
    assert "Lower the learning rate from 0.2" in risk.fix and risk.witness.nonfinite
