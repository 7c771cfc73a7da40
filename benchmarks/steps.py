"""The time of a training step, as a ratio to TensorFlow's with no debugging. Below 1 is faster.

usage: python benchmarks/steps.py [--dumps] [VARIANT ...]

The variants of the workloads' sizes are listed in workloads.py; the default is `usual`. With
`--dumps`, each engine runs under its own `DumpingDebugWrapperSession`.

The engines take turns in separate processes, so that their thread pools do not meet. Each keeps
its best round, and their first losses must agree. The mean leaves out the workload with a loop.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
from workloads import LOOPS, VARIANTS, WORKLOADS

ROUNDS, WINDOWS, WINDOW_SECONDS = 3, 3, 0.25
WARM_UP = 16  # runs, by which each engine has compiled what it will
PEER, MODES = "tensorflow", ("plain", "recorded")
DUMPING_PEER, DUMPING_MODES = "tensorflow-dumped", ("dumped",)


def seconds_per_call(call):
    """The median of a few windows' means."""

    def window():
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < WINDOW_SECONDS:
            call()
            count += 1
        return elapsed / count

    return statistics.median(window() for _ in range(WINDOWS))


def workloads_for(mode):
    return WORKLOADS if mode in (DUMPING_PEER, *DUMPING_MODES) else WORKLOADS | LOOPS


@contextlib.contextmanager
def debugged(mode, session):
    """The session as that mode runs it."""
    if mode == "recorded":
        from nbtfdbg import record

        with record():
            yield session
    elif mode in (DUMPING_PEER, *DUMPING_MODES):
        if mode == DUMPING_PEER:
            from tensorflow.python.debug.wrappers.dumping_wrapper import DumpingDebugWrapperSession
        else:
            from nbtfdbg import DumpingDebugWrapperSession

        with tempfile.TemporaryDirectory() as folder:
            yield DumpingDebugWrapperSession(session, folder)
    else:
        yield session


def measure(mode, build, sizes):
    if mode in (PEER, DUMPING_PEER):
        import tensorflow.compat.v1 as tf
    else:
        from nbtfdbg import tf

    with tf.Graph().as_default(), tf.Session() as plain:
        fetches, feed = build(tf, sizes)
        plain.run(tf.global_variables_initializer())
        with debugged(mode, plain) as session:
            losses = [float(session.run(fetches, feed)[0]) for _ in range(3)]
            for _ in range(0 if mode in (DUMPING_PEER, *DUMPING_MODES) else WARM_UP):
                session.run(fetches, feed)
            return seconds_per_call(lambda: session.run(fetches, feed)), losses


def one_round(mode, variant):
    command = [sys.executable, __file__, "--round", mode, variant]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def compare(variant, modes, peer):
    rounds = [{mode: one_round(mode, variant) for mode in (*modes, peer)} for _ in range(ROUNDS)]
    ratios = {mode: [] for mode in modes}
    print(f"{variant:14}{'TensorFlow':>12}" + "".join(f"{mode:>10}" for mode in modes))
    for name in workloads_for(peer):
        best = {mode: min(each[mode][name][0] for each in rounds) for mode in rounds[0]}
        for mode in modes:
            np.testing.assert_allclose(rounds[0][mode][name][1], rounds[0][peer][name][1], 1e-4)
            ratios[mode].append(best[mode] / best[peer])
        latest = "".join(f"{each[-1]:10.2f}" for each in ratios.values())
        print(f"{name:14}{best[peer] * 1e3:9.2f} ms{latest}")
    means = (statistics.geometric_mean(each[: len(WORKLOADS)]) for each in ratios.values())
    print(f"{'geometric mean':26}" + "".join(f"{mean:10.2f}" for mean in means), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--round"]:
        mode, sizes = sys.argv[2], VARIANTS[sys.argv[3]]
        builders = workloads_for(mode).items()
        print(json.dumps({name: measure(mode, build, sizes) for name, build in builders}))
    else:
        sides = (DUMPING_MODES, DUMPING_PEER) if "--dumps" in sys.argv else (MODES, PEER)
        for variant in [word for word in sys.argv[1:] if word != "--dumps"] or ["usual"]:
            compare(variant, *sides)
