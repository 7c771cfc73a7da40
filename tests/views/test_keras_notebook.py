"""A Keras notebook as people write them, in JupyterLab: several cells, callbacks and validation."""

import importlib.util

import pytest
from support.jupyterlab import notebook_of

DATA = """\
%load_ext nbtfdbg
import keras, nbtfdbg, numpy as np, tensorflow as tf

rng = np.random.default_rng(0)
plans = tf.constant(rng.choice(["free", "plus", "team"], (500, 1)))
usage = rng.normal(size=(500, 4)).astype("float32")
churn = (usage[:, :1] > 0).astype("float32")
usage[210, 2] = np.nan"""
MODEL = """\
plan, numbers = keras.Input((1,), dtype="string"), keras.Input((4,))
lookup = keras.layers.StringLookup(vocabulary=["free", "plus", "team"], output_mode="one_hot")
features = keras.layers.concatenate([lookup(plan), numbers])
hidden = keras.layers.Dense(16, "tanh")(features)
model = keras.Model([plan, numbers], keras.layers.Dense(1, "sigmoid")(hidden))
model.compile("adam", "binary_crossentropy", metrics=["accuracy"])"""
FIT = """\
%%tfrun -o rec
callbacks = [
    keras.callbacks.ModelCheckpoint("churn.keras"),
    keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True),
]
history = model.fit(
    [plans, usage], churn, epochs=9, validation_split=0.2, callbacks=callbacks, shuffle=False
)"""


@pytest.mark.sweep
@pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow"), reason="TensorFlow is not installed"
)
def test_it_trains_names_the_bad_cell_saves_and_reopens_after_a_restart(lab):
    def card_of(tab):
        tab.run_all()
        tab.page.locator(".nbtfdbg .nb-value-element").first.wait_for()
        tab.settle()
        assert tab.errors == []
        return tab.page.locator(".nbtfdbg").first.inner_text()

    tab = lab.open(notebook_of(DATA, MODEL, FIT, 'rec.save("churn.nbtfdbg")'), height=2000)
    live = card_of(tab)
    # Keras 3 takes the first epoch for an improvement, even with NaN, and so stops one later.
    epochs = 2 if tab.python("print(hasattr(keras, 'ops'))") == "False" else 3
    assert (
        tab.python("print(len(history.epoch), keras.saving.load_model('churn.keras').built)")
        == f"{epochs} True"
    )
    reopened = card_of(lab.open(notebook_of('import nbtfdbg\nnbtfdbg.open("churn.nbtfdbg")')))
    for text in live, reopened:
        assert "FAILED" in text and "epoch 0, batch 6" in text
        assert "NaN in the training input 1, row 210, column 2" in text
        assert "[18,2] = NaN" in text  # 6 * 32 + 18 is row 210
