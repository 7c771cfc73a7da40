import os
import random
import shutil

import numpy as np
import pytest
from support.dumps import BAD_X, X, files_in, log_model, run_folders
from tensorboard.compat.proto.graph_pb2 import GraphDef

import nbtfdbg
from nbtfdbg import DumpingDebugWrapperSession as Wrapper
from nbtfdbg import WatchOptions, tf
from nbtfdbg.formats import dump_files
from nbtfdbg.runs.handles import held


def dump_training(root, watch=None, use_resource=True):
    m = log_model(use_resource)
    wrapper = Wrapper(m.session, root, lambda *_: watch)
    for x in (X, X, BAD_X, X):
        wrapper.run([m.loss, m.train], {m.x: x})
    wrapper.run(m.loss, {m.x: X})
    return nbtfdbg.open(root)


def blamed(recording):
    return [(finding.op, finding.step) for finding in recording.findings]


@pytest.mark.parametrize("version", ["tf115", "tf2"])
def test_the_golden_session_dumps(shared, version):
    root = shared / f"golden/tfdbg_v1_{version}/dump"
    recording = nbtfdbg.open(root)
    assert blamed(recording) == [("model/log", 1)]
    assert "model/score:0[1,0] = -2.304" in recording.findings[0].message
    first, loop, _ = recording.runs
    np.testing.assert_array_equal(first.tensor("x"), X)
    assert first.stats("loss").mean == pytest.approx(1.5353718)
    assert loop.tensor("loop/double", iteration=1) == pytest.approx(3.8838136)
    assert loop.tensor("label").tolist() == [b"a!", b"bc!"]
    assert blamed(nbtfdbg.open(run_folders(root)[2])) == [("model/log", 0)]


@pytest.mark.parametrize("mode", ["FULL_HEALTH", "FULL_TENSOR"])
def test_the_golden_debug_events(shared, mode):
    recording = nbtfdbg.open(shared / "golden/tfdbg_v2" / mode)
    assert blamed(recording) == [("log", 1), ("Sqrt", 0)]
    assert recording.findings[0].source.text == 'return tf.math.log(v, name="log")'
    stats = recording.runs[1].stats("log")
    assert (stats.size, stats.nan, stats.neg_inf, stats.zeros) == (4, 1, 1, 1)
    if mode == "FULL_TENSOR":
        assert recording.runs[0].tensor("total") == pytest.approx(3.1780539)
        assert recording.findings[0].inputs == (("shifted:0", (0, 0), -1),)
    else:
        assert "only statistics" in recording.caveats[0]
        with pytest.raises(LookupError, match="not its value"):
            recording.runs[0].tensor("total")


@pytest.mark.parametrize("mode", ["CURT_HEALTH", "CONCISE_HEALTH", "FULL_TENSOR", "SHAPE"])
def test_debug_events_of_a_training_loop(tmp_path, real_tf, mode):
    tf2, debugging = real_tf.compat.v2, real_tf.compat.v2.debugging.experimental
    w = tf2.Variable([2.0, 1.0])

    @tf2.function(autograph=False)
    def step(x):
        with tf2.GradientTape() as tape:
            loss = tf2.reduce_sum(tf2.sqrt(x * w, name="root"))
        w.assign_sub(0.1 * tape.gradient(loss, w))
        return loss

    writer = debugging.enable_dump_debug_info(str(tmp_path), mode, circular_buffer_size=-1)
    try:
        for x in (1.0, 1.0, -1.0, 1.0):
            step(tf2.constant([1.0, x]))
        writer.FlushNonExecutionFiles()
        writer.FlushExecutionFiles()
    finally:
        debugging.disable_dump_debug_info()
    recording = nbtfdbg.open(tmp_path)
    assert blamed(recording) == [("root", 2)] * (mode != "SHAPE")
    assert mode != "SHAPE" or "nothing in it was checked" in recording.caveats[0]


@pytest.mark.parametrize("use_resource", [True, False])
def test_a_whole_dump_gives_the_live_verdict(tmp_path, use_resource):
    with nbtfdbg.record() as live:
        recording = dump_training(tmp_path, use_resource=use_resource)
    ((finding,), expected) = recording.findings, live.findings[0]
    assert (finding.message, finding.step) == (expected.message, 2)
    assert (finding.source[1:], finding.source.text) == (expected.source[1:], expected.source.text)
    np.testing.assert_array_equal(recording.runs[1].tensor("w"), live.runs[2].tensor("w"))
    assert recording.runs[1].stats("sq") == live.runs[2].stats("sq")


@pytest.mark.parametrize(
    ("watch", "op", "caveat"),
    [
        (WatchOptions(None, "model"), "model/log", "lacks some fetches"),
        (WatchOptions(None, "model/log|loss"), "model/log", "lacks some fetches"),
        (WatchOptions(None, "loss"), "loss", "lacks some fetches"),
        (WatchOptions("DebugNumericSummary"), "model/log", "only statistics"),
        (WatchOptions("DebugNanCount"), "model/log", "NaN counts"),
    ],
)
def test_a_narrow_dump_gives_what_it_can(tmp_path, watch, op, caveat):
    recording = dump_training(tmp_path, watch)
    assert blamed(recording) == [(op, 2)]
    assert caveat in " ".join(recording.caveats)


def test_masks_and_infinite_variables_are_no_faults(tmp_path):
    x = tf.placeholder(tf.float32, [2], name="x")
    best = tf.Variable(np.inf, name="best")
    masked = tf.nn.softmax(x + [0, -np.inf])  # noqa: RUF005
    safe = tf.where(x > 0, tf.log(x), x)
    session = tf.Session()
    session.run(best.initializer)
    Wrapper(session, tmp_path).run([masked, safe, best], {x: [1, -1]})
    recording = nbtfdbg.open(tmp_path)
    assert recording.findings == [] and recording.notes


def test_loops_keep_their_iterations(tmp_path):
    def inner(j, b):
        return j + 1, tf.log(b, name="log")

    def outer(i, a):
        return i + 1, tf.while_loop(lambda j, _: j < 2, inner, [0, a], name="inner")[1]

    end = tf.while_loop(lambda i, _: i < 3, outer, [0, 10.0], name="outer")[1]
    Wrapper(tf.Session(), tmp_path).run(end)
    recording = nbtfdbg.open(tmp_path)
    (finding,) = recording.findings
    assert (finding.op, finding.iteration) == ("outer/inner/log", (1, 1))
    assert recording.runs[0].tensor(finding.op, (0, 1)) == pytest.approx(np.log(np.log(10)))


def test_bad_data_and_errors(tmp_path):
    m = log_model()
    wrapper = Wrapper(m.session, tmp_path)
    wrapper.run(m.loss, {m.x: X * np.nan})
    wrapper.run(tf.gather(m.x, 5, name="pick"), {m.x: X})
    data, error = nbtfdbg.open(tmp_path).findings
    assert (data.op, data.op_type) == ("x", "Placeholder")
    assert (error.kind, error.op) == ("error", "pick")


def test_a_dump_is_healthy_only_if_all_of_it_was_checked(tmp_path):
    x = tf.placeholder(tf.float32, [2])
    Wrapper(tf.Session(), tmp_path / "whole").run(x * 2, {x: [1, 2]})
    Wrapper(
        tf.Session(), tmp_path / "empty", watch_fn=lambda *_: ("DebugIdentity", "none", None)
    ).run(x * 2, {x: [1, np.nan]})
    w = tf.Variable(1.0)
    session, update = tf.Session(), w.assign_add(1.0)
    session.run(w.initializer)
    training = Wrapper(session, tmp_path / "training")
    for _ in range(3):
        training.run(update)
    whole, empty, trained = (nbtfdbg.open(tmp_path / n) for n in ("whole", "empty", "training"))
    assert (whole.status, empty.status, trained.status) == ("HEALTHY", *["PARTLY CHECKED"] * 2)
    assert "has no values" in empty.caveats[0] and "stay finite" in trained.caveats[0]
    assert "takes 3 training steps" not in str(trained)


def test_opening_reads_no_values_and_a_growing_dump_says_so(tmp_path, monkeypatch):
    seen = []
    peek = tf.py_func(lambda one: seen.append(nbtfdbg.open(tmp_path).caveats) or one, [1], tf.int32)
    Wrapper(tf.Session(), tmp_path).run(peek)
    assert "unfinished" in seen[0][0] and nbtfdbg.open(tmp_path).caveats == []
    dump_training(tmp_path)
    read, read_tensor = [], dump_files.read_tensor
    monkeypatch.setattr(dump_files, "read_tensor", lambda p: read.append(p) or read_tensor(p))
    recording = nbtfdbg.open(tmp_path)
    assert len(read) <= len(held(recording).store.series)
    assert blamed(recording) == [("model/log", 2)] and "2 separate dumps" in recording.caveats[-1]


@pytest.mark.parametrize("sample", ["tfdbg_v1_tf2/dump", "tfdbg_v2/FULL_TENSOR"])
def test_any_file_may_be_cut_short(shared, tmp_path, sample):
    root, rng = tmp_path / "dump", random.Random(0)
    shutil.copytree(shared / "golden" / sample, root, copy_function=shutil.copyfile)
    files = sorted(path for path in files_in(root) if path.suffix != ".metadata")
    chosen = [path for path in files if "_Debug" not in path.name or "log_0_DebugId" in path.name]
    whole = nbtfdbg.open(root).caveats
    for path in chosen:
        content = path.read_bytes()
        path.write_bytes(content[: rng.randrange(1, len(content) - 1)])
        recording = nbtfdbg.open(root)
        assert recording._repr_mimebundle_() and recording.runs
        assert recording.caveats != whole or "feed_keys" in path.name, path
        path.write_bytes(content)


@pytest.mark.parametrize("name", [b"\xff.py", b"a\0b", b"dev/zero"])
def test_a_source_file_may_have_any_name(tmp_path, name):
    dump_training(tmp_path / "dump")
    for path in tmp_path.rglob(f"{dump_files.GRAPH_PREFIX}*"):  # as a dump that has no text is
        event = dump_files.read_event(path, "graph_def")
        graph = GraphDef.FromString(event.graph_def)
        del graph.debug_info.traces["source:0"]
        graph.debug_info.files[0] = own = "x" * 20
        named = name.rjust(len(own), b"/")
        event.graph_def = graph.SerializeToString().replace(own.encode(), named)
        path.write_bytes(event.SerializeToString())
    (finding,) = nbtfdbg.open(tmp_path / "dump").findings
    assert finding.op == "model/log" and finding.source.text == ""
    assert finding.source.filename.endswith(os.fsdecode(name))


def test_an_op_whose_stored_input_has_another_shape_is_still_blamed(tmp_path):
    x = tf.placeholder(tf.float32, name="x")
    logs = tf.log(tf.square(x, name="squares"), name="logs")
    wrapper = Wrapper(tf.Session(), tmp_path)
    wrapper.run(logs, {x: [0, 1]}), wrapper.run(logs, {x: np.ones((2, 2, 2))})
    first, second = (next(run.rglob("squares_0_*")) for run in run_folders(tmp_path))
    first.write_bytes(second.read_bytes())
    assert blamed(nbtfdbg.open(tmp_path)) == [("logs", 0)]


def test_what_is_no_dump(tmp_path):
    with pytest.raises(ValueError, match="or a tfdbg"):
        nbtfdbg.open(tmp_path)
    with pytest.raises(FileNotFoundError):
        nbtfdbg.open(tmp_path / "missing")


def test_wrappers_that_take_turns_make_one_dump(tmp_path):
    for _ in range(2):
        m = log_model()
        training, testing = Wrapper(m.session, tmp_path), Wrapper(m.session, tmp_path)
        for _ in range(3):
            training.run(m.train, {m.x: X}), training.run(m.train, {m.x: X})
            testing.run(m.loss, {m.x: X})
    latest = nbtfdbg.open(tmp_path, dump=-1)
    assert len(latest.runs) == 9 and "2 separate dumps" in latest.caveats[-1]


def test_an_update_that_spoils_a_resource_variable_is_blamed_in_its_own_step(tmp_path):
    w = tf.Variable(np.ones(3, "float16"), name="w")
    x = tf.placeholder(tf.float16, [3], name="x")
    loss = tf.reduce_sum(x * w, name="loss")
    train = tf.train.AdamOptimizer().minimize(loss)  # whose epsilon is 0 in float16
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    with nbtfdbg.record() as live:
        wrapper = Wrapper(session, tmp_path)
        for _ in range(2):
            wrapper.run([loss, train], {x: [1, 0, 1]})
    (expected,) = live.findings
    for path in tmp_path, run_folders(tmp_path)[0]:  # It needs no later run.
        (found,) = nbtfdbg.open(path).findings
        assert (found.step, found.op, found.message) == (0, expected.op, expected.message)
    assert nbtfdbg.open(tmp_path).runs[0].tensor("w").tolist() == [1, 1, 1]

    for folder in list(tmp_path.glob("*/_nbtfdbg_*_updates")):  # which TensorFlow does not write
        shutil.rmtree(folder)
    (found,) = nbtfdbg.open(tmp_path).findings
    assert (found.step, found.op) == (0, expected.op) and "minimize" in found.source.text
