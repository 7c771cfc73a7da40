"""The contract that keeps files from importing each other can fail, and only for that."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CONFIGURATION = """
[tool.importlinter]
root_package = "sample"
exclude_type_checking_imports = true
contract_types = ["file_cycles: support.file_cycles.NoFileCycles"]
contracts = [{name = "No cycle", type = "file_cycles"}]
"""
FILES = {
    "left/a": "import sample.right.b",
    "right/b": "import sample.left.c",
    "left/__init__": "",
    "right/__init__": "",
    "__init__": "",
}


def lint(folder, text_of_c):
    pytest.importorskip("importlinter", reason="import-linter is not installed")
    for name, text in (FILES | {"left/c": text_of_c}).items():
        path = folder / f"sample/{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (folder / "pyproject.toml").write_text(CONFIGURATION)
    command = [sys.executable, "-c", "from importlinter.cli import lint_imports_command as c; c()"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "COLUMNS": "200"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_a_cycle_through_two_folders_and_a_function_is_named(tmp_path):
    done = lint(tmp_path, "def late():\n    import sample.left.a")
    assert done.returncode == 1
    for step in "left.a -> sample.right.b", "right.b -> sample.left.c", "left.c -> sample.left.a":
        assert step in done.stdout


def test_folders_may_use_each_other_and_the_type_checker_may_close_a_cycle(tmp_path):
    done = lint(tmp_path, "import typing\nif typing.TYPE_CHECKING:\n    import sample.left.a")
    assert done.returncode == 0, done.stdout
