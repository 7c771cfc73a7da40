"""The list of ops in the docs is that of the registry."""

import runpy
from pathlib import Path

from nbtfdbg.graph import registry

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "make_op_list.py"))
DEFINITIONS = registry.definitions()  # before any test registers an op of its own


def test_the_page_is_current():
    written = SCRIPT["PAGE"].read_text(encoding="utf-8")
    assert written == SCRIPT["page"](DEFINITIONS), "Run python docs/make_op_list.py."
