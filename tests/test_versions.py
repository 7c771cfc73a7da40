"""The versions that `pyproject.toml` allows, that CI runs, and that the manual names."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
ENVIRONMENTS = ("colab", "keras2")


def declared():
    project = PYPROJECT["project"]
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    return [*project["dependencies"], *extras, *PYPROJECT["build-system"]["requires"]]


def pins_in(path):
    pins = re.findall(r"^([\w-]+)==(\S+)", path.read_text(), re.MULTILINE)
    return {canonicalize_name(name): Version(version) for name, version in pins}


def pins_of(environment):
    return pins_in(ROOT / ".ci" / f"{environment}.txt")


def floors_of(line):
    return [
        Version(bound.version) for bound in Requirement(line).specifier if ">" in bound.operator
    ]


def test_every_dependency_has_a_floor():
    assert [line for line in PYPROJECT["project"]["dependencies"] if not floors_of(line)] == []


@pytest.mark.parametrize("line", [line for line in declared() if floors_of(line)])
def test_a_floor_is_a_release_that_ci_runs(line):
    name = canonicalize_name(Requirement(line).name)
    [floor] = floors_of(line)
    assert floor in [pins_of(environment).get(name) for environment in ENVIRONMENTS]


@pytest.mark.parametrize("environment", ENVIRONMENTS)
def test_ci_has_the_pins_of_the_platform(shared, environment):
    platform = pins_in(shared / "platforms" / f"{environment}.txt")
    assert platform and platform.items() <= pins_of(environment).items()


def test_the_manual_has_the_pins():
    page = (ROOT / "docs/install.md").read_text()
    rows = re.findall(r"^\| `([\w-]+)` \|(.*)\|$", page, re.MULTILINE)
    assert len(rows) > 5
    for name, cells in rows:
        stated = [cell.strip() for cell in cells.split("|")][: len(ENVIRONMENTS)]
        pinned = [pins_of(each).get(canonicalize_name(name), "newest") for each in ENVIRONMENTS]
        assert stated == list(map(str, pinned)), name
