"""A Keras model's graph, and two of its fits side by side, in a browser."""

import importlib.util

import pytest
from support.jupyterlab import notebook_of

MODEL = """\
%load_ext nbtfdbg
import keras, nbtfdbg, numpy as np
from nbtfdbg import widgets

x = np.random.default_rng(0).normal(size=(16, 4)).astype("float32")

def fit(rate):
    keras.utils.set_random_seed(0)
    inputs = keras.Input((4,), name="usage")
    hidden = keras.layers.BatchNormalization()(keras.layers.Dense(4, "relu")(inputs))
    model = keras.Model(inputs, keras.layers.Dense(1)(keras.layers.add([inputs, hidden])))
    model.compile(keras.optimizers.Adam(rate), "mse")
    with nbtfdbg.record() as recording:
        model.fit(x, x[:, :1], batch_size=8, verbose=0)
    return model, recording

(model, slow), (_, fast) = fit(0.001), fit(0.01)"""


@pytest.mark.sweep
@pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow"), reason="TensorFlow is not installed"
)
def test_a_layer_opens_onto_its_weights_and_a_figure_draws_its_tensor(lab):
    cells = MODEL, "%tfgraph model", "view = widgets.CompareView(slow, fast)\nview"
    tab = lab.open(notebook_of(*cells), height=2200)
    tab.run_all()
    graph, compare = (tab.page.locator(".nbtfdbg").nth(number) for number in (0, 1))
    compare.locator(".nb-compare-layers").wait_for()
    tab.settle()

    def click(target):
        target.click()
        tab.settle()

    dense = graph.locator("[data-action=toggle][data-target$='/dense/:']")
    assert "kernel[4,4] bias[4]" in dense.text_content()
    click(dense)
    assert graph.locator("[data-action=select][data-target$='dense/kernel:0']").count() == 1

    assert "is 0.001 in the first and 0.01 in the second" in compare.inner_text()
    click(compare.locator(".nb-compare-row", has_text="dense / dense_2").get_by_role("button").last)
    assert tab.python("print(view.selection.tensor)").startswith("dense/")
    assert "(updated)" in compare.locator(".nb-compare-caption").first.inner_text()
    compare.get_by_label("List").select_option("Tensors")
    assert "absolute" in compare.locator(".nb-compare-heads").inner_text()
    compare.get_by_label("List").select_option("Layers")
    assert tab.errors == []
