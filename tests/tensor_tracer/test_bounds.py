"""Endless loops and endless steps take bounded memory and disk, and the trace says what is cut."""

import subprocess
import sys

import numpy as np
import pytest

from nbtfdbg import tf
from nbtfdbg.tensor_tracer import TensorTracer, collecting, passes, read_trace
from nbtfdbg.views.traces import view_of

PASSES = 300
ONLY_NAMED = {"excluded_opnames": ".*", "included_opnames": "loop/next$,after"}


def counting_loop():
    def body(i, x):
        return i + 1, tf.identity(tf.add(x, 1.0, name="next"))

    total = tf.while_loop(lambda i, _: i < PASSES, body, [0, tf.zeros([1])], name="loop")[1]
    return tf.negative(total, name="after")


@pytest.mark.parametrize(
    "flags", [{"trace_mode": "full-tensor"}, {"trace_mode": "norm", "compact_trace": False}]
)
@pytest.mark.parametrize("is_cut", [True, False])
def test_a_file_has_a_long_loops_first_and_last_passes(tmp_path, monkeypatch, flags, is_cut):
    if is_cut:
        monkeypatch.setattr(passes, "_MOST_BYTES", 10_000)
    tracer = TensorTracer(trace_dir=tmp_path, **flags, **ONLY_NAMED)
    tf.Session().run(tracer.trace_cpu(tf.get_default_graph(), counting_loop()))
    trace = read_trace(tmp_path)
    kept = trace["loop/next"].ravel().tolist()
    assert kept == [*range(1, len(kept)), PASSES] and abs(trace["after"]) == PASSES
    if is_cut:
        assert 2 < len(kept) < 50
        assert [cut.endswith(f"left out: {PASSES - len(kept)}.") for cut in trace.cuts] == [True]
    else:
        assert len(kept) == PASSES and trace.cuts == []


def test_a_collected_loop_says_that_it_is_cut(monkeypatch):
    monkeypatch.setattr(passes, "_MOST_BYTES", 10_000)
    with TensorTracer(trace_mode="full-tensor", **ONLY_NAMED).collect() as traces:
        tf.Session().run(counting_loop())
    assert traces[0].values["loop/next:0"][-1] == PASSES
    shown = view_of(traces, "full-tensor").text()
    assert "only the first passes and the last are kept" in shown


def test_many_steps_are_thinned_around_the_first_bad_one(monkeypatch):
    monkeypatch.setattr(collecting, "_MOST_BYTES", 10_000)
    x, session = tf.placeholder(tf.float32, [1], name="x"), tf.Session()
    root = tf.sqrt(500.0 - x, name="root")
    with TensorTracer(trace_mode="norm").collect() as traces:
        for step in range(1000):
            session.run(root, {x: [step]})
        for step in range(30):  # fewer steps, but more of them kept
            session.run(x, {x: [step]})
    trace = traces[0]
    assert len(trace.steps) < 40 and {*range(0, 1000, 64), 500, 501, 999} <= {*trace.steps}
    np.testing.assert_array_equal(trace["x"], trace.steps)
    shown = view_of(traces, "norm")
    for phrase in "in 1,000 steps", "of 1,000 steps are kept: one in 64", "step 999", "step 501":
        assert phrase in shown.text() and phrase in shown.html("")


def test_ever_new_fetches_leave_the_training_loop_its_place(monkeypatch):
    monkeypatch.setattr(collecting, "_MOST_SERIES", 4)
    x, session = tf.placeholder(tf.float32, [1], name="x"), tf.Session()
    loss = tf.square(x, name="loss")
    with TensorTracer(trace_mode="norm").collect() as traces:
        for runs in [2, 2, 2, 2, *[0, 1] * 5, *[1] * 6]:  # 0 stands for a step of training
            fetch = x * 2 if runs else loss
            for _ in range(runs or 1):
                session.run(fetch, {x: [3]})
    assert len(traces) == 4
    assert [t["loss"].tolist() for t in traces if "loss:0" in t.names] == [[9] * 5]
    left_out = 24 - sum(len(trace.steps) for trace in traces)
    assert traces[0].cuts[0].endswith(f"left out: {left_out}.")


UNDER_A_CAP = """
import contextlib, resource, sys
import numpy as np, psutil
from nbtfdbg import tf
from nbtfdbg.tensor_tracer import TensorTracer

def cap_memory():  # as `prlimit --data` does, once the kernels are compiled
    most = psutil.Process().memory_info().data + 2**27
    resource.setrlimit(resource.RLIMIT_DATA, (most, resource.RLIM_INFINITY))

def look_on(i):
    if i == 2:
        cap_memory()
    if i == 1000:
        raise KeyboardInterrupt
    return i + 1

def body(i, x):
    following = tf.reshape(tf.py_func(look_on, [i], tf.int64), [])
    return following, tf.identity(tf.add(x, 1.0, name="next"))

start = [np.int64(0), tf.zeros([2**18])]  # a MiB in each pass
endless = tf.while_loop(lambda i, _: i >= 0, body, start, name="loop")[1]
tracer = TensorTracer(trace_mode="part-tensor", trace_dir=sys.argv[1])
with contextlib.suppress(KeyboardInterrupt), tracer.collect() as traces:
    tf.Session().run(tracer.trace_cpu(endless.graph, endless))
for trace in traces[0], tracer.read_trace():
    assert trace.values["loop/next:0"][-1][0] >= 1000 and trace.cuts
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps all of a process's data")
def test_a_loop_that_never_ends_fits_under_a_memory_cap(tmp_path):
    subprocess.run([sys.executable, "-c", UNDER_A_CAP, tmp_path], check=True, timeout=120)
    assert (tmp_path / "trace.all").stat().st_size < 10_000
