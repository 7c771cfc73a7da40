"""Runs code where TensorFlow has `tf.layers` and RNN cells, which only Keras 2 provides.

It needs a process of its own, since the choice is made at import and other tests need Keras 3.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest


def run_with_legacy_keras(module, *arguments):
    """Runs a module of `support` as a program."""
    for package in "tensorflow", "tf_keras":
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"{package} is not installed (tf-keras needs `pip install --no-deps`)")
    finished = subprocess.run(
        [sys.executable, "-m", f"support.{module}", *map(str, arguments)],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"TF_USE_LEGACY_KERAS": "1"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr[-4000:]
