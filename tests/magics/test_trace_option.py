import base64
import io
import re

import numpy as np
import pytest
from IPython.core.error import UsageError
from matplotlib.image import imread

from nbtfdbg.runtime.observer import watchers
from nbtfdbg.tensor_tracer import TensorTrace
from nbtfdbg.views.traces import view_of

LOOP = """\
x = tf.placeholder(tf.float32, [None], name="x")
loss = tf.reduce_sum(tf.log(x, name="log"))
sess = tf.Session()
sess.run(-x, {x: [1]})
for value in (4, 2, 0, 0):
    sess.run(loss, {x: [3, value]})
"""


@pytest.mark.parametrize(
    ("mode", "pattern"),
    [
        ("norm", r"x:0 +5 +3\nlog:0 +1.769 +inf +step 2\n"),
        ("'max-abs'", r"x:0 +4 +3\n"),
        ("nan-inf", r"log:0 +0 +1 +step 2\n"),
        ("summary", r"x:0 +4 +3 +5 +3\n"),
        ("full-tensor", r"In the last step:\nx:0 \[2\]\n\[3 0\]"),
        ("trace-back-if-nan", r"first arose:\nlog:0 \[2\]\n\[1.0986\d+ -inf\]\nx:0"),
    ],
)
def test_the_training_loop_is_shown_beside_the_verdict(shell, capsys, mode, pattern):
    assert shell.run_cell(f"%%tfrun --trace {mode}\n{LOOP}").success
    out = capsys.readouterr().out
    assert "2 tensors in 4 steps. Left out: 1 other set" in out and "FAILED at step 2" in out
    assert re.search(pattern, out) and not watchers


def test_a_cell_that_raises_still_shows_its_trace(shell, capsys):
    assert not shell.run_cell(f"%%tfrun --trace norm\n{LOOP}1 / 0").success
    assert "Trace (norm)" in capsys.readouterr().out and not watchers


def test_flags_choose_the_tensors(shell, capsys, monkeypatch):
    cell = "%%tfrun --trace norm\ntf.Session().run(tf.square(3.0, name='s'))"
    shell.run_cell(cell)
    assert "No tensor was traced" in capsys.readouterr().out
    monkeypatch.setenv("TENSOR_TRACER_FLAGS", "--trace_scalar")
    shell.run_cell(cell)
    assert re.search(r"s_1:0 +9\n", capsys.readouterr().out)


def test_a_wrong_mode_is_a_usage_error_and_runs_nothing(shell):
    with pytest.raises(UsageError, match=r"'nrom'.*choose from nan-inf, norm"):
        shell.run_cell_magic("tfrun", "--trace nrom", "ran = True")
    assert "ran" not in shell.user_ns and not watchers


def html_of(names, numbers):
    trace = TensorTrace(names, ("norm",), np.arange(len(numbers)), np.float32(numbers)[..., None])
    html = view_of([trace], "norm").html("mark")
    image = imread(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', html)[1])))
    return html, int((abs(image[..., :3] * 255 - (0xE5, 0x48, 0x4D)).max(2) < 2).sum())


def test_one_bad_step_among_many_shows_and_names_stay_text():
    names = [f"t{index}:0" for index in range(99)] + ["<b>$\\oops$:0"]
    numbers = np.ones((5000, 100))
    numbers[:, 70] = np.geomspace(1, 1e30, 5000)
    numbers[1234, 99] = 2
    _, red_of_legend = html_of(names, numbers)
    numbers[1234, 99] = np.nan
    html, red = html_of(names, numbers)
    assert red > red_of_legend and html.count("<tr>") == 31 and len(html) < 200_000
    assert "&lt;b&gt;$" in html and "t70:0" in html and "step 1234" in html


@pytest.mark.parametrize("value", [0, -1, np.inf, 3e38])
def test_a_single_cell_of_any_kind_can_be_drawn(value):
    html, _ = html_of(["x:0"], [[value]])
    assert (">step 0<" in html) == (value == np.inf)
