"""The example notebooks, and the command that runs them."""

import functools
import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from support.jupyterlab import notebook_of

from nbtfdbg.__main__ import main

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))


@functools.cache
def execute(path, **environment):
    if "keras" in path.stem and importlib.util.find_spec("tensorflow") is None:
        pytest.skip("TensorFlow is not installed")
    command = [sys.executable, "-m", "nbtfdbg", "notebook", str(path)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def case_of(path):
    """The first has a test of its own below, and the last two train for long."""
    is_slow = path.stem.startswith(("00", "05", "06"))
    return pytest.param(path, id=path.stem, marks=pytest.mark.sweep if is_slow else ())


@pytest.mark.parametrize("path", list(map(case_of, NOTEBOOKS)))
def test_each_notebook_runs_and_is_stored_without_outputs(path):
    result = execute(path)
    assert result.returncode == 0, result.stderr
    assert not any(cell.get("outputs") for cell in nbformat.read(path, as_version=4).cells)


def test_the_first_notebook_draws_the_model_names_the_bad_cell_and_compares_two_fits():
    faulty, _, fixed = execute(NOTEBOOKS[0]).stdout.partition("validation loss")
    assert re.search(r"dense: Dense +float32\[\?,32\] +kernel\[10,32\] bias\[32\]", faulty)
    assert "NaN in the training inputs, row 217, column `bmi`" in faulty
    assert re.search(r"(?m)^217 .* NaN ", faulty) and "HEALTHY" in fixed and "nan" not in fixed
    assert "The learning rate is 0.001 in the first and 0.003 in the second" in fixed


def test_the_readme_s_notebook_finds_its_nan_and_the_suggested_fix_cures_it():
    faulty, _, fixed = execute(FOLDER / "01_find_a_nan.ipynb").stdout.partition("probability of")
    assert int(re.search(r"FAILED at step (\d+) of 600: Log ", faulty)[1]) > 10
    assert "In[3]:4" in faulty and "softmax_cross_entropy_with_logits_v2" in faulty
    assert "HEALTHY" in fixed and float(re.search(r"accuracy ([\d.]+)%", fixed)[1]) > 90


def test_the_keras_notebook_names_the_layer_and_rows_and_its_fix_cures_it():
    output = execute(FOLDER / "05_keras.ipynb").stdout
    faulty, _, fixed = output.partition("layer log_score\nRow ")
    assert re.search(r"FAILED at step \d+ of 280, epoch \d+, batch \d+, in layer log_score", faulty)
    assert re.match(r"\d+ is patient \d+: score [\d.]+, predicted -", fixed) and "HEALTHY" in fixed


def test_the_risk_of_step_20_comes_true_thousands_of_steps_later_and_its_fix_has_none():
    early, _, fixed = execute(FOLDER / "06_keras_risks.ipynb").stdout.partition("Foreseen after 20")
    assert re.search(r"HEALTHY: .*\n  1 risk .* the logits of layer `digit` are", early)
    line, steps, same = re.search(r"line (\d+).\nIt came (\d+) .* line (\d+)", fixed).groups()
    assert line == same and int(steps) > 2000
    assert "HEALTHY" in fixed and "risk" not in fixed


def test_the_saved_model_s_notebook_finds_the_empty_document():
    text = execute(FOLDER / "04_open_a_saved_model.ipynb").stdout
    assert "frequencies/truediv failed in row 5" in text and "HEALTHY" in text


def test_a_silent_fault_is_printed_once_and_no_verdict_before_it(tmp_path):
    cell = """%%tfrun
from nbtfdbg import tf
used, unused = tf.Variable([1.0, 2.0], name="used"), tf.Variable([1.0, 1.0], name="unused")
loss = tf.reduce_sum(tf.square(used * tf.round(unused) - 3.0), name="loss")
train, sess = tf.train.GradientDescentOptimizer(0.01).minimize(loss), tf.Session()
sess.run(tf.global_variables_initializer())
for _ in range(30):
    sess.run([loss, train])
"""
    nbformat.write(notebook_of("%load_ext nbtfdbg", cell), tmp_path / "silent.ipynb")
    output = execute(tmp_path / "silent.ipynb").stdout
    (verdict,) = re.findall(r"(?m)^[A-Z]{4}.*", output)
    assert "unused" in verdict


def test_a_failed_cell_on_an_empty_cache_with_another_python_registered(tmp_path):
    other = tmp_path / "kernels/python3/kernel.json"
    other.parent.mkdir(parents=True)
    other.write_text(json.dumps({"argv": ["no-such-python"], "display_name": "Other"}))
    cell = """%%tfrun
from nbtfdbg import tf
x = tf.placeholder(tf.int32, [1], name="x")
tf.Session().run(tf.gather([1.0], x + 1), {x: [7]})
"""
    path = tmp_path / "broken.ipynb"
    nbformat.write(notebook_of("%load_ext nbtfdbg", cell, "print('reached')"), path)
    result = execute(path, NUMBA_CACHE_DIR=str(tmp_path), JUPYTER_PATH=str(tmp_path))
    assert result.returncode == 1 and "failed with InvalidArgumentError" in result.stderr
    assert result.stderr.count("Traceback") == 1
    assert "Compiling" in result.stdout and "FAILED at step 0" in result.stdout
    assert "reached" not in result.stdout


@pytest.mark.parametrize("content", [None, b"text", b"[]", b"{}", b"\xff\xfe"])
def test_what_is_no_notebook_gets_a_short_error(tmp_path, capsys, content):
    path = tmp_path / "a.ipynb"
    if content is not None:
        path.write_bytes(content)
    assert main(["notebook", str(path)]) == 1
    assert capsys.readouterr().err.startswith(f"nbtfdbg: cannot read {path}")
