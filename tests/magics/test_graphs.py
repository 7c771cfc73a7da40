import numpy as np
import pytest
from IPython.core.error import UsageError

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.views import model_summary

MARKUP = "<script>\"'</svg>"


@pytest.fixture
def saved(tmp_path):
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, [None, 2], name="x")
        good, bad = tf.Variable([1.0, 3.0], name="good"), tf.Variable([np.nan, 2.0], name="bad")
        y = tf.add(x * good, bad, name="y")
        session.run(tf.global_variables_initializer())
        tf.saved_model.simple_save(session, str(tmp_path / "a model"), {MARKUP: x}, {"out": y})
    return tmp_path / "a model"


def test_tfload_tells_signatures_variables_and_the_graph(shell, saved, capsys):
    shell.run_line_magic("tfload", f'"{saved}" -o model --tags serve')
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert isinstance(shell.user_ns["model"], nbtfdbg.Model)
    assert "serving_default output out y:0 float32[?,2]" in lines
    at = lines.index("2 variables of 4 elements: 1 with NaN or Inf")
    assert lines[at + 2 : at + 4] == [
        "bad ✕ 1 NaN float32[2] 2 2 2 0",
        "good ok float32[2] 1 3 2 1",
    ]
    assert "No unsupported ops" in lines and any(line.startswith("y = Add") for line in lines)
    assert not any("Save" in line for line in lines)
    html = model_summary.as_html(model_summary.summary_of(shell.user_ns["model"], MARKUP))
    assert "<script" not in html and html.count("&lt;script&gt;") == 2


def test_tfload_tells_frozen_weights_and_unsupported_ops(shell, tmp_path, capsys):
    weights = tf.constant(np.r_[np.ones(5000, "f"), np.inf].astype("f"), name="weights")
    tf.exp(weights * tf.placeholder(tf.float32, [1], name="x"), name="odd")
    graph_def = tf.get_default_graph().as_graph_def()
    graph_def.node[-1].op = "Homemade"
    (tmp_path / "frozen.pb").write_bytes(graph_def.SerializeToString())
    shell.run_line_magic("tfload", str(tmp_path / "frozen.pb"))
    text = " ".join(capsys.readouterr().out.split())
    assert "No signatures; 1 placeholder" in text and "weights ✕ 1 +Inf float32[5001]" in text
    assert "1 unsupported op type" in text and "Homemade odd" in text


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("-o shown", 7),
        ("-o shown last", 3),
        ("tf.get_default_graph() -o shown", 7),
        ("-o shown [first, last]", 2),
        ("--output=shown Neg_1:0", 5),
        ("'Neg_1:0' -o shown", 5),
    ],
)
def test_tfgraph_takes_python_or_a_name(shell, capsys, line, count):
    shell.run_cell("last = first = tf.placeholder(tf.float32)\nfor _ in range(6): last = -last")
    shell.run_line_magic("tfgraph", line)
    assert len(shell.user_ns["shown"].ops) == count
    assert len(capsys.readouterr().out.splitlines()) == 1 + count


@pytest.mark.parametrize("what", ["a model", '"a model/saved_model.pb"', "$where", "where"])
def test_tfgraph_takes_a_path_and_writes_svg(shell, saved, monkeypatch, what):
    monkeypatch.chdir(saved.parent)
    shell.user_ns["where"] = saved
    shell.run_line_magic("tfgraph", f'--svg "a picture.svg" {what}')
    assert ">good</text>" in (saved.parent / "a picture.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("magic", "line", "reason"),
    [
        ("tfgraph", "absent/model.pb", "absent/model.pb"),
        ("tfgraph", "unheard_of", "'unheard_of' is not defined"),
        ("tfgraph", "absent:0", "no op named 'absent'"),
        ("tfgraph", "1 + 2", "Expected a graph"),
        ("tfgraph", "--svg absent/folder/a.svg", "absent/folder"),
        ("tfgraph", "-o", "expected one argument"),
        ("tfload", "absent", "absent"),
        ("tfload", "", "PATH"),
    ],
)
def test_bad_lines_get_a_short_error(shell, magic, line, reason):
    with pytest.raises(UsageError, match=reason):
        shell.run_line_magic(magic, line)
