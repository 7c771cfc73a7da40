import base64
import dataclasses
import io
import subprocess
import sys
from contextlib import suppress
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from matplotlib.image import imread

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.diagnosis.findings import ElementValue, Growth, Link
from nbtfdbg.diagnosis.report import Status
from nbtfdbg.graph.source import SourceLine
from nbtfdbg.runs.handles import held
from nbtfdbg.views import card_html, card_text, plots
from nbtfdbg.views.card import Plot, card_of

HOSTILE = """<script>alert("x")</script></svg>'&amp; $a$"""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.tags, self.attributes = "", set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def record_logs(values, carriers=0, error=None):
    """One step for each value, whose log is the loss. Then `error` is raised, if there is one."""
    x = tf.placeholder(tf.float32, [2], name="x")
    logs = tf.log(x, name="logs")
    for _ in range(carriers):
        logs = -logs
    loss = tf.reduce_sum(logs, name="loss")
    with suppress(type(error)), nbtfdbg.record() as recording, tf.Session() as session:
        for value in values:
            session.run(loss, {x: [1, value]})
        if error is not None:
            raise error
    return recording


def both_texts(card):
    return card_text.render(card), Page(card_html.render(card)).text


def pretend(monkeypatch, caveats=(), **members):
    def report(recording):
        return dataclasses.replace(real(recording), remarks=caveats, **members)

    real = Analysis.report
    monkeypatch.setattr(Analysis, "report", report)


def test_a_fault_shows_its_step_message_line_fix_and_evidence():
    recording = record_logs([3, 2, 0, 1])
    finding = recording.findings[0]
    for text in both_texts(card_of(held(recording))):
        assert "FAILED at step 2 of 4" in text
        assert finding.message in text and finding.fix in text
        assert f".py:{finding.source.lineno}" in text and 'logs = tf.log(x, name="logs")' in text
        assert "logs:0[1] = -Inf" in text and "x:0[1] = 0" in text
        assert "loss:0 was 1.099 at step 0, 0.6931 at step 1, -Inf at step 2" in text


def test_a_bare_recording_displays_its_card_without_the_extension():
    program = """
import sys, nbtfdbg
with nbtfdbg.record() as recording:
    pass
print(*sorted(recording._repr_mimebundle_()), "matplotlib" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.split() == ["text/html", "text/plain", "False"]


def test_a_healthy_run_is_one_line_on_what_was_and_was_not_checked():
    text = card_text.render(card_of(held(record_logs([3, 2, 1]))))
    assert text.startswith("HEALTHY") and "\n" not in text
    assert "3 runs" in text and "not checked" in text


@pytest.mark.parametrize(
    ("values", "error", "status", "words"),
    [
        ([], None, Status.EMPTY, "Nothing was checked"),
        ([], NameError(), Status.STOPPED, "raised NameError before any run"),
        ([1], NameError(), Status.STOPPED, "raised NameError after 1 run."),
        ([1, 2], KeyboardInterrupt(), Status.INTERRUPTED, "interrupted after 2 runs"),
        ([1, 0], KeyboardInterrupt(), Status.FAILED, "interrupted after 2 runs"),
    ],
)
def test_what_did_not_run_to_its_end_is_not_called_healthy(values, error, status, words):
    card = card_of(held(record_logs(values, error=error)))
    assert card.status is status
    for text in both_texts(card):
        assert words in text and "healthy" not in text.lower()


def test_caveats_are_not_folded_away(monkeypatch):
    pretend(monkeypatch, caveats=["Run 3 could not be examined."])
    card = card_of(held(record_logs([1, 2])))
    assert "Run 3 could not" in card_text.render(card)
    assert "Run 3 could not" in card_html.render(card).rpartition("</details>")[2]


def test_a_long_chain_keeps_its_origin_and_its_end():
    card = card_of(held(record_logs([0], carriers=20)))
    assert "[logs:0 (1 -Inf)] > Neg:0 (1 +Inf) > 19 more > loss:0" in card_text.render(card)
    assert "Neg_11:0" in Page(card_html.render(card)).text


def test_the_step_is_not_marked_on_the_loss_of_other_runs():
    x = tf.placeholder(tf.float32, [2])
    loss, logs = tf.reduce_sum(x, name="loss"), tf.log(x)
    with nbtfdbg.record() as recording, tf.Session() as session:
        for fetch in (loss, loss, logs):
            session.run(fetch, {x: [1, 0]})
    assert card_of(held(recording)).loss.mark is None
    assert card_of(held(record_logs([1, 2, 0]))).loss.mark == 2


def filled_with(text, finding, path, repeats=1):
    """A finding that has `text` wherever a user's string can be."""
    path.write_text(text)
    source = SourceLine(str(path), 1, text)
    elements = (ElementValue(text, (0,), np.nan),) * repeats
    links = [
        Link(text, text[:40], text, role, text[:40]) for role in ("input", "origin", "carrier")
    ]
    return dataclasses.replace(
        finding,
        run=held(finding.run),
        **dict.fromkeys(["op", "op_type", "message", "fix", "forward_op"], text),
        source=source,
        callers=(source,) * repeats,
        elements=elements,
        inputs=elements,
        chain=(*links, *[links[-1]] * 5 * repeats),
        growth=Growth(text, "step", (0, 1), (1.0, 1e30)),
        details=(text,) * repeats,
    )


def test_user_strings_stay_text(monkeypatch, tmp_path):
    recording = record_logs([1, 0])
    finding = filled_with(HOSTILE, recording.findings[0], tmp_path / "model.py")
    pretend(monkeypatch, findings=[finding] * 2, notes=[finding], caveats=[HOSTILE])
    page = Page(card_html.render(card_of(held(recording))))
    assert page.tags == {"div", "span", "b", "img", "details", "summary"}
    assert {name for name, _ in page.attributes} == {"class", "style", "alt", "src", "width"}
    assert ("alt", f"Largest magnitude in {HOSTILE}") in page.attributes
    assert page.text.count(HOSTILE) > 20


def test_control_characters_do_not_reach_the_terminal(monkeypatch):
    pretend(monkeypatch, caveats=["\x1b[2J\r\udc80"])
    assert card_text.render(card_of(held(record_logs([])))).endswith(r"\x1b[2J\r\udc80")


def test_the_card_is_small_after_many_steps_and_many_long_findings(monkeypatch, tmp_path):
    values = np.random.default_rng(0).uniform(-0.01, 1, 10_000)
    recording = record_logs(values)
    finding = filled_with("long words " * 10_000, recording.findings[0], tmp_path / "a.py", 500)
    many = [finding] * 500
    pretend(monkeypatch, findings=many, notes=many, caveats=[finding.message] * 500)
    html = card_html.render(card_of(held(recording)))
    assert len(html.encode()) < 200_000
    assert "of 10000" in html and "495 more findings" in html


def marked_columns(png):
    red, green, _, alpha = np.moveaxis(imread(io.BytesIO(png)), -1, 0)
    is_mark = (red > 0.8) & (green < 0.4) & (alpha > 0.9)
    return np.flatnonzero(is_mark.mean(axis=0) > 0.5) / is_mark.shape[1]


@pytest.mark.parametrize(("values", "place"), [([2, 0, 2, 3, 4], 0.3), ([2, 2, 3, 0, 4], 0.7)])
def test_the_plot_marks_the_step(values, place):
    source = dict(Page(card_html.render(card_of(held(record_logs(values))))).attributes)["src"]
    assert marked_columns(base64.b64decode(source.partition(",")[2])).mean() == pytest.approx(
        place, abs=0.05
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values",
    [
        [0, 0],
        [np.nan, 1],
        [1, np.inf, 1, -np.inf],
        [-1.7e308, 1.7e308],
        [5e-324, 1.7e308],
        [-5, -1e30],
    ],
)
def test_any_values_can_be_plotted(values):
    plot = Plot("", "step", np.arange(len(values)), np.array(values, float), 1)
    assert marked_columns(plots.png_of(plot)).size


def test_plots_neither_follow_nor_change_the_users_settings():
    plot = Plot("", "step", np.arange(3), np.array([1, 2, np.nan]), 2)
    plain = plots.png_of(plot)
    settings = {"text.usetex": True, "savefig.bbox": "tight", "font.size": 40}
    with matplotlib.rc_context(settings):
        assert plots.png_of(plot) == plain
        assert {name: matplotlib.rcParams[name] for name in settings} == settings
