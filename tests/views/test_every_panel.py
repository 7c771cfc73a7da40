"""Every panel on every kind of recording: no browser error, no warning, and the API's numbers."""

import importlib.util

import pytest
from support.jupyterlab import notebook_of
from support.walking import CHECKS, Walk

pytestmark = [
    pytest.mark.newest,
    pytest.mark.skipif(
        not importlib.util.find_spec("tensorflow"), reason="TensorFlow is not installed"
    ),
]

START = """\
%load_ext nbtfdbg
import keras, nbtfdbg, numpy as np, tensorflow

rng = np.random.default_rng(0)
xs, ys = rng.uniform(1, 9, (96, 4)).astype("f"), rng.normal(size=(96, 1)).astype("f")
xs[70, 2] = 0"""
EMBEDDED = """\
%%tfrun -o embedded --dump dump
from nbtfdbg import tf

x, y = tf.placeholder(tf.float32, [8, 4], name="x"), tf.placeholder(tf.float32, [8, 1], name="y")
hidden = tf.layers.dense(tf.log(x), 6, tf.tanh, name="hidden")
loss = tf.reduce_mean(tf.square(tf.layers.dense(hidden, 1, name="head") - y), name="loss")
train = tf.train.AdamOptimizer(0.01).minimize(loss)
sess = tf.Session()
sess.run(tf.global_variables_initializer())
for at in range(0, 96, 8):
    sess.run([loss, train], {x: xs[at : at + 8], y: ys[at : at + 8]})"""
KERAS = """\
%%tfrun -o fitted
def new_model():
    logs = keras.layers.Lambda(lambda x: tensorflow.math.log(x), name="logs")
    layers = keras.layers.Dense(6, "tanh", name="hidden"), keras.layers.Dense(1, name="head")
    return keras.Sequential([keras.Input((4,)), logs, *layers])

model = new_model()
model.compile("sgd", "mse")
model.fit(xs, ys, 8, shuffle=False, verbose=0)"""
EAGER = """\
%%tfrun -o eager
net, optimizer = new_model(), keras.optimizers.SGD(0.01)
for at in range(0, 96, 8):
    with tensorflow.GradientTape() as tape:
        error = tensorflow.reduce_mean((net(xs[at : at + 8]) - ys[at : at + 8]) ** 2)
    optimizer.apply(tape.gradient(error, net.trainable_weights), net.trainable_weights)"""
REOPENED = 'fitted.save("run.nbtfdbg")\nreopened = nbtfdbg.open("run.nbtfdbg")\nreopened'
PIPELINE = """\
%%tfrun -o piped
def features(row, target):
    return tensorflow.math.log(row), target

plain = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
plain.compile("sgd", "mse")
data = tensorflow.data.Dataset.from_tensor_slices((xs, ys)).map(features).batch(8)
plain.fit(data, shuffle=False, verbose=0)"""
NAMES = "embedded", "dumped", "fitted", "eager", "reopened"


def test_the_walk(lab):
    cells = START, EMBEDDED, "%tfdump dump -o dumped", KERAS, EAGER, REOPENED, PIPELINE
    tab = lab.open(notebook_of(*cells), height=1500)
    tab.run_all()
    widgets = tab.page.locator(".nbtfdbg")
    widgets.nth(len(NAMES)).locator(".nb-card-origin").wait_for()
    strict = "import warnings; warnings.simplefilter('error', RuntimeWarning)"
    assert tab.python(f"{CHECKS}\n{strict}") == ""
    for number, name in enumerate(NAMES):
        Walk(tab, widgets.nth(number), name).everything()

    piped = widgets.nth(len(NAMES))
    piped.locator(".nb-card-origin").click()
    piped.locator(".nb-value-element", has_text="[2] = -Inf").wait_for()
    for title, text in {
        "Graph": "features/Log",
        "Trace": "features/Log",
        "Source": "return tensorflow.math.log(row)",
        "Compare": "ran only once",
        "Layers": "dense",
    }.items():
        piped.get_by_role("tab", name=title).click()
        tab.settle()
        assert text in piped.locator(".nb-pages").text_content(), title
        assert piped.locator(".nb-problem:visible").count() == 0, title

    # The report of a reopened file draws the ops with their values.
    picture = "from nbtfdbg.views.graphs.causal import causal_image as image"
    svg = "image(nbtfdbg.runs.handles.held(reopened).findings[0]).split(',')[-1][:-2]"
    drawn = tab.python(f"import base64\n{picture}\nprint(base64.b64decode({svg}).decode())")
    assert "1 -Inf" in drawn and "no value" not in drawn

    outputs = [output for cell in tab.contents().cells for output in cell.outputs]
    told = [str(each) for each in outputs if each.output_type in ("stream", "error")]
    assert [text for text in told if "Warning" in text or "Error" in text] == []
    assert tab.errors == []
