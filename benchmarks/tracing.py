"""The time of a step traced in `norm` mode, as a ratio to a recorded step's. Below 1 is faster.

usage: python benchmarks/tracing.py [VARIANT ...]

Traced steps write their file. Short windows of the two kinds alternate in one process, and the
ratio is the median over neighbouring windows. The exit status is 1 if a ratio is above 1.
"""

import statistics
import sys
import tempfile
import time

from workloads import VARIANTS, WORKLOADS

from nbtfdbg import TensorTracer, record, tf

ROUNDS, WINDOW_SECONDS = 25, 0.06


def seconds_per_step(session, fetches, feed):
    session.run(fetches, feed)  # a recording's first step also copies the variables
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < WINDOW_SECONDS:
        session.run(fetches, feed)
        count += 1
    return elapsed / count


def measure(build, sizes, folder):
    """Pairs of seconds for a recorded and a traced step, and how many tensors are traced."""
    with tf.Graph().as_default() as graph, tf.Session() as first, tf.Session() as second:
        (loss, *others), feed = build(tf, sizes)
        for session in (first, second):
            session.run(tf.global_variables_initializer())

        def recorded():
            with record():
                return seconds_per_step(first, [loss, *others], feed)

        tracer = TensorTracer(trace_mode="norm", trace_dir=folder)
        traced = [tracer.trace_cpu(graph, loss, others), *others]
        pairs = [(recorded(), seconds_per_step(second, traced, feed)) for _ in range(ROUNDS + 1)]
        return pairs[1:], len(tracer.read_trace().names)  # the first pair compiles and plans


def compare(variant):
    print(f"{variant:14}{'tensors':>8}{'recorded':>13}{'traced':>10}")
    ratios = []
    for name, build in WORKLOADS.items():
        with tempfile.TemporaryDirectory() as folder:
            pairs, count = measure(build, VARIANTS[variant], folder)
        ratios.append(statistics.median(traced / recorded for recorded, traced in pairs))
        milliseconds = 1e3 * statistics.median(recorded for recorded, _ in pairs)
        print(f"{name:14}{count:8}{milliseconds:10.3f} ms{ratios[-1]:10.2f}", flush=True)
    print(f"{'geometric mean':35}{statistics.geometric_mean(ratios):10.2f}")
    return max(ratios)


if __name__ == "__main__":
    sys.exit(max(map(compare, sys.argv[1:] or ["usual"])) > 1)
