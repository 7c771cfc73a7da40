"""The top of the package, whose names are imported on first use."""

import re
import subprocess
import sys

import pytest

import nbtfdbg


def test_loading_the_extension_imports_no_numpy():
    code = """
import sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_line_magic("load_ext", "nbtfdbg")
print(shell.find_cell_magic("tfrun") is not None, "numpy" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.split() == ["True", "False"], done.stderr


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="recrod"):
        _ = nbtfdbg.recrod


def test_the_version_is_a_release_number():
    assert re.fullmatch(r"\d+\.\d+\.\d+", nbtfdbg.__version__)


WSL = r"nbtfdbg does not run on Windows itself, [^\n]* WSL \S+\.\n"


def on_windows(code, before=""):
    """What comes `before` is imported as it is here, since it would look for Windows' own parts."""
    imitation = "import os, sys; sys.platform = 'win32'; del os.register_at_fork, os.fork"
    program = f"import lazy_loader\n{before}\n{imitation}\n{code}"
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


@pytest.mark.parametrize(
    "code",
    ["import nbtfdbg; nbtfdbg.record", "from nbtfdbg import record", "import nbtfdbg.tf"],
)
def test_on_windows_an_import_points_to_wsl(code):
    done = on_windows(code, before="import numpy, ml_dtypes, tensorboard.compat.proto.event_pb2")
    assert re.search(f"Error: {WSL}$", done.stderr) and done.stderr.count("Traceback") == 1


def test_on_windows_loading_the_extension_gives_one_sentence():
    shell = "from IPython import InteractiveShell; shell = InteractiveShell.instance()"
    done = on_windows("sys.exit(shell.run_cell('%load_ext nbtfdbg').success)", before=shell)
    assert re.fullmatch(WSL, done.stdout + done.stderr) and done.returncode == 0


@pytest.mark.parametrize("command", ["run", "report", "notebook"])
def test_on_windows_a_command_gives_one_sentence(command):
    code = f"from nbtfdbg.__main__ import main; sys.exit(main(['{command}', 'file']))"
    done = on_windows(code, before="import shutil")
    assert re.fullmatch(WSL, done.stderr) and (done.returncode, done.stdout) == (1, "")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("import os, numpy; del os.register_at_fork", "has no attribute 'register_at_fork'"),
        ("import sys; sys.modules['numpy'] = None", "import of numpy halted"),
    ],
)
def test_a_failure_inside_an_import_is_shown(damage, cause):
    command = [sys.executable, "-c", f"{damage}\nfrom nbtfdbg import record"]
    error = subprocess.run(command, capture_output=True, text=True).stderr
    assert cause in error.splitlines()[-1] and "WSL" not in error
