"""The time of a training step, as a ratio to TensorFlow's with no debugging. Below 1 is faster.

usage: python benchmarks/steps.py [--dumps] [VARIANT ...]

The variants of the workloads' sizes are listed in workloads.py; the default is `usual`. With
`--dumps`, each engine runs under its own `DumpingDebugWrapperSession`.

Each engine has a process of its own, so that their thread pools do not meet. They take short turns,
so that a change in the machine's speed falls on all alike, and the ratio is that of their mean
times per step. Their first losses must agree. The mean leaves out the workload with a loop.
"""

import contextlib
import functools
import gc
import multiprocessing
import statistics
import sys
import tempfile
import time

import numpy as np
from workloads import LOOPS, VARIANTS, WORKLOADS

WINDOWS, WINDOW_SECONDS = 3, 0.25
TURNS, TURN_SECONDS = 24, 0.08
WARM_UP = 16  # runs, by which each engine has compiled what it will
PEER, MODES = "tensorflow", ("plain", "recorded")
DUMPING_PEER, DUMPING_MODES = "tensorflow-dumped", ("dumped",)


def timed(call, seconds):
    """The mean time of the calls that fill so many seconds."""
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        call()
        count += 1
    return elapsed / count


def seconds_per_call(call):
    return statistics.median(timed(call, WINDOW_SECONDS) for _ in range(WINDOWS))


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


def serve(pipe, mode, variant):
    """For each workload, sends its first losses, and then a step's time for each turn."""
    if mode in (PEER, DUMPING_PEER):
        import tensorflow.compat.v1 as tf
    else:
        from nbtfdbg import tf

    for build in workloads_for(mode).values():
        gc.collect()  # the recording of the workload before
        with tf.Graph().as_default(), tf.Session() as plain:
            fetches, feed = build(tf, VARIANTS[variant])
            plain.run(tf.global_variables_initializer())
            with debugged(mode, plain) as session:
                step = functools.partial(session.run, fetches, feed)
                pipe.recv()
                losses = [float(step()[0]) for _ in range(3)]
                for _ in range(0 if mode in (DUMPING_PEER, *DUMPING_MODES) else WARM_UP):
                    step()
                pipe.send(losses)
                while pipe.recv():
                    pipe.send(timed(step, TURN_SECONDS))


def start(mode, variant):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=serve, args=[theirs, mode, variant], daemon=True).start()
    return ours


def ask(pipe):
    pipe.send(True)
    return pipe.recv()


def compare(variant, modes, peer):
    pipes, ratios = [start(mode, variant) for mode in (peer, *modes)], []
    print(f"{variant:14}{'TensorFlow':>12}" + "".join(f"{mode:>10}" for mode in modes))
    for name in workloads_for(peer):
        expected, *others = map(ask, pipes)
        np.testing.assert_allclose(others, [expected] * len(others), 1e-4)
        theirs, *ours = np.mean([list(map(ask, pipes)) for _ in range(TURNS)], axis=0)
        for pipe in pipes:
            pipe.send(False)
        ratios.append(np.divide(ours, theirs))
        print(f"{name:14}{theirs * 1e3:9.2f} ms" + "".join(f"{x:10.2f}" for x in ratios[-1]))
    means = map(statistics.geometric_mean, np.transpose(ratios[: len(WORKLOADS)]))
    print(f"{'geometric mean':26}" + "".join(f"{mean:10.2f}" for mean in means), flush=True)


if __name__ == "__main__":
    sides = (DUMPING_MODES, DUMPING_PEER) if "--dumps" in sys.argv else (MODES, PEER)
    for variant in [word for word in sys.argv[1:] if word != "--dumps"] or ["usual"]:
        compare(variant, *sides)
