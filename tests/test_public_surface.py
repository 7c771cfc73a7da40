"""What is public is kept for ever, so none of it may come, go or change by accident."""

import re
from pathlib import Path

from support import public_surface

import nbtfdbg

MANUAL = "\n".join(page.read_text("utf-8") for page in Path(__file__).parents[1].glob("docs/*.md"))


def test_it_is_as_pinned():
    advice = "If the change is meant, run python tests/support/public_surface.py."
    assert public_surface.listing() == public_surface.PINNED.read_text(), advice


def test_the_manual_has_every_name_and_option():
    names = [*public_surface.python_api(), *nbtfdbg.__all__]
    wanted = {name.rpartition(".")[2] for name in names if not name.endswith(">")}
    for name, options in public_surface.options().items():
        wanted.update(name.split(), options)
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", MANUAL, re.DOTALL))
    assert sorted(wanted - set(re.findall(r"--[\w-]+|[-%]*\w+", code))) == []
