import importlib

import numpy as np
import pytest
from support.dumps import BAD_X, X, last_dump, log_model, run_folders
from tensorboard.compat.proto.graph_pb2 import GraphDef

from nbtfdbg import DebugDumpDir, WatchOptions, dumping, has_inf_or_nan, tf
from nbtfdbg import DumpingDebugWrapperSession as Wrapper
from nbtfdbg.formats import dump_files


@pytest.fixture(scope="module")
def tf_debug(real_tf):
    return importlib.import_module("tensorflow.python.debug")


@pytest.fixture
def folder(tmp_path):
    m = log_model()
    Wrapper(m.session, tmp_path).run([m.loss, m.train], {m.x: BAD_X})
    return run_folders(tmp_path)[0]


def assert_same_data(ours, theirs):
    assert (ours.size, ours.t0, ours.devices()) == (theirs.size, theirs.t0, theirs.devices())
    assert ours.core_metadata == theirs.core_metadata
    assert ours.run_fetches_info == theirs.run_fetches_info
    assert ours.run_feed_keys_info == theirs.run_feed_keys_info
    for datum in theirs.dumped_tensor_data:
        key = datum.node_name, datum.output_slot, datum.debug_op
        for query in ("get_tensor_file_paths", "get_rel_timestamps", "get_dump_sizes_bytes"):
            assert getattr(ours, query)(*key) == getattr(theirs, query)(*key)
        for mine, other in zip(ours.get_tensors(*key), theirs.get_tensors(*key), strict=True):
            if isinstance(other, np.ndarray):
                np.testing.assert_array_equal(mine, other, strict=True)
            else:
                assert mine.initialized == other.initialized


def test_the_golden_dumps_read_as_in_tensorflow(shared, tf_debug):
    folders = sorted(shared.glob("golden/tfdbg_v1_*/dump/run_*"))
    assert len(folders) == 6
    for folder in folders:
        ours, theirs = DebugDumpDir(folder), tf_debug.DebugDumpDir(str(folder))
        assert_same_data(ours, theirs)
        assert sorted(ours.nodes()) == sorted(theirs.nodes())
        for node in theirs.nodes():
            for query in ("node_op_type", "node_device", "node_inputs", "node_exists"):
                assert getattr(ours, query)(node) == getattr(theirs, query)(node), query
            assert ours.node_inputs(node, True) == theirs.node_inputs(node, True)
            assert set(ours.node_attributes(node)) == set(theirs.node_attributes(node))
            for query in ("node_recipients", "debug_watch_keys", "transitive_inputs"):
                assert set(getattr(ours, query)(node)) == set(getattr(theirs, query)(node)), query
        bad = {datum.watch_key for datum in theirs.find(tf_debug.has_inf_or_nan)}
        assert {datum.watch_key for datum in ours.find(has_inf_or_nan)} == bad
        assert ours.find_some_path("w", "loss") == theirs.find_some_path("w", "loss")


def test_tensorflow_validates_our_dumps_and_finds_the_same_values(tmp_path, tf_debug):
    m = log_model()
    counter = tf.Variable(0.0, use_resource=False)

    def body(i, a):
        _, a = tf.while_loop(lambda j, _: j < 2, lambda j, b: (j + 1, b * 2.0), [0, a])
        a = tf.cond(i > 0, lambda: a - 1.0, lambda: a + 1.0)
        return i + 1, tf.identity(a, name="state")

    total = tf.while_loop(lambda i, _: i < 3, body, [0, 1.0], name="loop")[1]
    others = [
        tf.constant(["a", ""]),
        tf.constant(""),
        tf.zeros([0, 2]),
        tf.constant([True]),
        tf.constant([1.5], tf.float16),
        tf.constant(1j),
        tf.map_fn(tf.sqrt, m.x),
        tf.assign_add(counter, 1.0),
    ]
    wrapper = Wrapper(m.session, tmp_path, pass_through_operrors=True)
    wrapper.run(counter.initializer)
    loss, *_ = wrapper.run([m.loss, m.train, total, others], {m.x: X})
    for folder in run_folders(tmp_path):
        theirs = tf_debug.DebugDumpDir(str(folder), validate=True)
        assert theirs.loaded_partition_graphs()
        assert_same_data(DebugDumpDir(folder), theirs)
    assert theirs.get_tensors("loss", 0, "DebugIdentity") == [loss]
    assert theirs.get_tensors("loop/state", 0, "DebugIdentity") == [5, 19, 75]
    assert len(theirs.get_tensors("loop/cond/add", 0, "DebugIdentity")) == 1


@pytest.mark.parametrize(
    "debug_op",
    [
        "DebugNanCount",
        "DebugNumericSummary",
        "DebugNumericSummary(lower_bound=-4.0;upper_bound=4.0;mute_if_healthy=true)",
    ],
)
def test_debug_ops_give_tensorflows_values(tmp_path, real_tf, tf_debug, debug_op):
    values = [
        np.array([[np.nan, -np.inf, np.inf, 0], [-4, -1, 2.5, 9]], np.float32),
        np.array([np.nan, np.inf]),
        np.array(1.5),
        np.array([-7, 0, 3], np.int32),
        np.zeros([0, 2], np.float32),
        *[np.array([True, False, True])] * (debug_op != "DebugNanCount"),
    ]
    dumps = []
    for module, api in [(tf, dumping), (real_tf, tf_debug)]:
        with module.Graph().as_default():
            feeds = {module.placeholder(value.dtype): value for value in values}
            fetches = [module.reverse(x, [], name=f"y{i}") for i, x in enumerate(feeds)]
            root, watch = tmp_path / module.__name__, ([debug_op], r"y\d$")
            session = api.DumpingDebugWrapperSession(module.Session(), str(root), lambda *_: watch)  # noqa: B023
            session.run(fetches, feeds)
        dumps.append({d.watch_key: d.get_tensor() for d in last_dump(root).dumped_tensor_data})
    ours, theirs = dumps
    assert ours.keys() == theirs.keys() and len(ours) >= 3
    for key, value in theirs.items():
        assert (ours[key].dtype, ours[key].shape) == (value.dtype, value.shape), key
        np.testing.assert_allclose(ours[key], value, 1e-6, err_msg=key)


def test_find(folder):
    dump = DebugDumpDir(folder)
    (first,) = dump.find(has_inf_or_nan, first_n=1, device_name=dump_files.DEVICE)
    assert first.tensor_name == "model/log:0"
    assert dump.watch_key_to_data(first.watch_key, dump_files.DEVICE) == [first]
    assert dump.find(has_inf_or_nan, exclude_node_names="model")[0].node_name == "sq"
    assert dump.find(has_inf_or_nan, device_name="other") == dump.watch_key_to_data("a:0:b") == []
    assert not has_inf_or_nan(None, np.array([b"nan"], object))
    with pytest.raises(dumping.WatchKeyDoesNotExistInDebugDumpDirError):
        dump.get_tensors("loss", 1, "DebugIdentity")


def test_graph_queries(folder):
    dump = DebugDumpDir(folder)
    assert dump.find_some_path("model/score", "sq") == ["model/score", "model/log", "sq"]
    assert dump.find_some_path("sq", "model/score") is None
    assert dump.transitive_inputs("train", include_control=False) == []
    (update,) = dump.node_inputs("train", is_control=True)
    assert dump.node_recipients(update, is_control=True) == ["train"]
    (plain,) = dump.reconstructed_non_debug_partition_graphs().values()
    assert [node.name for node in plain.node] == dump.nodes(dump_files.DEVICE)
    assert not dump.node_exists("nothing") and len(dump.partition_graphs()) == 1
    with pytest.raises(ValueError, match="no node"):
        dump.node_op_type("nothing")
    with pytest.raises(LookupError, match="set_python_graph"):
        dump.node_traceback("sq")
    dump.set_python_graph(tf.get_default_graph())
    assert "tf.square" in dump.node_traceback("sq:0")[-1][3]


def test_validation(folder):
    (graph_file,) = folder.glob("*/_tfdbg_graph_*")
    with pytest.raises(ValueError, match="not in the graph"):
        DebugDumpDir(folder, partition_graphs=[GraphDef(node=[{"name": "sq", "op": "What"}])])
    (file,) = folder.glob("*/sq_0_*")
    file.rename(file.with_name("sq_0_DebugIdentity_9-1"))
    with pytest.raises(ValueError, match="Causality"):
        DebugDumpDir(folder)
    assert DebugDumpDir(folder, validate=False).t0 == 9
    graph_file.unlink()
    assert not DebugDumpDir(folder).loaded_partition_graphs()
    with pytest.raises(LookupError):
        DebugDumpDir(folder).nodes()
    graph_file.with_name("notes.txt").touch()
    with pytest.raises(ValueError, match=r"notes\.txt"):
        DebugDumpDir(folder)


def test_wrong_folders(folder):
    with pytest.raises(OSError, match="no folder"):
        DebugDumpDir(folder / "missing")
    with pytest.warns(RuntimeWarning, match="holds whole runs"):
        assert DebugDumpDir(folder.parent).size == 0


def test_a_cut_file_is_left_out_with_a_warning(folder):
    whole = DebugDumpDir(folder)
    last = whole.dumped_tensor_data[-1]
    with open(last.file_path, "r+b") as file:
        file.truncate(last.dump_size_bytes - 1)
    with pytest.warns(RuntimeWarning, match="cut short"):
        assert DebugDumpDir(folder).size == whole.size - 1


def test_a_node_on_two_devices(tmp_path):
    other = "/job:my_job/replica:0/task:0/device:XLA_CPU:0"
    watch = WatchOptions(None, "one")
    Wrapper(tf.Session(), tmp_path, lambda *_: watch).run(tf.constant(1, name="one"))
    (device,) = tmp_path.glob("*/_tfdbg_device_*")
    (twin := device.with_name(dump_files.device_folder(other))).mkdir()
    for file in device.iterdir():
        (twin / file.name).write_bytes(file.read_bytes())
    dump = last_dump(tmp_path)
    assert dump.node_device("one") == dump.devices() == [dump_files.DEVICE, other]
    assert dump.get_tensors("one", 0, "DebugIdentity", other) == [1]
    for query in (dump.node_inputs, dump.debug_watch_keys):
        with pytest.raises(ValueError, match="several devices"):
            query("one")
