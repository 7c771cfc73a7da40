"""Runs every Python example of the README and the manual. Those of a page run in order, as cells.

A new example runs without being listed. If it assumes a name, add that to its page's `GIVEN`.
"""

import os
import re
from collections import defaultdict
from pathlib import Path
from unittest import mock

import pytest

from nbtfdbg.diagnosis.training.registry import RULES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

_MODEL = """
import numpy as np
import nbtfdbg

x = tf.placeholder(tf.float32, [None, 2], name="x")
w = tf.Variable([[0.5, -0.5], [0.25, 0.5]], name="w")
with tf.name_scope("dense"):
    hidden = tf.nn.relu(tf.matmul(x, w))
logits = tf.identity(hidden, name="logits")
probs = tf.nn.softmax(logits, name="probs")
with tf.name_scope("model"):
    log_probs = tf.log(probs, name="log")
loss = tf.negative(tf.reduce_mean(log_probs), name="loss")
train = tf.train.GradientDescentOptimizer(0.01).minimize(loss, tf.train.create_global_step())
graph, sess = tf.get_default_graph(), tf.Session()
initialize = tf.global_variables_initializer()
sess.run(initialize)

batch = np.float32([[1, 2], [3, 1]])
bad_batch = np.float32([[1, 2], [1e6, 0]])  # a probability of its second row rounds to 0
batches = [batch] * 40

def recorded(batches):
    sess.run(initialize)
    with nbtfdbg.record() as recording:
        for batch in batches:
            sess.run([loss, train], {x: batch})
    return recording
"""
_FAULT = _MODEL + "rec = recorded([batch] * 141 + [bad_batch])\n"
_KERAS = """
import keras
import numpy as np
import nbtfdbg

x, y = np.ones((4, 2), "float32"), np.ones((4, 1), "float32")
x[2, 0] = np.nan
model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
model.compile("sgd", "mse")
"""

# The names that a page's examples assume, beside `tf`.
GIVEN = {
    "README-keras": _KERAS,
    "autograph": _MODEL,
    "command-line": _MODEL
    + """
update = train
def train(steps):
    for _ in range(steps):
        sess.run([loss, update], {x: batch})
""",
    "data-keras": _KERAS,
    "data-ops": "session, table = tf.Session(), tf.reshape(tf.range(16.0), [8, 2])",
    "dumping": _MODEL
    + """
import glob
batch = bad_batch
nbtfdbg.DumpingDebugWrapperSession(sess, "earlier").run(loss, {x: batch})
(run_folder,) = glob.glob("earlier/run_*")
""",
    "eager": "import nbtfdbg",
    "experiments": _MODEL
    + "earlier_rec, rec = recorded([batch] * 2), recorded([batch, bad_batch])",
    "graph-explorer": _FAULT + "tf.train.write_graph(graph, 'models', 'frozen.pb', as_text=False)",
    "hooks": _MODEL + "next_batch = lambda: {x: bad_batch}",
    "keras-keras": _KERAS,
    "layers-keras": _KERAS.replace("Dense(1)", "Dense(1, name='hidden')")
    + "x = np.float32([[1, 2], [3, 1], [0, 1], [2, 2]])",
    "models": _MODEL
    + "tf.saved_model.simple_save(sess, 'models/digits', {'image': x}, {'probs': probs})",
    "recording": _MODEL,
    "risks": _MODEL + "rec = recorded(batches[:20])",
    "saving": _FAULT,
    "silent-faults": _MODEL,
    "stopping-keras": _KERAS,
    "tensorflow-keras": _KERAS
    + """
with nbtfdbg.record() as rec:
    model.fit(x, y, shuffle=False, verbose=0)
""",
    "tracer": _MODEL,
    "widgets": _FAULT + "weights = inputs = batch",
}
# By page and number, from 0: what an example assumes that one before it has used up.
GIVEN_AGAIN = {
    ("hooks", 1): "sess, feeds = tf.Session(), {x: batch}\nsess.run(initialize)",
}

# Calls what a page's examples only define, and checks what their comments say.
THEN = {
    "autograph": "assert sess.run(logits, {x: batch}).max() == 1.75",
    "command-line": "test_training_is_healthy()",
    "control-flow": "assert tf.Session().run([y, slope, curvature]) == [8, 12, 12]",
    "data-keras": "assert _ == ('features/Log', 'return tensorflow.math.log(clip), label', (2,))",
    "data-ops": "assert _.tolist() == [[14, 15], [4, 5]]",
    "dumping": "assert rec.findings[0].op == first.node_name == 'model/log'",
    "experiments": "assert finding.op == 'model/log' and 'import' in open('fault.py').read()",
    "graph-explorer": "assert probs.op in explorer.ops",
    "hooks": "assert 'model/log' in guard.finding.message and 'dense/MatMul' in trace",
    "keras-keras": "assert (finding.phase, finding.examples) == ('training', (2,))",
    "magics": "assert rec.findings[0].op == watched.findings[0].op == 'Log'",
    "models": "assert rec.runs[0].tensor('probs').shape == (2, 2)",
    "op_selector": """
between = op_selector.get_ops_between(x, loss)
assert [op.name for op in between] == ["model/add", "model/Log", "model/loss"]
""",
    "risks": "assert (rec.status, risk.op) == ('HEALTHY', 'model/log') and 'loss:0' in _",
    "recording": "assert _ == recording.runs[37].tensor('logits:0').max()",
    "saving": "assert np.isinf(_)",
    "silent-faults": """
initialize = w.assign([[30.0, 30.0], [30.0, 30.0]])
assert "huge_logits" in [finding.kind for finding in recorded(batches).findings]
""",
    "layers-keras": "assert step == 4 and update.size == 3",
    "stopping-keras": "assert recording.runs == [run] and np.isfinite(model.weights[0]).all()",
    "tensorflow-keras": "assert np.isnan(_).tolist() == [[True, False]]",
    "tracer": "assert len(_) == len(batches)",
    "widgets": "assert debugger.selection.step == 140 and tensors.selection.tensor == 'probs:0'",
}


def examples_by_page():
    """Those that need Keras go apart, so that the rest of their page runs without it."""
    examples = defaultdict(list)
    for page in PAGES:
        for code in re.findall(r"(?ms)^```python\n(.*?)^```$", page.read_text("utf-8")):
            needs_keras = page.stem in ("keras", "tensorflow") or "model.fit(" in code
            examples[f"{page.stem}-keras" if needs_keras else page.stem].append(code)
    return examples


EXAMPLES = examples_by_page()


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty working folder, which is also `~`. The caches stay where they were."""
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME", f"{Path.home()}/.cache"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page, shell, home, request):
    if page.endswith("-keras"):
        real_tf = request.getfixturevalue("real_tf")
        real_tf.enable_control_flow_v2()  # which the oracle's fixture turns off
        request.addfinalizer(real_tf.disable_control_flow_v2)
    cells = [GIVEN.get(page, "")]
    for number, example in enumerate(EXAMPLES[page]):
        cells += GIVEN_AGAIN.get((page, number), ""), example
    with mock.patch.dict(RULES):  # an example adds one
        for cell in *cells, THEN.get(page, ""):
            shell.run_cell(cell, store_history=True).raise_error()


def test_no_example_is_passed_over():
    """One that is indented, or marked `py` or `ipython`, would not be run."""
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    assert len(re.findall(r"(?i)(?:```|~~~) *i?py", text)) == sum(map(len, EXAMPLES.values()))
    assert GIVEN.keys() | THEN.keys() <= EXAMPLES.keys()
