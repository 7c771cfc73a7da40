"""A finding's trial and edit: saved, as JSON, on each card, and in a notebook."""

import dataclasses
import json
import math
import runpy

import pytest
from support.jupyterlab import notebook_of
from support.marked import both

import nbtfdbg
from nbtfdbg.advice.edits.editing import edit_for
from nbtfdbg.advice.edits.intents import NewNumber
from nbtfdbg.diagnosis.findings import Trial
from nbtfdbg.diagnosis.nonfinite import faults
from nbtfdbg.runs.handles import held
from nbtfdbg.views import report
from nbtfdbg.views.card import card_of
from nbtfdbg.views.card_html import render
from nbtfdbg.views.tried import changed_lines, curves_of

PROGRAM = """\
from nbtfdbg import tf
password = "hunter2"
x = tf.placeholder(tf.float32, [2])
y = tf.exp(x * 500, name="a" if "/home/ann/<b>" else "")  # ask Ann
tf.Session().run(y, {x: [1, 0]})
"""
CURVES = (0, 50, 150), (0.5, 0.4, 0.39), (0.5, 0.1, 0.05)
TRIAL = Trial("With <b>$2$</b>", 150, 0.39, 0.05, "error", *CURVES)
SENTENCE = "With <b>$2$</b>, the error fell from 39% to 5% in 150 steps."


def with_trial(finding, _):
    intent = NewNumber(
        (finding.source._replace(lineno=int(finding.source.lineno)),), "penalty", 500, 2
    )
    return dataclasses.replace(finding, trial=TRIAL, edit=edit_for([intent]))


@pytest.fixture
def recording(tmp_path, monkeypatch):
    monkeypatch.setattr(faults, "confirmed", with_trial)
    (tmp_path / "model.py").write_text(PROGRAM)
    with nbtfdbg.record() as recording:
        runpy.run_path(str(tmp_path / "model.py"))
    assert recording.findings
    return recording


def test_each_card_has_the_sentence_and_the_lines_that_change(recording, tmp_path):
    assert f"  Tried     {SENTENCE}\n  Edit      {str(tmp_path)[:10]}" in str(recording)
    assert (
        "model.py\n"
        '            4 - y = tf.exp(x * 500, name="a" if "/home/ann/<b>" else "")  # ask Ann\n'
        '            4 + y = tf.exp(x * 2.0, name="a" if "/home/ann/<b>" else "")  # ask Ann\n'
    ) in str(recording)
    html = render(card_of(held(recording)))
    assert "<b>$" not in html and "/<b>" not in html
    assert ">500</span>" in html and ">2.0</span>" in html and '<img alt="With &lt;b&gt;' in html


def test_what_is_shared_has_only_the_lines_that_change(recording, tmp_path):
    recording.save(tmp_path / "a.nbtfdbg")
    nbtfdbg.open(tmp_path / "a.nbtfdbg").save(tmp_path / "b.nbtfdbg", whole_sources=True)
    diff = (
        "--- model.py\n+++ model.py\n@@ -4 +4 @@\n"
        '-y = tf.exp(x * 500, name="a" if "…/<b>" else "")\n'
        '+y = tf.exp(x * 2.0, name="a" if "…/<b>" else "")\n'
    )
    for name in "ab":
        (finding,) = nbtfdbg.open(tmp_path / f"{name}.nbtfdbg").findings
        assert finding.trial == TRIAL
        assert finding.edit[:4] == ("model.py", diff, None, None)
    text, page = report.as_json(held(recording)), report.page(held(recording), "model")
    (told,) = json.loads(text)["findings"]
    assert (told["edit"]["diff"], told["trial"]["curve_after"]) == (diff, [0.5, 0.1, 0.05])
    assert ">2.0</span>" in page and "fell from 39% to 5%" in page
    for private in "hunter2", "ask Ann", "/home/ann", str(tmp_path):
        assert private not in text + page


def test_whole_sources_keep_the_new_text(recording, tmp_path):
    recording.save(tmp_path / "a.nbtfdbg", whole_sources=True)
    edit = nbtfdbg.open(tmp_path / "a.nbtfdbg").findings[0].edit
    assert edit.text == PROGRAM.replace("500", "2.0") and str(tmp_path) not in edit.diff


def test_a_curve_ends_where_training_diverged():
    trial = Trial("So", 2, math.inf, 1, "loss", (0, 1, 2), (10, 1e4, math.nan), (10, 100, 1))
    _, before, after, levels, _ = curves_of(trial)
    assert (before.label, before.has_diverged) == ("as it is: diverged", True)
    assert before.points == [(0, pytest.approx(0.25)), (0.5, 1)]  # on a logarithmic scale
    assert (after.label, after.points[-1]) == ("with the change: 1", (1, 0))
    assert [height for height, _ in levels] == [0, 1]
    assert curves_of(trial._replace(at_steps=())) is None


def test_the_labels_of_curves_that_end_alike_stay_apart():
    curves = curves_of(TRIAL._replace(curve_before=(0.5, 0, 0), curve_after=(0.5, 0, 0.01)))
    assert (curves.before.label_height, curves.after.label_height) == (0, pytest.approx(0.2))


def test_a_long_line_is_cut_around_what_changes():
    line = "a" * 900 + " %s " + "b" * 900
    lines, _ = changed_lines(f"--- a\n+++ a\n@@ -3 +3 @@\n-{line % 0.15}\n+{line % 0.25}\n")
    assert [(each.sign, each.number, each.pieces[1]) for each in lines] == [
        ("-", 3, "0.15"),
        ("+", 3, "0.25"),
    ]
    assert all(len("".join(each.pieces)) < 240 for each in lines)


MODEL, CORRECTED = both(
    """\
%xmode Plain
x = tf.placeholder(tf.float32, [3])
y = tf.log(x«→ + 0.001»)  # <b>naïve</b>"""
)


def test_the_button_adds_the_corrected_cell_below_the_one_it_corrects(lab, front_end):
    cells = [
        "%load_ext nbtfdbg\nfrom nbtfdbg import tf",
        MODEL,
        "%%tfrun\ntf.Session().run(y, {x: [1, 0, 2]});",
    ]
    tab = lab.open(notebook_of(*cells), front_end=front_end)
    tab.run_all()
    edit = tab.page.locator(".nb-tried-edit")
    assert "y = tf.log(x + 0.001)  # <b>naïve</b>" in edit.inner_text()
    for status in "Added below In[2]", "there already":
        edit.get_by_text("Add the corrected cell").click()
        edit.get_by_text(status).wait_for()
    sources = [cell.source for cell in tab.contents().cells if cell.source]
    assert sources == [*cells[:2], CORRECTED, cells[2]]
    tab.page.context.grant_permissions(["clipboard-read"])
    edit.get_by_text("Copy the corrected cell").click()
    assert tab.page.evaluate("navigator.clipboard.readText()") == CORRECTED
    assert tab.errors == []
