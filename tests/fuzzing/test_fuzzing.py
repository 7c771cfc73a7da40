"""A short run of each fuzzer, and proof that the fuzzer notices each kind of fault."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

RUN = Path(__file__).with_name("run.py")
READERS = ["checkpoints", "events", "dumps", "debug-events", "flags", "traces", "graphs"]
READERS += ["recordings"]

PLANTED = """
import ctypes, sys
from fuzzing import run
from fuzzing.target import Target
from nbtfdbg import tf

def hang():
    while True:
        pass

def allocate():
    try:
        bytearray(2 * run.MEMORY_CAP)
    except MemoryError as error:
        raise tf.errors.ResourceExhaustedError(None, None, "Too large.") from error

class Planted(Target):
    def prepare(self, number):
        self.act = [list, lambda: ctypes.string_at(1), hang, lambda: 1 / 0, allocate][number]

    def attempt(self, rng):
        self.act()

    def is_clear(self, error):
        return isinstance(error, tf.errors.OpError)

run.TARGETS["planted"], run.CPU_SECONDS = Planted, 1
sys.exit(run.main())
"""


def _run(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=RUN.parents[1], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("targets", "count", "options"),
    [(READERS, 200, []), (["ops"], 750, ["--guard-pages", "after"])],
    ids=["readers", "ops"],
)
def test_no_input_causes_a_crash_a_hang_or_an_unclear_error(targets, count, options):
    done = _run(RUN, *targets, "--inputs", str(count), *options)
    assert done.returncode == 0, done.stdout + done.stderr
    passed = re.findall(rf"(\S+): {count} inputs, [1-9]\d* accepted, .* 0 faulty", done.stdout)
    assert passed == targets


def test_each_kind_of_fault_is_reported():
    done = _run("-c", PLANTED, "planted", "--inputs", "5")
    assert done.returncode == 1
    for words in ("1 ended the process", "Hang(", "ZeroDivisionError", "MemoryError", "4 faulty"):
        assert words in done.stdout, done.stdout + done.stderr
