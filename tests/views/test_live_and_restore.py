"""In a browser: the live display beside Keras's bar, `%tfwatch`, and the card's restore button."""

import importlib.util

import pytest
from support.jupyterlab import notebook_of

MODEL = """\
%load_ext nbtfdbg
%tfwatch on
import os, time, keras, numpy as np

x = np.random.default_rng(0).normal(size=(8000, 4)).astype("float32")
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(0.001), "mse")
model.predict(x[:8], verbose=0)
kernels = []

class Steered(keras.callbacks.Callback):
    def on_train_batch_begin(self, batch, logs=None):
        kernels.append(model.get_weights()[0])
        time.sleep(0.01)
        if os.path.exists(f"{SIGNS}/diverge"):
            model.optimizer.learning_rate = 10.0
        model.stop_training = os.path.exists(f"{SIGNS}/end")"""
FIT = """\
%%tfrun -o rec
history = model.fit(x, x[:, :1] + x[:, 1:2] ** 2 / 9, epochs=1000, callbacks=[Steered()])"""


@pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow"), reason="TensorFlow is not installed"
)
def test_a_long_fit_shows_its_loss_then_its_fault_and_a_button_undoes_it(lab, tmp_path):
    cells = f"SIGNS = {str(tmp_path)!r}", MODEL, FIT, "_ = model.predict(x * np.nan, verbose=0)"
    tab = lab.open(notebook_of(*cells), height=2600)
    tab.page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    live = tab.page.locator(".nbtfdbg-live").first
    live.locator("svg").wait_for()
    assert "steps" in live.inner_text() and "loss is" in live.inner_text()
    (tmp_path / "diverge").touch()
    live.get_by_text("FAILED at step").wait_for()
    (tmp_path / "end").touch()
    tab.page.get_by_text("%tfwatch found this").wait_for()
    tab.page.locator(".nb-card").nth(1).wait_for()
    card = tab.page.locator(".nb-card").first
    card.get_by_role("button", name="Restore weights").click()
    card.get_by_role("button", name="Replace").click()
    said = card.get_by_text("are back as they were before step").inner_text()
    step = int(said.split("step ")[1].split(",")[0])
    check = f"now = model.get_weights()[0]; print((now == kernels[{step}]).all(), now.std() < 2)"
    assert tab.python(check) == "True True" and tab.errors == []
    assert tab.page.get_by_role("button", name="Restore weights").count() == 1  # none to predict
    _, healthy, trained, _ = tab.contents().cells
    assert {each.get("name") for each in healthy.outputs} <= {"stderr"}  # TensorFlow's own logs
    assert [each.get("name") for each in trained.outputs].count("stdout") == 1
