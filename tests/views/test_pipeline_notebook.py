"""A finding whose op is a map function's, and so is not in the step's graph, in JupyterLab."""

import importlib.util

import pytest
from support.jupyterlab import notebook_of

DATA = """\
%load_ext nbtfdbg
import keras, numpy as np, tensorflow as tf

counts = np.random.default_rng(0).uniform(1, 9, (200, 4)).astype("float32")
counts[110, 2] = 0

def features(row):
    return tf.math.log(row), tf.reduce_sum(row)

data = tf.data.Dataset.from_tensor_slices(counts).map(features).cache().shuffle(200).batch(16)"""
FIT = """\
%%tfrun
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(data, epochs=2, shuffle=False, verbose=0)"""


@pytest.mark.sweep
@pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow"), reason="TensorFlow is not installed"
)
def test_the_card_has_the_line_of_the_earlier_cell_and_opens_on_the_batch(lab):
    tab = lab.open(notebook_of(DATA, FIT), height=1800)
    tab.run_all()
    tab.page.locator(".nbtfdbg", has_text="features/Log").first.wait_for()
    tab.settle()
    assert tab.errors == []
    text = tab.page.locator(".nbtfdbg").first.inner_text()
    assert "In[1]:8" in text and "features/Log" in text and "row 110" in text
    assert "float32[16,4]" in text and "Placeholder" in text
