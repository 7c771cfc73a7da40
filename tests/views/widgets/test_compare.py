import numpy as np
import pytest
from support.experiments import BAD_X, X, log_steps
from support.jupyterlab import notebook_of

from nbtfdbg import tf, widgets
from nbtfdbg.runs.handles import held
from nbtfdbg.views.widgets.panels import compare

PROGRAM = """
%load_ext nbtfdbg
import numpy as np
import nbtfdbg
from nbtfdbg import tf

rng = np.random.default_rng(0)
x = tf.placeholder(tf.float32, [16, 24], name="x")
w = tf.Variable(rng.normal(size=(24, 12)).astype("f"), name="w")
loss = tf.reduce_mean(tf.square(tf.matmul(x, w, name="score")), name="loss")
train = tf.train.GradientDescentOptimizer(0.1).minimize(loss)
with nbtfdbg.record() as recording, tf.Session() as session:
    session.run(w.initializer)
    batch = rng.normal(size=(16, 24))
    for step in range(4):
        session.run([loss, train], {x: batch})
debugger = nbtfdbg.widgets.Debugger(recording, step=3, tensor="score:0")
debugger
"""


def test_a_step_beside_another():
    view = widgets.CompareView(log_steps(tf, [X, X, BAD_X]), step=2, tensor="x:0")
    asked = held(view).subject, view.selection
    found = compare.overview(*asked)
    assert (found["step"], found["first"]["tensor"]) == (1, "x:0")
    assert compare.overview(*asked, step=2)["first"] is None
    np.testing.assert_array_equal(compare.heatmap(*asked)["cells"], BAD_X - X)
    with pytest.raises(LookupError, match="no step 3"):
        compare.overview(*asked, step=3)


def test_two_recordings_open_where_they_part():
    view = widgets.CompareView(log_steps(tf, [X, X, X]), log_steps(tf, [X, 2 * X, X]))
    assert view.selection[:2] == (1, "x:0")
    assert compare.heatmap(held(view).subject, view.selection)["worst"]["values"] == ["6.0", "12.0"]


def test_in_jupyterlab(lab):
    tab = lab.open(notebook_of(PROGRAM))
    tab.run_all()
    tab.page.get_by_role("tab", name="Compare").click()
    tab.page.get_by_text("Variable w begins differently").wait_for()
    tab.settle()
    tab.page.get_by_role("button", name="First difference").click()
    tab.page.locator(".nb-compare-caption", has_text="w:0").wait_for()
    tab.page.get_by_label("Step to compare with").fill("3")
    tab.page.keyboard.press("Enter")
    tab.page.get_by_text("are equal").wait_for()
    assert tab.python("print(debugger.selection.tensor)") == "w:0"
    assert tab.errors == []
