"""`nbtfdbg run` and `nbtfdbg report`."""

import json
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from support.jupyterlab import notebook_of

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.__main__ import main

VERSION_1 = Path(__file__).parent / "storage/version_1.nbtfdbg"
TRAINING = """\
import atexit, os, threading
from nbtfdbg import tf
x = tf.placeholder(tf.float32)
w = tf.Variable(1.0)
loss = tf.log(w * w * x + x * tf.random_uniform([]), name="loss")
step = tf.train.GradientDescentOptimizer(0.1).minimize(loss)
def train():
    with tf.Session() as sess:
        sess.run(w.initializer)
        for value in 3, 2, 1, 0:
            print("loss", sess.run([loss, step], {x: value})[0].tobytes().hex())
threading.Thread(target=train).start()
atexit.register(os.write, 1, b"goodbye")
os.chdir("..")
"""


def python(folder, *words):
    return subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)


def strictly_parsed(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize("ending", ["sys.exit(7)", "{}[1]", "1 +"])
def test_a_script_runs_as_under_python(tmp_path, ending):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/beside.py").touch()
    (tmp_path / "code/show.py").write_text(
        "import sys, beside, __main__\n"
        "print(sys.argv, sys.path, __name__, __file__, __spec__, vars(__main__) is globals())\n"
        f"{ending}\n"
    )
    words = ["code/show.py", "--json", "--", "-h", "two words"]
    plain, ours = python(tmp_path, *words), python(tmp_path, "-m", "nbtfdbg", "run", *words)
    assert (ours.returncode, ours.stderr) == (plain.returncode, plain.stderr)
    assert ours.stdout.startswith(f"{plain.stdout}STOPPED: The script raised")


def test_a_run_that_is_saved_opens_in_a_notebook_with_the_same_losses(tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    result = python(tmp_path, "-m", "nbtfdbg", "run", "--json", "--save", "a.nbtfdbg", "train.py")
    verdict = strictly_parsed(result.stdout)
    assert result.returncode == verdict["exit_status"] == 3 and result.stderr.endswith("goodbye")
    finding = verdict["findings"][0]
    assert (verdict["status"], finding["step"], finding["source"]["line"]) == ("FAILED", 3, 5)
    losses = re.findall(r"loss (\w+)", result.stderr)
    assert [np.float32(x).tobytes().hex() for x in verdict["loss"]["values"]] == losses

    (tmp_path / "train.py").unlink()
    cells = [
        "import nbtfdbg\nrecording = nbtfdbg.open('a.nbtfdbg')\nrecording",
        "for run in recording.runs[1:]: print('bits', run.tensor('loss').tobytes().hex())",
    ]
    nbformat.write(notebook_of(*cells), tmp_path / "a.ipynb")
    shown = python(tmp_path, "-m", "nbtfdbg", "notebook", "a.ipynb").stdout
    assert re.findall(r"bits (\w+)", shown) == losses and len(losses) == 4
    assert "FAILED at step 3 of 4" in shown and "train.py:5  loss = tf.log(" in shown


@pytest.mark.parametrize("ending", ["pass", "raise SystemExit"])
def test_a_script_that_checks_nothing_fails(tmp_path, ending):
    (tmp_path / "train.py").write_text(ending)
    result = python(tmp_path, "-m", "nbtfdbg", "run", "--json", "train.py")
    verdict = strictly_parsed(result.stdout)
    assert (result.returncode, verdict["exit_status"], verdict["status"]) == (4, 4, "NO RUNS")


@pytest.mark.parametrize("options", [[], ["--whole-sources"]])
def test_whole_sources_are_saved_on_request(tmp_path, options):
    (tmp_path / "train.py").write_text(TRAINING)
    python(tmp_path, "-m", "nbtfdbg", "run", *options, "--save", "a.nbtfdbg", "train.py")
    lines = nbtfdbg.open(tmp_path / "a.nbtfdbg").findings[0].source.filename.lines
    assert ("".join(lines) == TRAINING) == ("goodbye" in "".join(lines)) == bool(options)


def test_an_ignored_fault_is_told_but_does_not_fail(tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    result = python(tmp_path, "-m", "nbtfdbg", "run", "--ignore", "loss,dead_units", "train.py")
    assert result.returncode == 0
    assert re.search(r"(?s)loss \w+\nHEALTHY.*ignored: nonfinite at loss", result.stdout)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name the script"),
        (["absent.py"], "cannot read absent.py"),
        (["--save", ".", "a.py"], "it is a folder"),
        (["--save", "a.py", "a.py"], "would replace a.py"),
        (["--save", "a.py/b", "a.py"], "not a folder"),
    ],
)
def test_a_mistake_is_refused_before_the_script_runs(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    Path("a.py").touch()
    with pytest.raises(SystemExit, match="2"):
        main(["run", *words])
    assert message in capsys.readouterr().err


def test_a_report_is_one_page_in_which_source_stays_text(tmp_path, capsys):
    with nbtfdbg.record() as recording:
        tf.Session().run(tf.log(tf.random_uniform([2]) * "<script>alert(1)</script>".count("?")))
    recording.save(tmp_path / "<b>.nbtfdbg")
    assert main(["report", str(tmp_path / "<b>.nbtfdbg")]) == 0
    page = Path(capsys.readouterr().out.strip()).read_text()
    assert "FAILED" in page and "&lt;script&gt;alert" in page and "&lt;b&gt;.nbtfdbg" in page
    assert "<script" not in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:"}


def test_a_report_as_json(capsys):
    assert main(["report", "--json", str(VERSION_1)]) == 0
    verdict = strictly_parsed(capsys.readouterr().out)
    assert verdict["loss"]["values"][-1] == verdict["findings"][0]["elements"][0]["value"]
    assert verdict["loss"]["values"][-1] == "-Infinity"


def test_a_report_replaces_no_recording_and_explains_a_bad_file(tmp_path, capsys):
    path = tmp_path / "a.html"
    for content, message in (VERSION_1.read_bytes(), "would replace"), (b"text", "Cannot open"):
        path.write_bytes(content)
        assert main(["report", str(path)]) == 1
        assert message in capsys.readouterr().err and path.read_bytes() == content


def test_stop_ends_a_script_at_its_fault_with_the_status_of_a_finding(tmp_path):
    script = TRAINING.replace("threading.Thread(target=train).start()", "train()")
    (tmp_path / "train.py").write_text(script.replace("3, 2, 1, 0", "3, 0, 2, 1"))
    done = python(tmp_path, "-m", "nbtfdbg", "run", "--stop", "train.py")
    assert done.returncode == 3 and "FAILED at step 1 of 2" in done.stdout
    assert "FaultError: Step 1" in done.stderr
