"""Fuzzes readers or ops under caps on memory and time: `python tests/fuzzing/run.py dumps`.

An input is a function of the seed and its number, so `--first N --inputs 1` repeats one. A fault is
a crash, a hang, an error that the target does not accept as clear, or an allocation that only the
cap stopped. A worker process tries the inputs, and a new one takes over if it dies.
"""

import argparse
import collections
import contextlib
import faulthandler
import itertools
import math
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from fuzzing import graphs, ops, readers, recordings
from fuzzing.target import unchecked_allocation
from support import guard_pages

from nbtfdbg.kernels import memory
from nbtfdbg.kernels.compiler import compile_listeners

TARGETS = {
    **readers.TARGETS,
    "graphs": graphs.GraphFiles,
    "recordings": recordings.Recordings,
    "ops": ops.Ops,
}
MEMORY_CAP = 2 * 2**30  # beyond what the worker starts with
CLAIMED_MEMORY = 128 * 2**20  # what the package is told is available
CPU_SECONDS = 10  # for one input, counted anew whenever a kernel has to be compiled
STUCK_SECONDS = 120  # by the clock, for native code that no signal handler gets out of
_forking = multiprocessing.get_context("fork")


class Hang(BaseException):
    pass


def _give_up(*_):
    raise Hang(f"it took over {CPU_SECONDS} s")


def _start_timers(*_):
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    faulthandler.dump_traceback_later(STUCK_SECONDS, exit=True, file=sys.__stderr__)


def _confine():
    cap = psutil.Process().memory_info().vms + MEMORY_CAP
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    memory.available_bytes = lambda: CLAIMED_MEMORY
    memory._account().look()
    faulthandler.enable()
    signal.signal(signal.SIGPROF, _give_up)
    compile_listeners.append(_start_timers)


def _outcome(target, rng):
    """What became of one input. For a fault, also the error."""
    _start_timers()
    try:
        target.attempt(rng)
        return "accepted", None
    except (Exception, Hang) as error:
        fault = unchecked_allocation(error) or (None if target.is_clear(error) else error)
        return "faulty" if fault else "refused", fault
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _work(target, options, numbers, deadline, current, counts):
    if options.guard_pages:
        guard_pages.install(options.guard_pages)
    _confine()
    seen = set()
    for number in numbers:
        if time.monotonic() > deadline:
            break
        current.value = number
        target.prepare(number)
        outcome, error = _outcome(target, random.Random(f"{options.seed} {number}"))
        counts[outcome].value += 1
        if error is not None:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if "nbtfdbg" in Path(frame.filename).parts] or frames
            if (place := (type(error), own[-1].filename, own[-1].lineno)) not in seen:
                seen.add(place)
                print(f"Input {number} ({target.trying:.200}): {error!r:.300}")
                print("".join(traceback.format_list(own[-options.frames :])), flush=True)


def fuzz(name, options):
    """Gives the number of faults."""
    current = _forking.RawValue("q")
    counts = {outcome: _forking.RawValue("q") for outcome in ("accepted", "refused", "faulty")}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        target = TARGETS[name](Path(folder), options)
        first, deadline = options.first, time.monotonic() + options.seconds
        while True:
            numbers = itertools.takewhile(
                lambda number: number < options.first + options.inputs, itertools.count(first)
            )
            arguments = target, options, numbers, deadline, current, counts
            worker = _forking.Process(target=_work, args=arguments)
            worker.start()
            worker.join()
            if not worker.exitcode:
                break
            print(f"Input {current.value} ended the process with {worker.exitcode}.\n", flush=True)
            counts["faulty"].value += 1
            first = current.value + 1
    totals = collections.Counter({outcome: count.value for outcome, count in counts.items()})
    listed = ", ".join(f"{count} {outcome}" for outcome, count in totals.items())
    print(f"{name}: {totals.total()} inputs, {listed}", flush=True)
    return totals["faulty"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=math.inf, help="for each target")
    parser.add_argument("--inputs", type=int, default=math.inf, help="for each target")
    parser.add_argument("--first", type=int, default=0, help="the number of the first input")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--frames", type=int, default=4, help="of each fault's traceback")
    parser.add_argument("--op-types", default="", help="a regex; the ops target tries only these")
    parser.add_argument("--guard-pages", choices=guard_pages.SIDES)
    options = parser.parse_args()
    if options.seconds == options.inputs == math.inf:
        parser.error("give --seconds or --inputs")
    warnings.simplefilter("ignore")
    os.environ["TENSOR_TRACER_FLAGS"] = ""
    return any([fuzz(name, options) for name in options.targets])  # noqa: C419 (all must run)


if __name__ == "__main__":
    sys.exit(main())
