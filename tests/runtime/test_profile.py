import itertools
import json

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.hooks import Timeline
from nbtfdbg.kernels.compiler import compile_listeners
from nbtfdbg.runs.handles import held
from nbtfdbg.runtime import profile
from nbtfdbg.runtime.options import observed

FEEDS = {"x:0": np.ones((4, 8), np.float32)}


@pytest.fixture
def total():
    x = tf.placeholder(tf.float32, [None, 8], name="x")
    return tf.reduce_sum(
        tf.exp(tf.matmul(x, x, transpose_b=True, name="product"), "exp"), name="sum"
    )


@pytest.fixture
def step_stats(total):
    metadata = tf.RunMetadata()
    session, options = tf.Session(), tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE)
    plain = session.run(total, FEEDS)
    for _ in range(2):  # the second replaces the first
        assert session.run(total, FEEDS, options, metadata) == plain
    return metadata.step_stats


def test_run_metadata_has_times_and_bytes(step_stats):
    nodes = [n for n in step_stats.dev_stats[0].node_stats if "Const" not in n.timeline_label]
    assert [(n.timeline_label, n.memory[0].total_bytes) for n in nodes] == [
        ("product = MatMul(x, x)", 64),
        ("exp = Exp(product)", 64),
        ("sum = Sum(exp, sum/reduction_indices)", 4),
    ]
    assert [d.size for d in nodes[0].output[0].tensor_description.shape.dim] == [4, 4]
    for first, second in itertools.pairwise(nodes):
        assert first.all_start_nanos + first.all_end_rel_nanos <= second.all_start_nanos


def test_time_goes_to_the_op_that_took_it_and_compiling_to_none(monkeypatch):
    now = [1]

    def work(seconds, compiling=0):
        now[0] += seconds * 10**9
        for listener in compile_listeners if compiling else ():
            listener("kernel")
        now[0] += compiling * 10**9
        return 1.0

    first = tf.py_func(lambda: work(2), [], tf.float64, name="first")
    second = tf.py_func(lambda _: work(3, compiling=7), [first], tf.float64, name="second")
    profiler = profile.Profiler()
    with monkeypatch.context() as patch:
        patch.setattr(profile.time, "perf_counter_ns", lambda: now[0])
        tf.Session().run(second, options=observed(None, lambda: profiler))
    assert profiler.profile.by_op() == {first.op: (1, 2, 8), second.op: (1, 3, 8)}
    assert (profiler.profile.seconds, profiler.profile.compile_seconds) == (12, 7)
    assert profiler._compile_started not in compile_listeners


def test_a_replay_is_profiled_with_its_loops_and_leaves_no_mark():
    w = tf.Variable(np.ones(5, np.float32))
    _, grown = tf.while_loop(lambda i, v: i < 3, lambda i, v: (i + 1, tf.exp(v, "exp") / 3), [0, w])
    update = w.assign(grown)
    with nbtfdbg.record() as recording, tf.Session() as session:
        session.run(w.initializer)
        values = [session.run(update) for _ in range(3)]
        costs = {op.name: cost for op, cost in held(recording.runs[2]).profile().by_op().items()}
        assert (costs["while/exp"].calls, costs["while/exp"].nbytes) == (3, 20)
        assert np.array_equal(session.run(w), values[2])
    assert np.array_equal(recording.runs[3].tensor(w), values[1]) and not recording.caveats


def test_the_chrome_trace(step_stats):
    def events(phase, *switches):
        trace = json.loads(Timeline(step_stats).generate_chrome_trace_format(*switches))
        return [event for event in trace["traceEvents"] if event["ph"] == phase]

    assert {event["name"] for event in events("X")} == {"MatMul", "Exp", "Const", "Sum"}
    assert [event["name"] for event in events("f")] == ["product", "exp", "sum/reduction_indices"]
    assert not events("s", False) and not events("C")
    live = [event["args"]["bytes"] for event in events("C", False, True)]
    assert 128 <= max(live) <= 136 and live[-1] == 0


def test_tensorflows_timeline_reads_our_statistics(real_tf, step_stats):
    from tensorflow.python.client import timeline

    trace = json.loads(timeline.Timeline(step_stats).generate_chrome_trace_format(show_memory=True))
    assert {"MatMul", "Exp", "Sum"} <= {e["name"] for e in trace["traceEvents"] if e["ph"] == "X"}
