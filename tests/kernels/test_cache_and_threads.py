"""Each test starts new processes, since a kernel is loaded only once in each."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import os, sys, numpy as np
from nbtfdbg.kernels import compiler, copying, program
compiled = []
compiler.compile_listeners.append(compiled.append)
x, launches = np.arange(300_000.0), program.Program()
y = copying.copy(launches, x)
launches.run()
assert (x == y).all()
if "fork" in sys.argv:
    y[...] = 0
    if os.fork() == 0:
        launches.run()
        os._exit(not (x == y).all())
    assert os.wait()[1] == 0
print(len(compiled), "numba" in sys.modules)
"""


def start(cache, *arguments):
    env = {**os.environ, "NUMBA_CACHE_DIR": str(cache), "NUMBA_NUM_THREADS": "2"}
    command = [sys.executable, "-c", SCRIPT, *arguments]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)


def compilations(process):
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    count, imported_numba = output.split()
    assert imported_numba == str(count != "0")
    return int(count)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """Filled by two processes at once."""
    folder = tmp_path_factory.mktemp("cache")
    assert sum(map(compilations, [start(folder), start(folder)])) > 0
    return folder


def test_a_later_process_compiles_nothing(cache):
    assert compilations(start(cache)) == 0


def test_a_damaged_entry_is_compiled_again(cache):
    entry = next(cache.rglob("*.o"))
    entry.write_bytes(entry.read_bytes()[:-40])
    assert compilations(start(cache)) == 1
    assert compilations(start(cache)) == 0


def test_a_forked_child_gets_threads_of_its_own(cache):
    assert compilations(start(cache, "fork")) == 0


def test_a_cache_that_cannot_be_written_does_no_harm(tmp_path):
    (tmp_path / "file").touch()
    assert compilations(start(tmp_path / "file" / "cache")) > 0
