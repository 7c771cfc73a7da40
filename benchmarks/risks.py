"""The risks of healthy programs, and the processor time that the search takes.

usage: risks.py [PROGRAM.py ...]

By default these are the five workloads and the corpus. A program is stopped after a few steps.
"""

import contextlib
import sys
import time
from pathlib import Path

from corpus import running
from workloads import WORKLOADS

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.runs.handles import held

STEPS = 20


class EnoughError(Exception):
    pass


@contextlib.contextmanager
def stopped_early(recordings):
    def look(results):
        results()
        longest = max((len(each.runs) for each in store.series.values()), default=0)
        return EnoughError() if longest >= STEPS else None

    with nbtfdbg.record() as recording:
        store = held(recording).store
        store.lookouts.append(look)
        recordings.append(recording)
        yield


def of_workload(build):
    tf.reset_default_graph()
    fetches, feeds = build(tf)
    with tf.Session() as session, nbtfdbg.record() as recording:
        session.run(tf.global_variables_initializer())
        for _ in range(STEPS):
            session.run(fetches, feeds)
    return recording


def of_program(path):
    recordings = []
    with contextlib.suppress(EnoughError, KeyError):  # not every program has the corpus's scores
        running.run(path, stopped_early(recordings))
    return recordings[0]


def tell(name, recording):
    start = time.process_time()
    risks = recording.risks
    print(f"{name}: {len(recording.runs)} runs, {len(risks)} risks, ", end="")
    print(f"{time.process_time() - start:.2f} s", flush=True)
    for risk in risks:
        print(f"    {risk.source and risk.source.text}\n        {risk.message}")


def main():
    paths = [Path(each) for each in sys.argv[1:]]
    for name, build in () if paths else WORKLOADS.items():
        tell(name, of_workload(build))
    for path in paths or sorted(running.FOLDER.glob("programs/*/*.py")):
        tell(f"{path.parent.name}/{path.stem}", of_program(path))


if __name__ == "__main__":
    main()
