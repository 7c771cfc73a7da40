"""Runs programs plain and recorded, and prints what differs. The exit status is 1 if any does.

A pattern is a part of a name, and may have wildcards: `layers/`, `LSTM`, `saving/*weights`.
"""

import argparse
import os
import queue
import sys
import textwrap
import threading
import time
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from differential.worker import ENVIRONMENT, TIME_LIMIT, Worker


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="NAME_PATTERN", help="default: all")
    parser.add_argument("--jobs", type=int, default=2, help="worker processes (default: 2)")
    parser.add_argument("--list", action="store_true", help="print the names, and run nothing")
    parser.add_argument("--verbose", action="store_true", help="print every program's time")
    parser.add_argument(
        "--plain", action="store_true", help="check the programs: run each twice, unrecorded"
    )
    parser.add_argument(
        "--time-limit", type=float, default=TIME_LIMIT, help="seconds after which a program hangs"
    )
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    return arguments


def select(patterns):
    os.environ.update(ENVIRONMENT)
    from differential.programs import PROGRAMS

    chosen = {}
    for pattern in patterns or [""]:
        found = {name: each for name, each in PROGRAMS.items() if fnmatchcase(name, f"*{pattern}*")}
        if not found:
            sys.exit(f"No program's name matches {pattern!r}.")
        chosen |= found
    # Another number of devices takes another process.
    return sorted(chosen.values(), key=lambda program: program.cpus)


def work(waiting, finished, arguments):
    question = "plain_problems" if arguments.plain else "differences"
    with Worker() as worker:
        for program in iter(waiting.get, None):
            started = time.monotonic()
            try:
                problems = worker.ask(question, program, arguments.time_limit)
            except Exception as error:  # the main thread waits for an answer on every program
                problems = [f"The worker failed: {error!r}"]
                worker.stop()
            finished.put((program, problems, time.monotonic() - started))


def main():
    arguments = parse_arguments()
    programs = select(arguments.patterns)
    if arguments.list:
        print(*(program.name for program in programs), sep="\n")
        return 0

    started, waiting, finished = time.monotonic(), queue.SimpleQueue(), queue.SimpleQueue()
    for each in programs + [None] * arguments.jobs:
        waiting.put(each)
    threads = [
        threading.Thread(target=work, args=(waiting, finished, arguments), daemon=True)
        for _ in range(arguments.jobs)
    ]
    for thread in threads:
        thread.start()
    failed = []
    for number in range(1, len(programs) + 1):
        program, problems, seconds = finished.get()
        if problems:
            failed.append(program.name)
        if problems or arguments.verbose:
            word = "DIFFERS" if problems else "same"
            heading = f"[{number}/{len(programs)}] {word} {program.name} ({seconds:.1f} s)"
            print(heading, *(textwrap.indent(p, "    ") for p in problems), sep="\n", flush=True)
    for thread in threads:
        thread.join()

    groups = Counter(program.group for program in programs)
    print(", ".join(f"{group} {count}" for group, count in groups.items()))
    if failed:
        print("Differing:", *failed)
    print(f"{len(failed)} of {len(programs)} programs differ ({time.monotonic() - started:.0f} s).")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
