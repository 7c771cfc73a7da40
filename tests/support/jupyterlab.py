"""A real JupyterLab on the loopback interface, and a headless browser that drives it."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat

PATIENCE = 180  # seconds; a busy machine with an empty kernel cache needs many
THEMES = {"light": "JupyterLab Light", "dark": "JupyterLab Dark"}
_BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
]
_SERVER_FLAGS = [
    "--no-browser",
    "--allow-root",
    "--expose-app-in-browser",
    "--JupyterNotebookApp.expose_app_in_browser=True",
    "--ServerApp.ip=127.0.0.1",
    "--ServerApp.port=0",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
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
    command = [sys.executable, "-m", "jupyterlab", *_SERVER_FLAGS]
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
        for path in runtime.glob("jpserver-*.json"):
            with contextlib.suppress(json.JSONDecodeError):
                return json.loads(path.read_text())["url"]
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")


class Lab:
    def __init__(self, browser, url, token, folder):
        self._browser, self._url, self._token, self._folder = browser, url, token, folder

    def open(self, notebook, width=1100, height=1400, scale=1, in_notebook_7=False):
        """Opens a copy of `notebook` on a new kernel. Outputs that it comes with are untrusted."""
        name = secrets.token_hex(4)
        nbformat.write(notebook, self._folder / f"{name}.ipynb")
        viewport = {"width": width, "height": height}
        tab = Tab(self._browser.new_page(viewport=viewport, device_scale_factor=scale))
        route = "notebooks" if in_notebook_7 else f"lab/workspaces/{name}/tree"
        tab.page.goto(f"{self._url}{route}/{name}.ipynb?token={self._token}")
        tab.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'"
        )
        tab.page.wait_for_selector("#jupyterlab-splash", state="detached")
        tab.page.evaluate("jupyterapp.shell.collapseLeft()")
        if in_notebook_7:
            tab.page.evaluate("async () => { await jupyterapp.restored }")
            tab.errors.clear()  # Notebook 7 logs errors of its own as it starts, on any notebook.
        return tab

    def close_tabs(self):
        """Also ends their kernels."""
        for context in self._browser.contexts:
            for page in context.pages:
                page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
            context.close()


class Tab:
    """One open notebook. `errors` gathers what the page throws or logs as an error."""

    def __init__(self, page):
        self.page = page
        self.errors = []
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda entry: entry.type == "error" and self.errors.append(entry.text))

    def command(self, name, **arguments):
        """Runs one of JupyterLab's commands, and waits for it to end."""
        script = "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(script, [name, arguments])

    def run_all(self):
        self.command("notebook:run-all-cells")

    def settle(self):
        """Waits until every panel has its answers, and has painted them."""
        frames = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
        while True:
            self.page.wait_for_selector(".nb-panel[aria-busy=true]", state="detached", strict=False)
            self.page.evaluate(frames)
            if not self.page.locator(".nb-panel[aria-busy=true]").count():
                return

    def python(self, code):
        """Runs code in the notebook's kernel, and gives what it printed."""
        script = """async code => {
            const {kernel} = jupyterapp.shell.currentWidget.sessionContext.session
            const request = kernel.requestExecute({code, store_history: false})
            let text = ""
            request.onIOPub = ({content}) => { text += content.text ?? content.evalue ?? "" }
            await request.done
            return text
        }"""
        return self.page.evaluate(script, code).strip()

    def set_theme(self, theme):
        self.command("apputils:change-theme", theme=THEMES[theme])
        self.page.wait_for_selector(f"body[data-jp-theme-name='{THEMES[theme]}']", state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def contents(self):
        """The notebook as it would be saved."""
        script = "JSON.stringify(jupyterapp.shell.currentWidget.model.toJSON())"
        return nbformat.reads(self.page.evaluate(script), as_version=4)
