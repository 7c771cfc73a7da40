"""Fixtures for what a user may lack: TensorFlow, the shared cases and Chromium."""

import gc
import logging
import os
import shutil
import sys
from pathlib import Path

import pytest

# The guard would turn our own failures into caveats, and so hide them from the tests.
os.environ["NBTFDBG_STRICT"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# oneDNN's kernels treat NaN differently from TensorFlow's own, and from one processor to the next.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


def pytest_addoption(parser):
    parser.addoption(
        "--guard-pages",
        choices=("after", "before"),
        help="put an inaccessible page on this side of every array, to catch a kernel's overrun",
    )


def pytest_configure(config):
    if side := config.getoption("--guard-pages"):
        from support import guard_pages

        guard_pages.install(side)


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    for item in items:
        if "keras" in item.fixturenames:
            item.add_marker("keras")


@pytest.fixture(scope="session")
def real_tf():
    """`tensorflow.compat.v1`, the oracle. Outside functions it builds `Switch` and `Merge`."""
    tf = pytest.importorskip("tensorflow.compat.v1", reason="TensorFlow is not installed")
    tf.disable_control_flow_v2()
    return tf


@pytest.fixture(scope="session")
def shared():
    """The folder of fault cases and models that lies beside the maintainers' checkouts."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "faults").is_dir():
        pytest.skip("../shared is not there")
    return folder


@pytest.fixture(scope="session")
def chromium():
    """The path of the browser."""
    pytest.importorskip("playwright", reason="Playwright is not installed")
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("Chromium is not on PATH")
    return path


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """An IPython with the magics loaded, and `tf` imported."""
    from IPython.terminal.interactiveshell import TerminalInteractiveShell
    from traitlets.config import Config

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # The shell replaces it.
    config = Config({"HistoryManager": {"hist_file": ":memory:"}})
    shell = TerminalInteractiveShell.instance(config=config, simple_prompt=True, colors="nocolor")
    shell.run_cell("%load_ext nbtfdbg\nfrom nbtfdbg import tf", store_history=True)
    yield shell
    shell.run_line_magic("unload_ext", "nbtfdbg")
    TerminalInteractiveShell.clear_instance()


@pytest.fixture
def guarded(monkeypatch):
    """The guard as users have it."""
    monkeypatch.delenv("NBTFDBG_STRICT")


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """Walking the libraries' objects in every full collection took a seventh of the time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _fresh_default_graph():
    """Each test starts as a new program does."""
    yield
    logging.getLogger("nbtfdbg").setLevel(logging.NOTSET)  # which a script may have set
    if tf := sys.modules.get("nbtfdbg.tf"):
        tf.reset_default_graph()
        tf.enable_resource_variables()
        tf.enable_v2_tensorshape()


def pytest_sessionfinish(session):
    """Where everything is installed, a skip means that a test has silently stopped running."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("NBTFDBG_FORBID_SKIPS") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nNBTFDBG_FORBID_SKIPS is set, and tests were skipped.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
