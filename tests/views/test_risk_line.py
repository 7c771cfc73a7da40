"""The card's line for risks, and the witness in the widget's panels."""

from unittest import mock

import numpy as np
from support.jupyterlab import notebook_of
from support.risky_programs import trained
from support.widgets import ask

from nbtfdbg import widgets
from nbtfdbg.diagnosis.risks import proving
from nbtfdbg.views.widgets.subject import selection_from_json

CELL = """\
%%tfrun -o rec
import numpy as np
from nbtfdbg import tf

rng = np.random.default_rng(0)
x, mask = tf.placeholder(tf.float32, [8, 4], "x"), tf.placeholder(tf.float32, [8, 3], "mask")
logits = tf.matmul(x, tf.Variable(rng.normal(size=(4, 3)).astype("f"), name="w"), name="logits")
surprise = -tf.log(tf.nn.softmax(logits))
means = tf.reduce_sum(surprise * mask, 1) / tf.reduce_sum(mask, 1)
loss = tf.reduce_mean(means, name="loss")
train, sess = tf.train.AdamOptimizer(0.05).minimize(loss), tf.Session()
sess.run(tf.global_variables_initializer())
for _ in range(20):
    rows = rng.normal(size=(8, 4))
    sess.run([loss, train], {x: rows, mask: rows[:, :3] >= np.median(rows[:, :3], 1)[:, None]})"""


def test_a_risk_leads_to_its_witness_and_the_other_steps_stay_as_recorded():
    recording = trained("embedded", "masked_mean")
    debugger = widgets.Debugger(recording)
    assert ask(debugger, "card.verdict")["risks"] == []  # the widget itself seeks none
    (risk,) = recording.risks
    debugger.selection = selection_from_json(ask(debugger, "card.verdict")["risks"][0]["place"])
    assert np.isnan(debugger.run.tensor(debugger.selection.tensor)[debugger.selection.index])
    entry = ask(debugger, "steps.course")["series"][-1]
    assert entry["label"] == f"Risk 1, with step {risk.step} changed"
    assert ask(debugger, "steps.entry", series=entry["number"])["series"] == entry["number"]
    debugger.select(step=risk.step - 1)
    assert debugger.run is recording.runs[risk.run.index - 1]


def test_ctrl_c_during_the_search_leaves_the_card(shell, capsys):
    with mock.patch.object(proving, "faults_in", side_effect=KeyboardInterrupt):
        shell.run_cell(CELL)
    printed = capsys.readouterr().out
    assert "HEALTHY" in printed and "risks" not in printed.partition("\n")[0]
    assert len(shell.user_ns["rec"].risks) == 2


def test_the_line_arrives_unfolds_and_opens_the_witness(lab):
    tab = lab.open(notebook_of("%load_ext nbtfdbg", CELL), height=1900)
    tab.run_all()
    widget = tab.page.locator(".nbtfdbg").first
    line = widget.locator(".nb-card-risk-line")
    assert "2 risks, the likeliest (In[2]:9)" in line.inner_text()
    assert "HEALTHY" in widget.inner_text() and "Witness" not in widget.inner_text()
    line.click()
    widget.get_by_role("button", name="Show it").first.click()
    widget.locator(".nb-value-element", has_text="NaN").first.wait_for()
    tab.settle()
    assert "tf.div_no_nan" in widget.inner_text() and tab.errors == []
    assert tab.python("print(np.isnan(rec.widget.run.tensor('loss')))") == "True"
