"""The edits of domain faults, on each engine. The edited program is run, and must stay finite."""

import runpy

import numpy as np
import pytest
from support.marked import both

import nbtfdbg

# Each step is fed `x`, of which the second has a row of zeros. `w` starts at ones.
DATA = """\
import numpy as np
good = np.float32([[0.5, 1.0], [2.0, 0.25], [1.0, 1.5]])
batches = [good, good * np.float32([[1], [0], [1]]), good]
def loss_of(x, w):
    {}
"""
SESSION = """\
{}
with tf.Graph().as_default(), tf.Session() as session:
    x, w = tf.placeholder(tf.float32, [3, 2]), tf.Variable([1.0, 1.0])
    loss = tf.reduce_mean(loss_of(x, w))
    train = tf.train.GradientDescentOptimizer(0.01).minimize(loss)
    session.run(w.initializer)
    results = [session.run([loss, train], {{x: batch}})[0] for batch in batches]
"""
TAPE = """\
import tensorflow as tf
w, optimizer = tf.Variable([1.0, 1.0]), tf.keras.optimizers.SGD(0.01)
{}
def step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(loss_of(x, w))
    optimizer.apply_gradients([(tape.gradient(loss, w), w)])
    return loss
results = [float(step(tf.constant(batch))) for batch in batches]
"""
ENGINES = {
    "embedded": SESSION.format("from nbtfdbg import tf"),
    "session": SESSION.format("import tensorflow.compat.v1 as tf"),
    "eager": TAPE.format(""),
    "function": TAPE.format("@tf.function"),
}
BODIES = {
    "log": "return tf.math.log(x * w«→ + 0.001»)",
    "log of data": "return w * tf.math.log(x«→ + 0.001») / 2",
    "both logs": "p = tf.sigmoid(w + 200 * (1 - tf.sign(x)))\n"
    "    return x * tf.math.log(p«→ + 1e-7») + x * tf.math.log(«1 - p→tf.maximum(1 - p, 1e-7)»)",
    "second division": "n = tf.reduce_sum(x, 1, keepdims=True)\n"
    "    return x / (n + w) + x * w / «n→(n + 1e-7)»",
    "nothing to divide by": "return «(w + 1) / x→tf.math.divide_no_nan(w + 1, x)»",
    "root": "return tf.sqrt(tf.reduce_sum(tf.square(x * w), 1)«→ + 1e-6»)",
    "power": "return «(x * w)→(x * w + 1e-6)» ** 0.5",
    "negative base": "return tf.pow(«x * w + -0.1→tf.maximum(x * w + -0.1, 1e-6)», 0.7)",
    "spread": "return «tf.math.reduce_std(x * w, 1)→"
    "tf.sqrt(tf.math.reduce_variance(x * w, 1) + 1e-7)»",
    "divided by a norm": "y = x * w + (w - tf.stop_gradient(w))\n"
    "    return y / tf.sqrt(tf.reduce_sum(y * y, 1, keepdims=True)«→ + 1e-6»)",
    "acos": "return tf.acos(\n        «1 - x * w / 4→"
    "tf.clip_by_value(1 - x * w / 4, -0.999999, 0.999999)»\n    )",
    "scale": "scale = «x * w - 0.1→tf.nn.softplus(x * w - 0.1)»\n"
    "    return tf.math.log(scale) + tf.square(x / scale)",
    # No guard would mend these.
    "log of a negative": "return tf.math.log(x * w - 0.2)",
    "far past 1": "return tf.acos((2 - x * w * 0.6) * tf.exp(-x))",
    "learned divisor": "return 1 / (x * w)",
    "integers": "n = tf.cast(x > 0, tf.int32)\n    return w * tf.cast(n / n, tf.float32)",
    "a list": "return tf.math.log([x[0] * w, x[1] * w])",
    "two causes": "a = tf.math.log(x * w)\n    return a + tf.math.log(x)",
}


def results_of(path, text):
    path.write_text(text)
    return runpy.run_path(str(path))["results"]


def edit_and_check(tmp_path, marked):
    old, new = both(marked)
    with nbtfdbg.record() as recording:
        assert not np.isfinite(results_of(tmp_path / "model.py", old)).all()
    finding = recording.findings[0]
    assert (finding.edit.text if finding.edit else old) == new
    if finding.edit:
        assert finding.is_confirmed and finding.confirmation.startswith("Confirmed by a replay")
        assert np.abs(results_of(tmp_path / "edited.py", new)).max() < 100
    return finding


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("case", BODIES)
def test_a_guard_is_offered_if_it_works(request, tmp_path, engine, case):
    if engine != "embedded":
        request.getfixturevalue("tf")
    edit_and_check(tmp_path, DATA.format(BODIES[case]) + ENGINES[engine])


def test_an_epsilon_survives_float16(tmp_path):
    body = "h = tf.cast(x * w, tf.float16)\n    return tf.cast(h / «h→(h + 0.0001)», tf.float32)"
    edit_and_check(tmp_path, DATA.format(body) + ENGINES["embedded"])


def test_a_guard_is_tried_on_every_pass_of_a_loop(tmp_path):
    body = (
        "body = lambda i, total: (i + 1, total + tf.math.log(x[i] * w«→ + 0.001»))\n"
        "    return tf.while_loop(lambda i, _: i < 3, body, [0, tf.zeros(2)])[1]"
    )
    edit_and_check(tmp_path, DATA.format(body) + ENGINES["embedded"])


def test_a_map_function_gets_an_epsilon_that_suits_its_values(tf, tmp_path):
    finding = edit_and_check(
        tmp_path,
        DATA.format("return tf.math.log(x * 1000«→ + 1.0»), w") + "import tensorflow as tf\n"
        "data = tf.data.Dataset.from_tensor_slices((batches, np.ones((3, 3, 1)))).map(loss_of)\n"
        "model = tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(1, 'tanh')])\n"
        "model.compile('sgd', 'mse')\n"
        "results = model.fit(data, verbose=0, shuffle=False).history['loss']\n",
    )
    assert "with 1.0 added to " in finding.confirmation


def test_a_keras_loss_is_guarded_in_the_names_that_it_uses(keras, tmp_path):
    ops = "keras.ops" if hasattr(keras, "ops") else "keras.backend"
    edit_and_check(
        tmp_path,
        DATA.format(f"return -x * {ops}.log(«1 - w→{ops}.maximum(1 - w, 1e-7)»)")
        + "from tensorflow import keras\n"
        "last = keras.layers.Dense(2, 'sigmoid', False, 'ones')\n"
        "model = keras.Sequential([keras.Input((2,)), last])\n"
        "model.compile('sgd', loss_of)\n"
        "results = model.fit(batches[1] * 50, good, verbose=0).history['loss']\n",
    )
