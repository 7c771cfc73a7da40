import ast
import dataclasses
import inspect
import runpy
import subprocess
import sys

import numpy as np
import pytest
from support.experiments import BAD_X, log_steps, nonfinite_cases, one_run, shared_case

from nbtfdbg import tf
from nbtfdbg.graph import registry
from nbtfdbg.graph.signature import keyword_of

f32 = np.float32


@pytest.fixture(params=["embedded", "tensorflow"])
def engine(request):
    return tf if request.param == "embedded" else request.getfixturevalue("real_tf")


def values_of(script, engine):
    return runpy.run_path(str(script))["run"](engine)


@pytest.fixture(scope="module")
def exported(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")
    findings = {case.name: shared_case(case).findings[0] for case in nonfinite_cases(shared)}
    return {finding.export(folder / f"{name}.py"): finding for name, finding in findings.items()}


def test_shared_cases(exported, engine):
    assert len(exported) >= 16
    for script, finding in exported.items():
        values = values_of(script, engine)
        assert not np.isfinite(values[finding.elements[0].tensor]).all(), script.name
        assert len(script.read_text().splitlines()) < 160


def test_every_kind_of_run_is_cut_to_one_row(failing, tmp_path):
    finding = failing.findings[0]
    script = finding.export(tmp_path / "fault.py")
    assert values_of(script, tf)[finding.elements[0].tensor].tolist() == [[-np.inf]]
    with np.load(tmp_path / "fault.npz", allow_pickle=False) as data:
        assert data["x"].tolist() == BAD_X[2:].tolist()


def test_the_script_stands_alone_and_can_fail(tmp_path):
    script = log_steps(tf).findings[0].export(tmp_path / "fault.py")
    command = [sys.executable, script, "--nbtfdbg"]
    assert "Reproduced" in subprocess.run(command, capture_output=True, text=True).stdout
    np.savez(tmp_path / "fault.npz", x=np.ones((1, 2)), w=np.ones((2, 1)))
    with pytest.raises(SystemExit, match="did not recur"):
        runpy.run_path(str(script))["main"](tf)


def test_an_update_of_a_resource_variable(engine, tmp_path):
    def build(x):
        return tf.Variable([3e38, 1.0], name="total").assign_add(x)

    script = one_run(build, f32([3e38, 1])).findings[0].export(tmp_path / "fault.py")
    assert values_of(script, engine)["total:0"].tolist() == [np.inf, 2]


def test_an_error(engine, tmp_path):
    finding = one_run(lambda ids: tf.gather([1.0, 2.0], ids), [0, 1, 7, 1]).findings[0]
    with pytest.raises(engine.errors.InvalidArgumentError, match="7"):
        values_of(finding.export(tmp_path / "fault.py"), engine)


def test_strings_bfloat16_and_lists_of_outputs(engine, tmp_path):
    def build(text, number):
        [half] = tf.unstack(tf.cast(number, tf.float32), num=1)
        return tf.log(tf.string_to_number(text) - half, name="lambda")

    recording = one_run(build, [b"2"], np.array([2], tf.bfloat16.as_numpy_dtype))
    script = recording.findings[0].export(tmp_path / "fault.py")
    assert values_of(script, engine)["lambda:0"] == -np.inf


def test_words_stay_text(tmp_path):
    finding = log_steps(tf).findings[0]
    plain = finding.export(tmp_path / "plain.py")
    odd = dataclasses.replace(finding, message='"""\nprint(1)\r{x}\x00\ud800', fix="coding: rot13")
    trees = [ast.parse(path.read_bytes()) for path in (plain, odd.export(tmp_path / "odd.py"))]
    assert ast.dump(trees[0]) == ast.dump(trees[1])


def test_keywords_are_those_of_tensorflow(real_tf):
    for definition in registry.definitions():
        if function := getattr(real_tf.raw_ops, definition.type, None):
            names = [each.name for each in definition.arguments.inputs]
            theirs = list(inspect.signature(function).parameters)
            assert [keyword_of(definition.type, name) for name in names] == theirs[: len(names)]


def test_what_cannot_be_exported(tmp_path):
    finding = log_steps(tf).findings[0]
    with pytest.raises(ValueError, match=r"must end in \.py"):
        finding.export(tmp_path / "fault.npz")
    with pytest.raises(ValueError, match="Only a NaN, Inf or error"):
        dataclasses.replace(finding, kind="dead_units").export(tmp_path / "fault.py")
