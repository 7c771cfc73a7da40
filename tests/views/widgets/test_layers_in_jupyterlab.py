"""The Layers panel in a browser."""

import importlib.util

import pytest
from support.jupyterlab import notebook_of

KERAS = """%%tfrun -o rec
import numpy as np
import tensorflow

keras = tensorflow.keras
keras.utils.set_random_seed(0)
dense, small = keras.layers.Dense, keras.initializers.RandomNormal(stddev=0.002)
inner = [keras.Input((8,)), dense(8, name="a"), dense(8, name="b")]
layers = [keras.Sequential(inner, name="body"), dense(8, name="c"), dense(1, name="d")]
faint = dense(8, name="faint", kernel_initializer=small)
x = keras.Input((8,))
model = keras.Model(x, layers[2](layers[1](layers[0](x)) + faint(x)))
model.compile(keras.optimizers.SGD(1e-4), "mse")
x = np.random.default_rng(0).standard_normal((64, 8), np.float32)
_ = model.fit(x, x[:, :1], 8, verbose=0)
"""


@pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow"), reason="TensorFlow is not installed"
)
def test_a_healthy_keras_run_opens_on_its_layers_which_lead_to_their_tensors(lab):
    tab = lab.open(notebook_of("%load_ext nbtfdbg", KERAS), height=1900)
    tab.run_all()
    debugger = tab.page.locator(".nbtfdbg").first
    story, layers = debugger.locator(".nb-layers-story"), debugger.get_by_role("tab", name="Layers")
    story.get_by_text("all 8 steps").wait_for()
    assert layers.get_attribute("aria-selected") == "true"
    assert "faint stands out" in story.inner_text()

    def row(name):
        return debugger.locator(".nb-layers-row").filter(has=tab.page.get_by_text(name, exact=True))

    def press(*keys):
        for key in keys:
            tab.page.keyboard.press(key)
        tab.settle()

    def selected():
        return tab.python("s = rec.widget.selection; print(s.step, s.tensor)").split()

    assert (
        row("faint").locator("[data-mark]").count() > 0 == row("c").locator("[data-mark]").count()
    )
    row("c").locator("svg").first.click(position={"x": 1, "y": 8})
    tab.settle()
    step, tensor = selected()
    assert step == "0" and tensor.endswith("/c/BiasAdd:0") and not story.is_visible()
    assert debugger.locator(".nb-tensors").is_visible()

    layers.click()
    row("body").get_by_role("rowheader").click()
    assert row("a").count() == 0
    press("Enter", "ArrowDown", "ArrowRight", "ArrowRight", "]", "Enter")
    step, tensor = selected()
    assert step == "1" and tensor.startswith("gradient_tape/") and "/a/MatMul" in tensor
    assert tab.errors == []
