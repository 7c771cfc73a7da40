"""The acceptance scripts beside the maintainers' checkouts, with TensorFlow out of reach."""

import subprocess
import sys

import pytest

WITHOUT_TENSORFLOW = """
import runpy, sys
sys.modules["tensorflow"] = sys.modules["keras"] = None
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
RECORDING_MODELS = """
import json, pathlib, runpy, sys
outputs = runpy.run_path(sys.argv[1])["outputs"]
import numpy as np, nbtfdbg

def bits(results):
    arrays = map(np.asarray, results.values())
    return [x.tolist() if x.dtype.hasobject else x.tobytes() for x in arrays]

for path in sorted(pathlib.Path(sys.argv[2]).glob("*/case.json")):
    model = path.parent, json.loads(path.read_text())
    plain = outputs(*model)
    with nbtfdbg.record() as recording:
        recorded = outputs(*model)
    assert bits(recorded) == bits(plain), path
    assert recording.runs and not recording.findings, (path, recording.findings)
    print(path.parent.name)
"""


def accept(shared, script, *arguments):
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, shared / "accept" / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("mode", ["script", "graph"])
def test_verdicts(shared, mode):
    accept(shared, "faults.py", mode, shared / "faults")


def test_models(shared):
    accept(shared, "models.py", shared / "models")


def test_recorded_models_give_the_same_bits_and_no_finding(shared):
    script, models = shared / "accept/models.py", shared / "models"
    command = [sys.executable, "-c", RECORDING_MODELS, script, models]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == len(list(models.glob("*/case.json")))
