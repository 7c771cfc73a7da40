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


def accept(shared, script, *arguments):
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, shared / "accept" / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("mode", ["script", "graph"])
def test_verdicts(shared, mode):
    accept(shared, "faults.py", mode, shared / "faults")


def test_models(shared):
    accept(shared, "models.py", shared / "models")
