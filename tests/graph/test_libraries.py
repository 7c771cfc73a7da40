"""Which files are the user's, in the layouts that installers make."""

import importlib.util
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import nbtfdbg
from nbtfdbg.graph.libraries import Owner, is_users, owner_of

LIBRARY = "def call(function):\n    return function()\n"
MODEL = """\
import helpers
from nbtfdbg.graph.source import user_stack
def build():
    return helpers.call(user_stack)
"""
TRAIN = """\
from project import model
print(*(line.filename.rpartition("/")[2] for line in model.build()))
"""
OUR_PATH = [str(Path(nbtfdbg.__file__).parents[1]), *filter(None, sys.path)]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def install(folder, name, files):
    """As pip does."""
    record = "".join(f"{file},,\n" for file in files)
    return write(folder, {**files, f"{name}-1.0.dist-info/RECORD": record})


def install_library(folder):
    return install(folder, "helpers", {"helpers/__init__.py": LIBRARY})


class Machine:
    """A new virtual environment, which gets nbtfdbg through a `.pth` file."""

    def __init__(self, root):
        self.root, self.variables = root, {"PYTHONUSERBASE": str(root / "home")}
        venv.create(root / "env", system_site_packages=True, symlinks=True)
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": root / "env"}))
        self.user_site = sysconfig.get_path("purelib", "posix_user", {"userbase": root / "home"})
        self.add_pth(*OUR_PATH)

    def add_pth(self, *folders):
        with open(self.site / "more.pth", "a") as file:
            file.writelines(f"{folder}\n" for folder in folders)

    def run(self, *words):
        variables = {**os.environ, "PYTHONPATH": "", "PYTHONNOUSERSITE": "", **self.variables}
        command = [self.root / "env/bin/python", *words]
        done = subprocess.run(command, env=variables, cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def user_site(machine):
    install_library(Path(machine.user_site))


def target_on_pythonpath(machine):
    machine.variables["PYTHONPATH"] = str(install_library(machine.root / "my [libs]"))


def target_in_a_pth_file(machine):
    machine.add_pth(install_library(machine.root / "libs"))


def target_that_is_the_projects_folder(machine):
    install_library(machine.root / "work")


def debian_without_a_record(machine):
    machine.add_pth(write(machine.root / "usr/lib/python3/dist-packages", {"helpers.py": LIBRARY}))


def another_environment(machine):
    folder = machine.root / "conda/lib/python3.11/site-packages"
    machine.add_pth(write(folder, {"helpers.py": LIBRARY}))


def linked_folder(machine):
    (machine.root / "work/helpers").symlink_to(install_library(machine.root / "cache") / "helpers")


def bazel_runfiles(machine):
    external = install_library(machine.root / "external/pypi_helpers")
    folder = machine.root / "train.runfiles/pypi_helpers"
    (folder / "helpers").mkdir(parents=True)
    (folder / "helpers/__init__.py").symlink_to(external / "helpers/__init__.py")
    machine.variables["PYTHONPATH"] = str(folder)


def file_linked_to_a_store(machine):
    (machine.site / "helpers.py").symlink_to(write(machine.root / "store", {"3f": LIBRARY}) / "3f")


@pytest.mark.parametrize(
    "layout",
    [
        user_site,
        target_on_pythonpath,
        target_in_a_pth_file,
        target_that_is_the_projects_folder,
        debian_without_a_record,
        another_environment,
        linked_folder,
        bazel_runfiles,
        file_linked_to_a_store,
    ],
)
def test_a_library_is_passed_over(machine, layout):
    write(machine.root / "work", {"train.py": TRAIN, "project/model.py": MODEL})
    layout(machine)
    assert machine.run("work/train.py") == ["model.py", "train.py"]


@pytest.mark.parametrize("way", ["pth", "link"])
def test_an_editable_project_is_the_users(machine, way):
    files = {"project/model.py": MODEL, "project.egg-info/SOURCES.txt": "project/model.py\n"}
    source = write(machine.root / "source", files)
    install_library(machine.site)
    if way == "pth":
        install(machine.site, "project", {"__editable__.project.pth": str(source)})
    else:
        (machine.site / "project").symlink_to(source / "project")
    assert machine.run(write(machine.root, {"train.py": TRAIN}) / "train.py") == [
        "model.py",
        "train.py",
    ]


def test_an_installed_project_that_is_run_is_the_users(machine):
    install_library(machine.site)
    install(machine.site, "project", {"project/model.py": MODEL, "project/train.py": TRAIN})
    assert machine.run("-m", "project.train") == ["model.py", "train.py"]
    assert machine.run(machine.site / "project/train.py") == ["model.py", "train.py"]


def test_an_installed_command_is_not_blamed_for_its_package(machine):
    model = "from nbtfdbg.graph.source import user_stack as build\nprint(build()[0].filename)"
    install(machine.site, "project", {"project/model.py": model})
    write(machine.root, {"env/bin/train": "import project.model"})
    assert machine.run("env/bin/train") == [str(machine.site / "project/model.py")]


def test_a_library_that_is_installed_later_is_seen(tmp_path):
    assert is_users(str(write(tmp_path, {"train.py": ""}) / "train.py"))
    install_library(tmp_path)
    os.utime(tmp_path, ns=(1, 1))  # the clock may not have moved yet
    assert not is_users(str(tmp_path / "helpers/__init__.py"))


@pytest.mark.parametrize(
    ("name", "owner"),
    [
        (r"C:\Python311\Lib\site-packages\keras\layer.py", Owner.LIBRARY),
        ("/elsewhere/lib/python3.6/runpy.py", Owner.PLATFORM),
        ("/elsewhere/helpers-1.0-py3.6.egg/helpers/ops.py", Owner.LIBRARY),
        ("<frozen runpy>", Owner.PLATFORM),
        (os.__file__, Owner.PLATFORM),
        ("/elsewhere/my-site-packages/train.py", Owner.USER),
        ("/elsewhere/lib/python3_notes/train.py", Owner.USER),
        ("/elsewhere/tensorflow/train.py", Owner.USER),
        ("/else\0where/train.py", Owner.USER),
        ("<ipython-input-3-5f2a>", Owner.USER),
    ],
)
def test_names_that_are_not_on_this_disk(name, owner):
    assert owner_of(name) is owner


def test_tensorflow_from_another_environment_is_not_blamed(machine):
    if importlib.util.find_spec("tensorflow") is None:
        pytest.skip("TensorFlow is not installed")
    program = """\
import nbtfdbg, tensorflow as tf
@tf.function
def loss(x):
    return tf.reduce_sum(tf.math.log(x))
with nbtfdbg.record() as recording:
    loss(tf.zeros([2]))
print(recording.findings[0].source)
"""
    script = write(machine.root, {"train.py": program}) / "train.py"
    assert machine.run(script) == [f"{script}:4"]
