"""The package works where nothing but the user's own folder can be written."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nbtfdbg

LAUNCHER = """
import ctypes, os, runpy, sys
if os.geteuid() == 0:
    # Root writes anywhere. Without its capabilities it obeys the modes, and unlike another user
    # it can still read its own Python.
    NO_NEW_PRIVILEGES, CAPABILITIES_3, libc = 38, 0x20080522, ctypes.CDLL(None)
    assert libc.prctl(NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert libc.capset((ctypes.c_uint32 * 2)(CAPABILITIES_3, 0), (ctypes.c_uint32 * 6)()) == 0
import nbtfdbg
for folder in nbtfdbg.__path__[0], os.environ["HOME"]:
    try:
        os.mkdir(os.path.join(folder, "probe"))
    except PermissionError:
        continue
    sys.exit(f"{folder} can be written")
runpy.run_module("nbtfdbg", run_name="__main__")
"""
SCRIPT = """
from nbtfdbg import tf
x = tf.placeholder(tf.float32, [2])
tf.Session().run(tf.log(x), {x: [1.0, 0.0]})
"""


@pytest.fixture
def locked(tmp_path):
    """A copy of the package with no bytecode, and a home with an empty cache folder."""
    root = tmp_path / "locked"
    without_bytecode = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(nbtfdbg.__file__).parent, root / "nbtfdbg", ignore=without_bytecode)
    (root / "home/.cache").mkdir(parents=True)
    modes = {path: path.stat().st_mode for path in (root, *root.rglob("*"))}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    yield root
    for path, mode in modes.items():
        path.chmod(mode)


def test_a_fault_is_found_saved_and_reported(locked, tmp_path):
    elsewhere = ("NUMBA_CACHE_DIR", "MPLCONFIGDIR", "IPYTHONDIR", "XDG_", "PYTHON")
    environment = {key: text for key, text in os.environ.items() if not key.startswith(elsewhere)}
    environment |= {
        "HOME": str(locked / "home"),
        "PYTHONPATH": os.pathsep.join([str(locked), *sys.path]),
    }

    def command(*words):
        line = [sys.executable, "-c", LAUNCHER, *words]
        return subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)

    (tmp_path / "train.py").write_text(SCRIPT)
    done = command("run", "--save", "run.nbtfdbg", "train.py")
    assert done.returncode == 3 and "FAILED at step 0" in done.stdout, done.stderr
    assert "Warning" not in done.stderr
    done = command("report", "run.nbtfdbg")
    assert done.returncode == 0, done.stderr
    assert "tf.log(x)" in (tmp_path / "run.html").read_text("utf-8")
