"""Makes docs/images/debugger.png: the first notebook's faulty cell, in a real JupyterLab.

It needs the `dev` extra, which has TensorFlow, and Chromium on PATH.
"""

import shutil
import sys
from pathlib import Path

import nbformat

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.jupyterlab import jupyterlab  # noqa: E402


def main():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        sys.exit("Chromium is not on PATH.")
    notebook = nbformat.read(ROOT / "notebooks/00_start_with_keras.ipynb", as_version=4)
    faulty = next(n for n, cell in enumerate(notebook.cells) if cell.source.startswith("%%tfrun"))
    del notebook.cells[faulty + 1 :]
    with jupyterlab(chromium) as lab:
        lab.open(notebook).run_all()  # Fills the kernel cache, so the picture has no word of it.
        tab = lab.open(notebook, width=1180, scale=1.5)
        tab.run_all()
        cell = tab.page.locator(".jp-CodeCell", has=tab.page.locator(".nb-card-heading")).first
        cell.scroll_into_view_if_needed()
        tab.settle()
        cell.screenshot(path=ROOT / "docs/images/debugger.png")


if __name__ == "__main__":
    main()
