"""The check behind `pytest --guard-pages` must itself catch an overrun of one element."""

import multiprocessing
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from nbtfdbg.kernels.compiler import kernel
from nbtfdbg.kernels.program import Program
from nbtfdbg.runtime.arena import Arena

LENGTH = 5


@kernel
def _read(start, stop, source, index, out):
    out[0] = source[index]


def _exit_code(source, index):
    program = Program()
    program.add(_read, 1, source, index, np.empty(1, np.float32))
    child = multiprocessing.get_context("fork").Process(target=program.run)
    child.start()
    child.join()
    return child.exitcode


@pytest.mark.parametrize(("side", "outside"), [("after", LENGTH), ("before", -1)])
def test_one_element_too_far_is_fatal(side, outside):
    command = [sys.executable, "-m", "kernels.test_guard_pages", side, str(outside)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    codes = [int(code) for code in done.stdout.split()]
    assert codes[0::3] == codes[1::3] == [0, 0, 0], done.stderr
    assert len(codes) == 9 and set(codes[2::3]) <= {-signal.SIGSEGV, -signal.SIGBUS}


if __name__ == "__main__":
    from support import guard_pages

    guard_pages.install(sys.argv[1])
    for empty in (np.empty, Program().empty, Program(Arena().allocate).empty):
        for index in (0, LENGTH - 1, int(sys.argv[2])):
            print(_exit_code(empty((LENGTH,), np.float32), index), flush=True)
