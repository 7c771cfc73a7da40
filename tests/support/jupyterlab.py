"""A real Jupyter server on the loopback interface, and a headless browser that drives it."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from support.front_ends import PATIENCE, installed

_BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},  # Cells off the screen are drawn too.
}


def notebook_of(*sources):
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    kernel = {"name": "python3", "display_name": "Python 3"}
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})


@contextlib.contextmanager
def jupyterlab(chromium):
    """Gives a `Lab` that neither reads nor changes the user's Jupyter settings."""
    with serving() as server, browsing(chromium, server) as lab:
        yield lab


@contextlib.contextmanager
def serving():
    with tempfile.TemporaryDirectory() as folder, _server(Path(folder)) as (url, token):
        yield url, token, Path(folder, "notebooks")


@contextlib.contextmanager
def browsing(chromium, server):
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=_BROWSER_FLAGS) as browser,
    ):
        yield Lab(browser, *server)


@contextlib.contextmanager
def _server(folder):
    for name, settings in _SETTINGS.items():
        path = folder / f"config/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(settings))
    (folder / "notebooks").mkdir()
    token, log = secrets.token_hex(), folder / "server.log"
    environment = {
        **os.environ,
        "IPYTHONDIR": str(folder / "ipython"),
        "JUPYTER_CONFIG_DIR": str(folder / "config"),
        "JUPYTER_DATA_DIR": str(folder / "data"),
        "JUPYTER_RUNTIME_DIR": str(folder / "runtime"),
        "JUPYTER_TOKEN": token,
    }
    command = [sys.executable, "-m", *installed()[0].server, "--no-browser", "--allow-root"]
    with socket.create_server(("127.0.0.1", 0)) as free:  # Notebook 6 cannot choose a port itself.
        command += ["--ip=127.0.0.1", f"--port={free.getsockname()[1]}"]
    with log.open("w") as output:
        server = subprocess.Popen(
            command, cwd=folder / "notebooks", env=environment, stdout=output, stderr=output
        )
    try:
        yield _url_of(server, folder / "runtime", log), token
    finally:
        server.terminate()
        server.wait(PATIENCE)


def _url_of(server, runtime, log):
    """The server writes its address to a file once it listens."""
    deadline = time.monotonic() + PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        for path in runtime.glob("*server-*.json"):
            with contextlib.suppress(json.JSONDecodeError):
                return json.loads(path.read_text())["url"]
        time.sleep(0.1)
    raise RuntimeError(f"Jupyter did not start:\n{log.read_text()}")


class Lab:
    def __init__(self, browser, url, token, folder):
        self._browser, self._url, self._token, self._folder = browser, url, token, folder
        self._tabs = []

    def open(self, notebook, width=1100, height=1400, scale=1, front_end=None):
        """Opens a copy of `notebook` on a new kernel. Outputs that it comes with are untrusted."""
        name, front_end = secrets.token_hex(4), front_end or installed()[0]
        nbformat.write(notebook, self._folder / f"{name}.ipynb")
        viewport = {"width": width, "height": height}
        tab = front_end(self._browser.new_page(viewport=viewport, device_scale_factor=scale))
        tab.page.goto(f"{self._url}{front_end.route.format(name=name)}?token={self._token}")
        tab.wait_until_ready()
        self._tabs.append(tab)
        return tab

    def close_tabs(self):
        """Also ends their kernels."""
        while self._tabs:
            tab = self._tabs.pop()
            tab.shut_down()
            tab.page.context.close()
