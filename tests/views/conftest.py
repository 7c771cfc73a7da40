"""One JupyterLab server for all tests that need a browser."""

import pytest
from support.jupyterlab import browsing, serving


@pytest.fixture(scope="session")
def _server(chromium):
    with serving() as server:
        yield server


@pytest.fixture
def lab(chromium, _server):
    """The browser lasts one test, since Playwright occupies the thread's event loop."""
    with browsing(chromium, _server) as lab:
        yield lab
        lab.close_tabs()
