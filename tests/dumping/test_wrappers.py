import errno
import gc
import os
import re
import threading
import types
import warnings

import numpy as np
import pytest
from support.dumps import X, dumped_nodes, files_in, last_dump, log_model, run_folders
from tensorboard.compat.proto.config_pb2 import CallableOptions
from tensorboard.compat.proto.event_pb2 import Event

import nbtfdbg
from nbtfdbg import DebugDumpDir, SessionWrapper, WatchOptions, dumping, tf
from nbtfdbg import DumpingDebugWrapperSession as Wrapper
from nbtfdbg.dumping import disk
from nbtfdbg.formats import dump_files


@pytest.fixture
def m():
    return log_model()


def test_the_layout_is_tfdbgs(m, tmp_path):
    wrapper = Wrapper(m.session, tmp_path, log_usage=False)
    loss = wrapper.run({"loss": m.loss}, {m.x: X})["loss"]
    (folder,) = run_folders(tmp_path)
    assert re.fullmatch(r"run_\d{16}_0", folder.name)
    core, device, feeds, fetches = sorted(path.name for path in folder.iterdir())
    assert re.fullmatch(r"_tfdbg_core_metadata_sessionrun0{13}1_\d{16}", core)
    assert device == "_tfdbg_device_,job_localhost,replica_0,task_0,device_CPU_0"
    assert (feeds, fetches) == ("_tfdbg_feed_keys_info_", "_tfdbg_fetches_info_")
    (file,) = (folder / device / "model").glob("log_0_DebugIdentity_*")
    event = Event.FromString(file.read_bytes())
    assert event.wall_time == int(file.name.rpartition("_")[2])
    (value,) = event.summary.value
    assert (value.tag, value.node_name) == ("model/log", "model/log:0:DebugIdentity")
    assert value.metadata.plugin_data.plugin_name == "debugger"
    dump = last_dump(tmp_path)
    assert dump.core_metadata == (-1, 1, 0, ["x:0"], ["loss:0"], [])
    assert dump.run_fetches_info == repr({"loss": m.loss})
    assert dump.run_feed_keys_info == repr({m.x: X}.keys())
    assert dump.get_tensors("loss", 0, "DebugIdentity") == [loss]
    np.testing.assert_array_equal(dump.get_tensors("_arg_x_0_0", 0, "DebugIdentity"), [X])
    assert not dump.debug_watch_keys("x")


def test_a_compiled_regex_keeps_its_flags(m, tmp_path):
    watch = WatchOptions(node_name_regex_allowlist=re.compile("LOSS$", re.IGNORECASE))
    Wrapper(m.session, tmp_path, watch_fn=lambda *_: watch).run(m.loss, {m.x: X})
    assert last_dump(tmp_path).debug_watch_keys("loss") == ["loss:0:DebugIdentity"]


def test_bad_arguments(m, tmp_path):
    (tmp_path / "notes").touch()
    for root in (tmp_path, tmp_path / "notes"):
        with pytest.raises(ValueError, match="Cannot dump into"):
            Wrapper(m.session, root)
    with pytest.raises(TypeError, match="session"):
        Wrapper("session", tmp_path / "a")
    with pytest.raises(TypeError, match="callable"):
        Wrapper(m.session, tmp_path / "a", watch_fn=3)
    with pytest.raises(ValueError, match="disk_budget"):
        Wrapper(m.session, tmp_path / "a", disk_budget=-1)
    with pytest.raises(TypeError, match="WatchOptions"):
        Wrapper(m.session, tmp_path / "a", lambda *_: 3).run(m.w)


def test_a_root_is_made_and_can_be_used_again(m, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for _ in range(2):
        Wrapper(m.session, "~/a b/c/", watch_fn=lambda *_: None).run(m.w)
    assert [folder.name[-2:] for folder in run_folders(tmp_path / "a b/c")] == ["_0", "_0"]


def test_bypassed_runs_are_counted_and_not_dumped(m, tmp_path):
    wrapper = Wrapper(m.session, tmp_path, thread_name_filter="Main")
    assert wrapper.run({"a": []}) == {"a": []} and wrapper.run([]) == []
    thread = threading.Thread(target=wrapper.run, args=[m.w], name="NotMain")
    thread.start()
    thread.join()
    assert wrapper.increment_run_call_count() is None
    assert wrapper.run_call_count == 4 and not run_folders(tmp_path)
    wrapper.run(m.w)
    assert run_folders(tmp_path)[0].name.endswith("_0")


def test_errors(m, tmp_path):
    checked = tf.check_numerics(m.loss, "loss", name="checked")
    error = Wrapper(m.session, tmp_path).run(checked, {m.x: -X})
    assert isinstance(error, tf.errors.InvalidArgumentError) and "loss" in dumped_nodes(tmp_path)
    wrapper = Wrapper(m.session, tmp_path, pass_through_operrors=True)
    with pytest.raises(tf.errors.InvalidArgumentError):
        wrapper.run(checked, {m.x: -X})
    for fetch, kind in [("nothing:0", ValueError), (None, TypeError)]:
        with pytest.raises(kind):
            wrapper.run(fetch)
        assert len(list(run_folders(tmp_path)[-1].iterdir())) == 2


def test_options_can_be_reused(m, tmp_path):
    wrapper, options = Wrapper(m.session, tmp_path), tf.RunOptions()
    for _ in range(2):
        wrapper.run(m.loss, {m.x: X}, options)
    assert options == tf.RunOptions()
    assert len({len(files_in(folder)) for folder in run_folders(tmp_path)}) == 1


def test_callables(m, tmp_path):
    wrapper, loss = Wrapper(m.session, tmp_path), m.session.run(m.loss, {m.x: X})
    assert wrapper.make_callable(m.loss, [m.x])(X, options=tf.RunOptions()) == loss
    assert last_dump(tmp_path).run_fetches_info == last_dump(tmp_path).run_feed_keys_info == "None"
    wanted = CallableOptions(feed=["x:0"], fetch=["loss:0"])
    call = wrapper._make_callable_from_options(wanted)
    assert call(X) == call(X) == [loss]
    assert [DebugDumpDir(f).size > 3 for f in run_folders(tmp_path)] == [True] * 3
    with pytest.raises(ValueError, match="not both"):
        wrapper.run(None, callable_runner=call, callable_options=wanted)
    with pytest.raises(ValueError, match="its own fetches"):
        wrapper.run(m.loss, callable_runner=call)


def test_the_other_members(m, tmp_path):
    wrapper = Wrapper(m.session, tmp_path)
    assert (wrapper.graph, wrapper.session, wrapper.sess_str) == (m.session.graph, m.session, b"")
    assert wrapper.graph_def == m.session.graph_def
    assert [(d.name, d.device_type) for d in wrapper.list_devices()] == [(dump_files.DEVICE, "CPU")]
    assert wrapper.reset("") is None
    for call, kind in [
        (wrapper.reset, TypeError),
        (wrapper.should_stop, ValueError),
        (lambda: wrapper.partial_run_setup([]), NotImplementedError),
        (lambda: wrapper.partial_run("", []), NotImplementedError),
    ]:
        with pytest.raises(kind):
            call()
    wrapper.run_step_fn(lambda step: (step.session.run(m.w), step.run_with_hooks(m.w)))
    for _ in range(2):
        with wrapper:
            m.loss.eval({m.x: X})
    assert len(run_folders(tmp_path)) == 3
    (url,) = wrapper.prepare_run_debug_urls(m.w, None)
    assert url == f"file://{run_folders(tmp_path)[3]}"
    Wrapper(m.session, tmp_path)
    gc.collect()
    wrapper.run(m.w)
    wrapper.close()
    with pytest.raises(RuntimeError, match="closed"):
        wrapper.run(m.w)


class Scripted(dumping.BaseDebugWrapperSession):
    def __init__(self, session, start, init="proceed"):
        self.start, self.init = start, init
        super().__init__(session)

    def on_session_init(self, request):
        self.given = request.session
        return dumping.OnSessionInitResponse(self.init)

    def on_run_start(self, request):
        self.request = request
        return self.start

    def on_run_end(self, request):
        self.ending = request
        return dumping.OnRunEndResponse()


@pytest.mark.parametrize("action", ["debug_run", "profile_run", "non_debug_run"])
def test_callbacks(m, tmp_path, action):
    start = dumping.OnRunStartResponse(action, [f"file://{tmp_path}/a"], "DebugNanCount", "loss")
    wrapper = Scripted(m.session, start)
    assert wrapper.run(m.loss, {m.x: X}) == m.session.run(m.loss, {m.x: X})
    assert wrapper.given is m.session and wrapper.ending.performed_action == action
    assert (wrapper.request.fetches, wrapper.request.run_call_count) == (m.loss, 1)
    assert (tmp_path / "a").exists() == (action == "debug_run")
    if action == "debug_run":
        assert DebugDumpDir(tmp_path / "a").debug_watch_keys("loss") == ["loss:0:DebugNanCount"]
        assert wrapper.ending.client_graph_def == m.session.graph_def
        assert wrapper.run(m.loss) is wrapper.ending.tf_error is not None
    if action == "profile_run":
        assert wrapper.ending.run_metadata.step_stats.dev_stats
        with pytest.raises(tf.errors.InvalidArgumentError):
            wrapper.run(m.loss)


def test_wrong_responses(m):
    for init, kind in [("remote_instr_loop", NotImplementedError), ("what", ValueError)]:
        with pytest.raises(kind):
            Scripted(m.session, None, init)
    respond = dumping.OnRunStartResponse
    for start, kind in [(None, TypeError), (respond("what", []), ValueError)]:
        with pytest.raises(kind):
            Scripted(m.session, start).run(m.w)
    with pytest.raises(ValueError, match="file://"):
        Scripted(m.session, respond("debug_run", ["elsewhere"])).run(m.w)


def test_wrappers_and_hooks_nest_and_change_no_result(m, tmp_path):
    expected = m.session.run(m.loss, {m.x: X})
    hook = nbtfdbg.DumpingDebugHook(tmp_path / "hook")
    filtered = nbtfdbg.DumpingDebugHook(tmp_path / "none", thread_name_filter="Other")
    inner = SessionWrapper(Wrapper(m.session, tmp_path / "inner"), [hook, filtered])
    outer = Wrapper(Wrapper(inner, tmp_path / "middle"), tmp_path / "outer")
    with nbtfdbg.record() as recording:
        assert outer.run(m.loss, {m.x: X}) == expected
    assert len(recording.runs) == 1 and not outer.should_stop()
    for name in ("hook", "inner", "middle", "outer"):
        assert last_dump(tmp_path / name).get_tensors("loss", 0, "DebugIdentity") == [expected]
    assert not run_folders(tmp_path / "none")


def test_a_monitored_session_can_be_wrapped(m, tmp_path):
    with nbtfdbg.MonitoredSession() as session:
        wrapper = Wrapper(session, tmp_path)
        wrapper.run(m.train, {m.x: X})
        assert not wrapper.should_stop() and "model/log" in dumped_nodes(tmp_path)


@pytest.mark.parametrize(
    ("watch", "nodes"),
    [
        (WatchOptions(node_name_regex_whitelist="model/(s|l)"), {"model/score", "model/log"}),
        (WatchOptions([], "model", op_type_regex_allowlist="Log|Square"), {"model/log"}),
        (("DebugIdentity", "loss|sq", None, "float32"), {"loss", "sq"}),
        (WatchOptions(None, "log"), set()),
    ],
)
def test_filters(m, tmp_path, watch, nodes):
    Wrapper(m.session, tmp_path, lambda *_: watch).run(m.loss, {m.x: X})
    assert {name for name in dumped_nodes(tmp_path) if "ReadVariable" not in name} == nodes


def test_both_spellings_can_be_read():
    options = WatchOptions(op_type_regex_whitelist="A")
    assert options.op_type_regex_allowlist == options.op_type_regex_whitelist == "A"


@pytest.mark.parametrize("debug_op", ["DebugWhat", "DebugNumericSummary", "DebugIdentity(a=1)"])
def test_a_watch_that_cannot_be_had(tmp_path, debug_op):
    text, session = tf.constant("a", name="text"), tf.Session()
    error = Wrapper(session, tmp_path, lambda *_: WatchOptions(debug_op)).run(text)
    assert isinstance(error, tf.errors.FailedPreconditionError)
    tolerant = WatchOptions([debug_op, "DebugIdentity"], tolerate_debug_op_creation_failures=True)
    assert Wrapper(session, tmp_path, lambda *_: tolerant).run(text) == b"a"
    assert last_dump(tmp_path).debug_watch_keys("text") == ["text:0:DebugIdentity"]


def test_an_uninitialized_variable(tmp_path):
    v = tf.Variable([1.0], name="v", use_resource=False)
    watch = WatchOptions(["DebugIdentity", "DebugNumericSummary"], "v$")
    Wrapper(tf.Session(), tmp_path, lambda *_: watch).run(v.initializer)
    dump = last_dump(tmp_path)
    assert not dump.get_tensors("v", 0, "DebugIdentity")[0].initialized
    assert not dump.get_tensors("v", 0, "DebugNumericSummary")[0][:8].any()


def train(wrapper, m, steps):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        losses = [wrapper.run([m.loss, m.train], {m.x: X})[0] for _ in range(steps)]
    return losses, [str(warning.message) for warning in caught]


def assert_whole_files(root):
    for folder in run_folders(root):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            dump = DebugDumpDir(folder)
        assert len([datum.get_tensor() for datum in dump.dumped_tensor_data]) == len(
            [path for path in files_in(folder) if "_Debug" in path.name]
        )


def test_past_the_budget_training_goes_on(m, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDBG_DISK_BYTES_LIMIT", "400000")
    losses, (warning,) = train(Wrapper(m.session, tmp_path), m, 6)
    m.session.run(m.w.initializer)
    assert losses == train(m.session, m, 6)[0]
    assert "budget of 400,000 bytes" in warning and run_folders(tmp_path)[-1].name in warning
    assert sum(path.stat().st_size for path in files_in(tmp_path)) < 400_000
    assert 1 < len(run_folders(tmp_path)) < 6
    assert_whole_files(tmp_path)
    assert "cut short, since its disk budget" in " ".join(nbtfdbg.open(tmp_path).caveats)


def test_a_full_disk_leaves_no_half_file(m, tmp_path, monkeypatch):
    room = 20_000

    def write(descriptor, data):
        nonlocal room
        if not room:
            raise OSError(errno.ENOSPC, "No space left on device")
        room -= (written := os.write(descriptor, data[:room]))
        return written

    monkeypatch.setattr(disk, "os", types.SimpleNamespace(**vars(os) | {"write": write}))
    losses, (warning,) = train(Wrapper(m.session, tmp_path), m, 3)
    assert np.isfinite(losses).all() and "No space left" in warning
    assert_whole_files(tmp_path)


@pytest.mark.parametrize(
    "name", ["../../../out", "a/../../..", "/abs", "a//b/.", "_tfdbg_graph_x", "a\\b\0", "é %41"]
)
def test_no_name_leads_out_of_the_folder(tmp_path, name):
    graph = tf.get_default_graph()
    first = graph.add_op(name, "Identity", [tf.constant(2.0)], (), {"T": tf.float32}, [tf.float32])
    second = graph.add_op("n" * 300, "Neg", first.outputs, (), {"T": tf.float32}, [tf.float32])
    Wrapper(tf.Session(), tmp_path / "a/b/root").run(second.outputs[0])
    (folder,) = run_folders(tmp_path / "a/b/root")
    (device,) = folder.glob("_tfdbg_device_*")
    assert len(files_in(tmp_path)) == len(files_in(device)) + 3 == 7
    assert DebugDumpDir(folder).get_tensors(name, 0, "DebugIdentity") == [2]
