"""A seeded sample of the programs, and that Keras exports nothing without one.

`python tests/differential/run.py` runs them all.
"""

import functools
import hashlib

import pytest

pytest.importorskip("tensorflow", reason="TensorFlow is not installed")

from differential.library import keras
from differential.programs import PROGRAMS
from differential.programs.common import exports
from differential.worker import Worker

SEED = 0
ONE_IN = 20  # of each group's programs, and at least one
ALWAYS = ["strategies/mirrored_with_nan_in_the_data"]  # it takes another path before Keras 3.16

LEFT_OUT = {
    "callbacks.OrbaxCheckpoint": "needs Orbax, which needs JAX",
    "callbacks.RemoteMonitor": "needs a network",
    "layers.FlaxLayer": "needs JAX and Flax",
    "layers.JaxLayer": "needs JAX",
    "layers.TorchModuleWrapper": "needs the PyTorch backend",
}
MODULES = ("layers", "losses", "metrics", "optimizers", "optimizers.schedules", "callbacks")


def sample():
    """Ranked by a hash of the name, so that a new program displaces at most one other."""
    groups = {}
    for name in sorted(PROGRAMS, key=lambda name: hashlib.md5(f"{SEED} {name}".encode()).digest()):
        groups.setdefault(PROGRAMS[name].group, []).append(name)
    chosen = [name for names in groups.values() for name in names[: len(names) // ONE_IN or 1]]
    return sorted({*chosen, *ALWAYS}, key=lambda name: (PROGRAMS[name].cpus, name))


@pytest.fixture(scope="module")
def worker():
    """Other tests change TensorFlow's settings, and these programs would change theirs."""
    with Worker() as worker:
        yield worker


@pytest.mark.parametrize("name", sample())
def test_recording_changes_nothing(worker, name):
    if problems := worker.ask("differences", PROGRAMS[name]):
        again = f"To run it alone: python tests/differential/run.py {name}"
        pytest.fail("\n".join([*problems, again]), pytrace=False)


def resolve(path):
    return functools.reduce(getattr, path.split("."), keras)


@pytest.mark.newest
@pytest.mark.parametrize("module", MODULES)
def test_every_export_has_a_program_or_a_reason(module):
    # By object, since many have two names.
    covered = {resolve(path) for program in PROGRAMS.values() for path in program.covers}
    excused = set(map(resolve, LEFT_OUT))
    assert not covered & excused
    known = covered | excused
    assert [name for name, export in exports(resolve(module)).items() if export not in known] == []
