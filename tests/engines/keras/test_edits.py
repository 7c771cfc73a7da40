"""Edits from the stacks that Keras's objects have, run on the Keras that is installed."""

import runpy

import pytest

import nbtfdbg
from nbtfdbg.advice.edits import intents
from nbtfdbg.advice.edits.editing import edit_for
from nbtfdbg.engines.keras.origins import origin_of

PROGRAM = """\
import numpy as np
from tensorflow.keras import Input, Sequential, regularizers
from tensorflow.keras.layers import BatchNormalization, Dense, Dropout, Rescaling, Softmax
from tensorflow.keras.metrics import Accuracy

def block(units, penalty=regularizers.L2(0.3)):
    return Dense(units, "tanh", kernel_regularizer=penalty, kernel_initializer="zeros")

model = Sequential([
    Input((2,)), Rescaling(1 / 255), block(4), BatchNormalization(),
    Dropout(.9), Dropout(.9), block(3), Softmax(),
])
metric = Accuracy()
model.compile("adadelta", "categorical_crossentropy", metrics=[metric])
history = model.fit(np.ones((4, 2)), np.eye(3)[[0, 1, 2, 0]], verbose=0)
"""


def test_the_edited_program_has_what_was_asked_for(keras, tmp_path):
    (path := tmp_path / "model.py").write_text(PROGRAM)
    with nbtfdbg.record():
        scope = runpy.run_path(str(path))
    model = scope["model"]
    scale, first, norm, _, dropout, second, softmax = (origin_of(x).stack for x in model.layers)
    compiled_at = origin_of(model).compiled_at
    edit = edit_for(
        [
            intents.NewNumber(scale, "scale", 1 / 255, 1),
            intents.NewNumber(second, "penalty", 0.3, 1e-4),
            intents.NewNumber(norm, "momentum", 0.99, 0.9),
            intents.NewNumber(dropout, "rate", 0.9, 0.2),
            intents.NewNumber(origin_of(model.optimizer).stack, "learning_rate", 0.001, 1),
            *(intents.NewActivation(each, "tanh", "elu") for each in (first, second)),
            *(intents.DefaultInitializers(each) for each in (first, second)),
            intents.NewActivation(softmax, "softmax", None),
            intents.NewLoss(compiled_at, None, True),
            intents.NewMetric(origin_of(scope["metric"]).stack, "Accuracy", "CategoricalAccuracy"),
        ]
    )
    path.write_text(edit.text)
    scope = runpy.run_path(str(path))
    model = scope["model"]
    scale, first, norm, kept, dropout, second, last = model.layers
    assert (scale.scale, norm.momentum, kept.rate, dropout.rate) == (1, 0.9, 0.9, 0.2)
    assert [x.kernel_regularizer.l2 for x in (first, second)] == pytest.approx([0.3, 1e-4])
    assert [x.activation.__name__ for x in (first, second, last)] == ["elu", "elu", "linear"]
    assert type(first.kernel_initializer).__name__ == "GlorotUniform"
    assert type(model.optimizer).__name__ == "Adadelta"
    assert model.optimizer.learning_rate.numpy() == 1 and model.loss.get_config()["from_logits"]
    assert type(scope["metric"]).__name__ == "CategoricalAccuracy"
    assert "accuracy" in scope["history"].history
