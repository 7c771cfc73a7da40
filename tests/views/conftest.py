"""One Jupyter server for all tests that need a browser."""

import pytest
from support.front_ends import installed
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


@pytest.fixture(params=installed(), ids=lambda each: each.__name__)
def front_end(request):
    """Each one that this environment has. Other tests get the first."""
    return request.param
