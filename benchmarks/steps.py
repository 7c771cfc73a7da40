"""The time of a training step, as a ratio to TensorFlow's with no debugging. Below 1 is faster.

usage: python benchmarks/steps.py [VARIANT ...]

The variants of the workloads' sizes are listed in workloads.py; the default is `usual`.

The engines take turns in separate processes, so that their thread pools do not meet. Each keeps
its best round, and their first losses must agree. The mean leaves out the workload with a loop.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import time

import numpy as np
from workloads import LOOPS, VARIANTS, WORKLOADS

ROUNDS, WINDOWS, WINDOW_SECONDS = 3, 3, 0.25
PEER, MODES = "tensorflow", ("plain", "recorded")
ALL = WORKLOADS | LOOPS


def seconds_per_call(call):
    """The median of a few windows' means."""

    def window():
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < WINDOW_SECONDS:
            call()
            count += 1
        return elapsed / count

    return statistics.median(window() for _ in range(WINDOWS))


def measure(mode, build, sizes):
    if mode == PEER:
        import tensorflow.compat.v1 as tf
    else:
        from nbtfdbg import record, tf

    with tf.Graph().as_default(), tf.Session() as session:
        fetches, feed = build(tf, sizes)
        session.run(tf.global_variables_initializer())
        with record() if mode == "recorded" else contextlib.nullcontext():
            losses = [float(session.run(fetches, feed)[0]) for _ in range(3)]
            return seconds_per_call(lambda: session.run(fetches, feed)), losses


def one_round(mode, variant):
    command = [sys.executable, __file__, "--round", mode, variant]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def compare(variant):
    rounds = [{mode: one_round(mode, variant) for mode in (*MODES, PEER)} for _ in range(ROUNDS)]
    ratios = {mode: [] for mode in MODES}
    print(f"{variant:14}{'TensorFlow':>12}" + "".join(f"{mode:>10}" for mode in MODES))
    for name in ALL:
        best = {mode: min(each[mode][name][0] for each in rounds) for mode in rounds[0]}
        for mode in MODES:
            np.testing.assert_allclose(rounds[0][mode][name][1], rounds[0][PEER][name][1], 1e-4)
            ratios[mode].append(best[mode] / best[PEER])
        latest = "".join(f"{each[-1]:10.2f}" for each in ratios.values())
        print(f"{name:14}{best[PEER] * 1e3:9.2f} ms{latest}")
    means = (statistics.geometric_mean(each[: len(WORKLOADS)]) for each in ratios.values())
    print(f"{'geometric mean':26}" + "".join(f"{mean:10.2f}" for mean in means), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--round"]:
        mode, sizes = sys.argv[2], VARIANTS[sys.argv[3]]
        print(json.dumps({name: measure(mode, build, sizes) for name, build in ALL.items()}))
    else:
        for variant in sys.argv[1:] or ["usual"]:
            compare(variant)
