import collections
import errno
import gc
import logging
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.runtime.observer import watchers
from nbtfdbg.tensor_tracer import TensorTracer, read_tensor_tracer_event_file, read_trace

FEED = {"x:0": [3.0, -4.0]}


@pytest.fixture
def x():
    return tf.placeholder(tf.float32, [2], name="x")


@pytest.fixture
def trace(tmp_path):
    """Traces the fetches into `tmp_path`, runs them once for each feed, and gives the arrays."""

    def trace(fetches, *feeds, **flags):
        tracer = TensorTracer(trace_dir=tmp_path, **flags)
        traced = tracer.trace_cpu(tf.get_default_graph(), fetches)
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            for feed in feeds or [FEED]:
                session.run(traced, feed)
        return tracer.read_trace()

    return trace


def training():
    tf.set_random_seed(1)
    data = tf.random_normal([8, 6], name="data")
    w = tf.Variable(tf.random_normal([6, 4]), name="w")
    old = tf.Variable(tf.ones([4]), use_resource=False, name="old")
    hidden = tf.nn.relu(tf.transpose(tf.reshape(tf.matmul(data, w) + old, [4, 8])))
    loss = tf.reduce_mean(tf.square(tf.tile(hidden, [2, 1])[1:] - 1))
    return loss, tf.train.AdamOptimizer(0.1).minimize(loss, tf.train.get_or_create_global_step())


@pytest.mark.parametrize("level", [1, 3, 7])
def test_a_traced_training_has_the_same_bits_and_the_norms_of_its_tensors(tmp_path, level):
    loss, train = training()
    initialize = tf.global_variables_initializer()
    tracer = TensorTracer(trace_dir=tmp_path, trace_level=level)
    traced = tracer.trace_cpu(loss.graph, loss, train)

    def losses(fetch):
        with tf.Session() as session:
            session.run(initialize)
            return [session.run([fetch, train])[0] for _ in range(4)]

    with nbtfdbg.record() as recording:
        plain = losses(loss)
    assert not tracer.read_trace().steps.size and losses(traced) == plain
    with nbtfdbg.record():
        losses(traced)
    trace = tracer.read_trace()
    np.testing.assert_allclose(trace.numbers[:4], trace.numbers[4:], rtol=1e-6)
    computed = [name for name in trace.names if trace[name][0] != -1]
    assert len(computed) >= 4
    for name in computed:
        norms = [np.linalg.norm(np.float64(run.tensor(name))) for run in recording.runs[1:]]
        np.testing.assert_allclose(trace[name][:4], norms, rtol=1e-5, err_msg=name)


def test_fetches_keep_their_structure():
    pair = collections.namedtuple("Pair", "a b")
    for wrap in (lambda t: t, lambda t: [t], lambda t: (t, t), lambda t: pair(t, t)):
        with tf.Graph().as_default() as graph, tf.Session() as session:
            given = wrap(tf.constant(2.0))
            fetches = TensorTracer().trace_cpu(graph, given)
            assert type(fetches) is type(given) and fetches != given
            assert session.run(fetches) == wrap(2.0)


def test_refusals_leave_the_graph_ready_for_one_good_call(x, tmp_path):
    for bad in (None, [], {"x": x}, x.op, [x, x.op], "x:0"):
        with pytest.raises(RuntimeError, match="tensor_fetches must be"):
            TensorTracer().trace_cpu(x.graph, bad)
    with pytest.raises(ValueError, match="another graph"):
        TensorTracer().trace_cpu(tf.Graph(), x)
    with pytest.raises(ValueError, match="needs a trace_dir"):
        TensorTracer(trace_mode="summary").trace_cpu(x.graph, x)
    with pytest.raises(ValueError, match="at least 1"):
        TensorTracer().trace_tpu(x.graph, x, num_replicas=0)
    (tmp_path / "file").touch()
    with pytest.raises(FileExistsError):
        TensorTracer(trace_dir=tmp_path / "file").trace_cpu(x.graph, x)
    tracer = TensorTracer()
    assert tracer.trace_cpu(x.graph, x) is not x
    with pytest.warns(RuntimeWarning, match="traced already"):
        assert TensorTracer().trace_cpu(x.graph, x) is x
    assert tracer.host_call_deps_and_fn() == {} and tracer.report_proto_path() is None
    for method in (tracer.report_proto, tracer.read_trace):
        with pytest.raises(ValueError):
            method()


def test_by_default_the_trace_goes_to_stderr_and_the_report_to_the_log(
    x, capsys, caplog, monkeypatch, tmp_path
):
    tracer = TensorTracer()
    monkeypatch.setenv("TENSOR_TRACER_FLAGS", f"--trace_mode=max-abs --dump_graphs={tmp_path}")
    with caplog.at_level(logging.INFO):
        traced = tracer.trace_cpu(x.graph, -x)
    tf.Session().run(tf.group(traced + 1), FEED)
    assert capsys.readouterr().err == "#replica-id: 0 \n [4 4] \n\n"
    assert "[>>>TT>>>] trace-mode: max-abs" in caplog.text
    before, after = (
        (tmp_path / f"graph_{when}_tt.pbtxt").read_text() for when in ("before", "after")
    )
    assert '"Neg"' in before and traced.op.name not in before and traced.op.name in after


def test_what_is_not_computed_or_not_used_is_minus_one(x, trace):
    best = tf.nn.top_k(x, name="top").values
    chosen = tf.cond(x[0] > 0, lambda: tf.abs(best, name="yes"), lambda: tf.exp(x, name="no")[:1])
    found = trace(chosen, FEED, {x: [0, 0]})
    assert found["cond/yes"].tolist() == [3, -1] and found["top:1"].tolist() == [-1, -1]
    assert found["cond/no"].tolist() == [-1, np.float32(2**0.5)]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, [40]),
        ({"compact_trace": False}, [[10], [20], [40]]),
        ({"trace_mode": "full-tensor"}, [[6, -8], [12, -16], [24, -32]]),
    ],
)
def test_a_loop_gives_its_last_pass_or_a_record_for_each(x, trace, flags, expected):
    def body(i, v):
        return i + 1, tf.identity(tf.add(v, v, name="twice"))

    found = trace(tf.while_loop(lambda i, v: i < 3, body, [0, x]), **flags)
    assert found["while/twice"].tolist() == expected


@pytest.mark.parametrize("mode", ["full-tensor", "full_tensor_summary", "norm"])
def test_any_numeric_dtype_and_rank_is_read_back(trace, mode):
    cube = np.arange(-14, 14).reshape(2, 7, 2)
    arrays = [cube, cube > 0, np.float16(cube), cube / 3, np.complex64(cube * (1 + 2j))]
    arrays += [np.zeros((2, 0)), np.float32(0.5), cube.astype(tf.bfloat16.as_numpy_dtype)]
    feed = {tf.placeholder(array.dtype, array.shape): array for array in arrays}
    found = trace(list(feed), feed, trace_mode=mode, included_optypes="Placeholder")
    for tensor, array in feed.items():
        expected = np.linalg.norm(np.complex128(array).ravel()) if mode == "norm" else array
        (actual,) = np.complex128(found[tensor.name])
        assert actual.shape == np.shape(expected)
        np.testing.assert_allclose(actual, np.complex128(expected), rtol=1e-6)


def test_only_included_cores_print(x, trace):
    assert trace(-x, trace_mode="full-tensor", included_cores="1,2").names == []


@pytest.mark.parametrize(
    ("depth", "names"), [(0, ["log:0"]), (1, ["log:0", "n:0"]), (2, ["log:0", "n:0", "x:0"])]
)
def test_trace_back_prints_the_origin_and_its_inputs(x, trace, depth, names):
    loss = tf.square(tf.log(tf.negative(x, name="n"), name="log"))
    feeds = [{x: [-1, -2]}, FEED]
    found = trace(loss, *feeds, trace_mode="trace-back-if-nan", trace_stack_size=depth)
    assert found.names == names
    np.testing.assert_allclose(found["log"], [[np.nan, np.log(4)]], rtol=1e-6)


def test_trace_back_names_a_bad_feed(x, trace):
    assert trace(-x, {x: [1, np.inf]}, trace_mode="trace-back-if-nan").names == ["x:0"]


def test_history_reports_large_changes(x, tmp_path, capsys):
    traced = TensorTracer(trace_mode="history", inspect_trace=True).trace_cpu(x.graph, x)
    with tf.Session() as session:
        for value in (2, 2.25, 4, np.nan):
            session.run(traced, {x: [0, value]})
    changes = [
        line.split("--> ")[1] for line in capsys.readouterr().err.split("\n") if "-->" in line
    ]
    assert changes == ["-1 2 3", "2.25 4 1.75", "4 nan nan"]


def test_inspection_of_numbers_by_core(x, trace, tmp_path):
    assert trace(x, inspect_trace=True, collect_summary_per_core=True)["x"].tolist() == [5]
    assert " core: 0 , step: 0 , x:0 --> 5\n" in (tmp_path / "compact_trace.0").read_text()


def test_whole_tensors_as_events_are_numbered_by_the_global_step(x, trace, tmp_path):
    step = tf.assign_add(tf.train.get_or_create_global_step(), 10)
    found = trace(
        [tf.negative(x, name="a.b/c"), step], FEED, FEED, trace_mode="full_tensor_summary"
    )
    assert found.steps.tolist() == [0, 10] and found["a.b/c"].tolist() == [[-3, 4]] * 2
    assert read_trace(tmp_path).names == found.names == ["x:0", "a.b/c:0"]
    (steps,) = read_tensor_tracer_event_file(next(tmp_path.glob("events*")))
    assert [array.shape for array in steps[10].values()] == [(1, 2), (1, 2)]


def test_the_fingerprint_names_a_folder_and_none_suppresses_the_report(tmp_path):
    def fingerprint(size, **flags):
        with tf.Graph().as_default() as graph:
            tracer = TensorTracer(
                trace_mode="summary", trace_dir=tmp_path, use_fingerprint_subdirectory=True, **flags
            )
            tracer.trace_cpu(graph, [tf.placeholder(tf.float32, [2]) for _ in range(size)])
        return tracer.report_proto().fingerprint

    assert fingerprint(1) == fingerprint(1) != fingerprint(2, report_file="None")
    counts = sorted(len(list(folder.glob("*report_pb*"))) for folder in tmp_path.iterdir())
    assert counts == [0, 2] and list((tmp_path / fingerprint(1)).glob("events*"))


def on_tpu(tracer, tensor, **replicas):
    tensor.op.attrs["_tpu_replicate"] = "cluster"
    return tracer.trace_tpu(tensor.graph, tensor, **replicas)


@pytest.mark.parametrize(
    ("replicas", "counts", "label"),
    [({"num_replicas": 20}, (20, 8, 3), "0"), ({}, (None, None, None), "unknown")],
)
def test_trace_tpu_reports_its_replicas_and_runs_here(x, tmp_path, replicas, counts, label):
    tracer = TensorTracer(trace_mode="part-tensor", trace_dir=tmp_path, report_file=tmp_path / "r")
    tf.Session().run(on_tpu(tracer, -x, **replicas), FEED)
    report = (tmp_path / "r").read_text()
    for name, count in zip(("replicas", "replicas-per-host", "hosts"), counts):
        assert f"num-{name}: {count}\n" in report
    assert "device: tpu" in report and ("tt_replica_id" in report) == bool(replicas)
    assert (tmp_path / "trace.all").read_text() == f'"Neg:0" [2] @ {label} \n [-3 4] \n\n'


@pytest.mark.parametrize("flush", [False, True])
@pytest.mark.parametrize(
    ("mode", "key", "value"),
    [("summary", "tensor_tracer_summary", [[[4, 5]]]), ("full_tensor_summary", "Neg:0", [[-3, 4]])],
)
def test_each_run_is_written_once_with_or_without_the_host_call(
    x, tmp_path, mode, key, value, flush
):
    tracer = TensorTracer(trace_mode=mode, trace_dir=tmp_path, flush_summaries=flush)
    traced = on_tpu(tracer, -x, num_replicas=8)
    write, tensors = tracer.host_call_deps_and_fn()["tensor_tracer_host_call"]
    assert {name: t.shape for name, t in tensors.items()} == {"step": [1], key: np.shape(value)}
    with tf.Session() as session:
        session.run(traced, FEED)
        session.run([traced, write(**tensors)], FEED)
        arrays = session.run(tensors, FEED)
    assert arrays[key].tolist() == value and len(tracer.read_trace().steps) == 2 + flush
    write(**arrays)
    assert tracer.read_trace()["Neg"].tolist() == [np.ravel(value).tolist()] * 3


def test_a_folder_is_appended_to_and_a_cut_file_gives_its_whole_runs(trace, tmp_path):
    for value in (1, 2):
        tf.reset_default_graph()
        x = tf.placeholder(tf.float32, [1], name="x")
        assert trace(x, {x: [value]}, report_file=tmp_path / "r")["x"].tolist() == [value]
    with (tmp_path / "compact_trace.0").open("a") as file:
        file.write("#replica-id: 0 \n [3")
    with pytest.warns(RuntimeWarning, match="cut short"):
        assert read_trace(tmp_path)["x"].tolist() == [1, 2]
    with (tmp_path / "compact_trace.0").open("a") as file:
        file.write(" 4] \n\n")
    with pytest.raises(ValueError, match="cannot be read as one trace"):
        read_trace(tmp_path)
    (tmp_path / "compact_trace.0").unlink()
    with pytest.raises(FileNotFoundError, match="has no compact_trace"):
        read_trace(tmp_path)


def test_a_full_disk_stops_the_trace_and_not_the_program(x, tmp_path):
    def refuse(text):
        raise OSError(errno.ENOSPC, "No space left on device")

    tracer = TensorTracer(trace_dir=tmp_path)
    traced = tracer.trace_cpu(x.graph, -x)
    tracer._output._append = refuse
    with tf.Session() as session, pytest.warns(RuntimeWarning, match="No space") as caught:
        assert [session.run(traced, FEED).tolist() for _ in range(3)] == [[-3, 4]] * 3
    assert len(caught) == 1


def test_a_failed_run_raises_its_own_error_and_leaves_no_row(x, tmp_path):
    tracer = TensorTracer(trace_dir=tmp_path)
    traced = tracer.trace_cpu(x.graph, tf.check_numerics(tf.log(x), "bad"))
    with pytest.raises(tf.errors.InvalidArgumentError, match="bad"):
        tf.Session().run(traced, FEED)
    assert not tracer.read_trace().steps.size


def test_sessions_on_several_threads_write_whole_rows(x, tmp_path):
    tracer = TensorTracer(trace_dir=tmp_path)
    traced = tracer.trace_cpu(x.graph, -x)

    def work(value):
        with tf.Session(graph=x.graph) as session:
            for _ in range(100):
                session.run(traced, {x: [value, 0]})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, (1, 2, 3)))
    rows = collections.Counter(map(tuple, tracer.read_trace().numbers[..., 0].tolist()))
    assert rows == {(value, value): 100 for value in (1, 2, 3)}


def test_a_traced_graph_can_be_freed(tmp_path):
    with tf.Graph().as_default() as graph, tf.Session() as session:
        session.run(TensorTracer(trace_dir=tmp_path).trace_cpu(graph, -tf.ones([2])))
    reference = weakref.ref(graph)
    del graph, session
    gc.collect()
    assert reference() is None


def test_collect_traces_each_series_of_runs_and_changes_no_graph():
    x = tf.placeholder(tf.float32, [None], name="x")
    y, session = tf.log(x, name="y"), tf.Session()
    with TensorTracer(trace_mode="trace-back-if-nan").collect() as traces:
        for value in (1, 0, -1):
            session.run(y, {x: [value]})
            session.run([])
        session.run(x, {x: [1]})
    assert [each.names for each in traces] == [["x:0", "y:0"], ["x:0"]]
    assert traces[0]["y"].tolist() == [0, 1, 1] and traces[0].values["y:0"] == [[-np.inf]]
    assert len(x.graph.get_operations()) == 2 and not watchers
