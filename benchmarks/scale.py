"""How the debugger holds up on a large tensor, a large graph and a long run.

usage: python benchmarks/scale.py [statistics] [chain] [long] [verdict]

Each measurement has a process of its own, so that its peak memory is its own. This one must stay
small, since a new process starts with its peak.
"""

import json
import resource
import subprocess
import sys
import time
import timeit

import numpy as np
from workloads import WORKLOADS

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.runtime.observer import unwatched

PLAIN_EVERY = 10  # steps


def peak_mebibytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_new_process(function, *arguments):
    command = [sys.executable, __file__, "--call", json.dumps([function.__name__, *arguments])]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def time_statistics():
    x, times = np.random.default_rng(0).standard_normal(2**25, np.float32), []
    for name, data in [("normal", x), ("large mean", x + 1e5), ("huge", np.tanh(x) * 3e38)]:
        ours, peer = (
            min(timeit.repeat(lambda f=function, data=data: f(data), number=1, repeat=15))
            for function in (nbtfdbg.tensor_stats, np.max)
        )
        times.append((name, ours, peer))
    return times


def statistics():
    for name, ours, peer in in_new_process(time_statistics):
        print(f"tensor_stats of 128 MiB, {name}: {ours / peer:.2f} of np.max ({peer * 1e3:.1f} ms)")


def diagnose_chain(length):
    """Seconds and memory to build, differentiate, run and diagnose a chain of ops."""

    def whole_job(length):
        with tf.Graph().as_default(), tf.Session() as session, nbtfdbg.record() as recording:
            x = tf.placeholder(tf.float32, [4])
            y = tf.log(x, name="origin")
            for number in range(length - 1):
                y = (tf.tanh, tf.negative)[number % 2](y)
            session.run([y, tf.gradients(y, x)], {x: [1, 2, -3, 4]})
        assert recording.findings[0].op == "origin"

    whole_job(10)
    before, start = peak_mebibytes(), time.perf_counter()
    whole_job(length)
    return time.perf_counter() - start, peak_mebibytes() - before


def chain():
    (short, little), (long, much) = (in_new_process(diagnose_chain, n) for n in (10_000, 100_000))
    print(f"100,000 ops against 10,000: {long / short:.1f} times the time ({long:.1f} s), ", end="")
    print(f"{much / little:.1f} times the memory ({much:.0f} MiB)")


def train(name, steps):
    """A recording, its losses, and each step's seconds. Every batch is different.

    An unrecorded twin takes a step now and then, to show how the machine's own speed drifts.
    """
    fetches, feed = WORKLOADS[name](tf)
    session, twin = tf.Session(), tf.Session()
    for each in session, twin:
        each.run(tf.global_variables_initializer())
    losses, recorded, plain = np.empty(steps, np.float32), np.empty(steps), np.zeros(steps)
    batch = next(iter(feed.values())).reshape(-1)
    with nbtfdbg.record() as recording:
        for step in range(steps):
            batch[0] = step / steps
            start = time.perf_counter()
            losses[step] = session.run(fetches, feed)[0]
            recorded[step] = time.perf_counter() - start
            if step % PLAIN_EVERY == 0:
                with unwatched():
                    plain[step] = timeit.timeit(lambda: twin.run(fetches, feed), number=1)
    return recording, losses, recorded, plain


def record_long(name, steps):
    recording, losses, recorded, plain = train(name, steps)
    assert [run.stats("loss").mean for run in recording.runs] == losses.tolist()
    assert [run.tensor("loss") for run in recording.runs[-1000:]] == losses[-1000:].tolist()
    tenths = recorded.reshape(10, -1).sum(axis=1) / plain.reshape(10, -1).sum(axis=1)
    return peak_mebibytes(), (tenths[1:] / tenths[1]).tolist()  # the first has the compiling


def long():
    for name, steps in [("mlp", 20_000), ("tiny", 200_000)]:
        peak, tenths = in_new_process(record_long, name, steps)
        print(f"{steps:,} steps of {name}: peak {peak:.0f} MiB; ", end="")
        print("time of each tenth from the second:", *(f"{each:.2f}" for each in tenths))


def time_verdict(name):
    recording, *_ = train(name, 1000)
    start = time.perf_counter()
    return len(recording.findings), len(recording.notes), time.perf_counter() - start


def verdict():
    for name in WORKLOADS:
        findings, _, seconds = in_new_process(time_verdict, name)
        print(f"verdict on 1,000 steps of {name}: {seconds:.2f} s, {findings} findings")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        function, *arguments = json.loads(sys.argv[2])
        print(json.dumps(globals()[function](*arguments)))
    else:
        for name in sys.argv[1:] or ["statistics", "chain", "long", "verdict"]:
            globals()[name]()
