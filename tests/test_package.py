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
