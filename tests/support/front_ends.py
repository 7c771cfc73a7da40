"""What differs between JupyterLab, Notebook 7 and Notebook 6, for a browser that drives them."""

import importlib.metadata

import nbformat

PATIENCE = 180  # seconds; a busy machine with an empty kernel cache needs many
THEMES = {"light": "JupyterLab Light", "dark": "JupyterLab Dark"}


class Tab:
    """One open notebook. `errors` gathers what the page throws or logs as an error."""

    def __init__(self, page):
        self.page = page
        self.errors = []
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: self.errors.append(error.stack or str(error)))
        page.on("console", lambda entry: entry.type == "error" and self.errors.append(entry.text))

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
        return self.page.evaluate(self.execute, code).strip()

    def contents(self):
        """The notebook as it would be saved."""
        return nbformat.reads(self.page.evaluate(f"JSON.stringify({self.model}.toJSON())"), 4)


class JupyterLab(Tab):
    route = "lab/workspaces/{name}/tree/{name}.ipynb"
    server = [
        "jupyterlab",
        "--expose-app-in-browser",
        "--JupyterNotebookApp.expose_app_in_browser=True",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    outputs = ".jp-OutputArea"
    model = "jupyterapp.shell.currentWidget.model"
    execute = """async code => {
        const {kernel} = jupyterapp.shell.currentWidget.sessionContext.session
        const request = kernel.requestExecute({code, store_history: false})
        let text = ""
        request.onIOPub = ({content}) => { text += content.text ?? content.evalue ?? "" }
        await request.done
        return text
    }"""

    def wait_until_ready(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'"
        )
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")
        self.page.evaluate("jupyterapp.shell.collapseLeft()")

    def command(self, name, **arguments):
        """Runs one of JupyterLab's commands, and waits for it to end."""
        script = "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(script, [name, arguments])

    def run_all(self):
        self.command("notebook:run-all-cells")

    def set_theme(self, theme):
        self.command("apputils:change-theme", theme=THEMES[theme])
        self.page.wait_for_selector(f"body[data-jp-theme-name='{THEMES[theme]}']", state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def restart_kernel(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")

    def reopen_on_a_new_kernel(self):
        """Returns when the front end has found that the saved widgets are gone."""
        self.command("docmanager:save")
        self.restart_kernel()
        self.page.reload()
        self.wait_until_ready()
        self.page.wait_for_function("/model not found/.test(document.body.textContent)")

    def shut_down(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")


class Notebook7(JupyterLab):
    route = "notebooks/{name}.ipynb"

    def wait_until_ready(self):
        super().wait_until_ready()
        self.page.evaluate("async () => { await jupyterapp.restored }")
        self.errors.clear()  # Notebook 7 logs errors of its own as it starts, on any notebook.


class Notebook6(Tab):
    route = "notebooks/{name}.ipynb"
    server = ["notebook"]
    outputs = ".output_area"
    model = "Jupyter.notebook"
    execute = """code => new Promise(done => {
        let text = ""
        const output = ({content}) => { text += content.text ?? content.evalue ?? "" }
        const status = ({content}) => content.execution_state === "idle" && done(text)
        Jupyter.notebook.kernel.execute(code, {iopub: {output, status}}, {silent: false})
    })"""

    def wait_until_ready(self):
        kernel = "window.Jupyter?.notebook?.kernel"
        self.page.wait_for_function(f"!!({kernel}?.info_reply?.status && {kernel}.widget_manager)")

    def run_all(self):
        self.page.evaluate("Jupyter.notebook.execute_all_cells()")
        self.python("pass")  # The kernel takes its requests in order.

    def set_theme(self, theme):
        """It has no themes. Colab, which has its kernel, marks the page like this."""
        dark = "html[theme=dark] .output_area .output_subarea {color: #eee; background: #111}"
        self.page.add_style_tag(content=dark)
        self.page.evaluate("theme => document.documentElement.setAttribute('theme', theme)", theme)

    def restart_kernel(self):
        ready = "Jupyter.notebook.events.one('kernel_ready.Kernel', () => done())"
        self.page.evaluate(f"new Promise(done => {{ {ready}; Jupyter.notebook.kernel.restart() }})")

    def reopen_on_a_new_kernel(self):
        self.page.evaluate("async () => { await Jupyter.notebook.save_notebook() }")
        self.shut_down()
        self.page.reload()
        self.wait_until_ready()
        self.python("pass")

    def shut_down(self):
        self.page.evaluate("new Promise(done => Jupyter.notebook.session.delete(done, done))")


def installed():
    """The front ends to test here. Notebook 6 comes with ipywidgets 7, and with no JupyterLab."""
    versions = [each.version for each in importlib.metadata.distributions(name="notebook")]
    return [Notebook6] if versions and versions[0].startswith("6.") else [JupyterLab, Notebook7]
