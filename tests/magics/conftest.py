import sys

import pytest
from IPython.terminal.interactiveshell import TerminalInteractiveShell
from traitlets.config import Config


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # The shell replaces it.
    config = Config({"HistoryManager": {"hist_file": ":memory:"}})
    shell = TerminalInteractiveShell.instance(config=config, simple_prompt=True, colors="nocolor")
    shell.run_cell("%load_ext nbtfdbg\nfrom nbtfdbg import tf", store_history=True)
    yield shell
    shell.run_line_magic("unload_ext", "nbtfdbg")
    TerminalInteractiveShell.clear_instance()
