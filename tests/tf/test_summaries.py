import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import nbtfdbg
from nbtfdbg import tf


def test_tensorboard_reads_what_a_writer_wrote(tmp_path):
    x = tf.placeholder(tf.float32, [1, 2, 2, 1], name="x")
    tf.summary.scalar("total", tf.reduce_sum(x))
    tf.summary.histogram("spread", x)
    tf.summary.image("picture", x, 1)
    tf.summary.text("note", "hello")
    merged, metadata = tf.summary.merge_all(), tf.RunMetadata()
    with tf.Session() as session, tf.summary.FileWriter(tmp_path, session.graph) as writer:
        for step in np.arange(3):
            options = tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE)
            data = session.run(merged, {x: np.full([1, 2, 2, 1], step)}, options, metadata)
            writer.add_summary(data, step)
        writer.add_summary(tf.Summary(value=[tf.Summary.Value(tag="own", simple_value=2)]))
        writer.add_run_metadata(metadata, "last")
    board = EventAccumulator(str(tmp_path), {"histograms": 0, "images": 0}).Reload()
    assert [(e.step, e.value) for e in board.Scalars("total")] == [(0, 0), (1, 4), (2, 8)]
    assert board.Scalars("own")[0].value == 2
    assert [e.histogram_value.sum for e in board.Histograms("spread")] == [0, 4, 8]
    assert board.Images("picture/image")[2].encoded_image_string.startswith(b"\x89PNG")
    assert board.Tensors("note")[0].tensor_proto.string_val == [b"hello"]
    assert board.SummaryMetadata("note").plugin_data.plugin_name == "text"
    assert board.Graph().node[0].name == "x"
    assert board.RunMetadata("last") == metadata and metadata.step_stats.dev_stats


def test_a_summary_that_is_not_fetched_does_not_run():
    x = tf.placeholder(tf.float32)
    y = x + 1
    tf.summary.histogram("y", y)
    metadata = tf.RunMetadata()
    assert np.isnan(tf.Session().run(y, {x: np.nan}, tf.RunOptions(trace_level=1), metadata))
    ran = {node.node_name for node in metadata.step_stats.dev_stats[0].node_stats}
    assert ran == {"add/y", "add"}


def test_a_histogram_of_nan_is_traced_to_the_op_that_made_it():
    x = tf.placeholder(tf.float32, [3], name="x")
    merged = tf.summary.merge([tf.summary.histogram("h", tf.tanh(tf.sqrt(x, name="root")) * 2)])
    with nbtfdbg.record() as recording, tf.Session() as session:
        session.run(merged, {x: [1, 2, 3]})
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"1 NaN, first at \[2\]"):
            session.run(merged, {x: [1, 2, -3]})
    error, origin = recording.findings
    assert (error.kind, error.op, error.step) == ("error", "h", 1)
    assert (origin.op, origin.op_type, origin.step) == ("root", "Sqrt", 1)
    assert [link.op for link in error.chain if link.role == "origin"] == ["root"]


def test_a_histogram_of_spoiled_weights_names_the_step_that_spoiled_them():
    x = tf.placeholder(tf.float32, [])
    w = tf.Variable([1.0, 2.0])
    train = tf.train.GradientDescentOptimizer(0.01).minimize(tf.sqrt(tf.reduce_sum(w) * x, "root"))
    summary = tf.summary.histogram("w", w)
    with nbtfdbg.record() as recording, tf.Session() as session:
        session.run(w.initializer)
        for value in 1, 1, -1, 1:
            session.run(train, {x: value})
        with pytest.raises(tf.errors.InvalidArgumentError):
            session.run(summary)
    assert (recording.findings[0].op, recording.findings[0].step) == ("root", 2)


def test_collections():
    assert tf.summary.merge_all() is None
    with tf.name_scope("train"):
        first = tf.summary.scalar("a", 1)
    second, apart = tf.summary.scalar("a", 2), tf.summary.scalar("b", 3, collections=["mine"])
    assert list(tf.summary.merge_all().op.inputs) == [first, second]
    assert list(tf.summary.merge_all(scope="train").op.inputs) == [first]
    assert list(tf.summary.merge_all("mine").op.inputs) == [apart]


def test_mistakes_are_named(tmp_path):
    with pytest.raises(TypeError, match=r"what Session\.run gave"):
        tf.summary.FileWriter(tmp_path).add_summary(tf.summary.scalar("a", 1))
    with pytest.raises(ValueError, match="string"):
        tf.summary.text("t", tf.constant(1))
    with pytest.raises(tf.errors.InvalidArgumentError, match="reduce_mean"):
        tf.Session().run(tf.summary.scalar("v", [1, 2]))


def test_reopening_starts_a_file_and_the_cache_survives_a_deleted_folder(tmp_path):
    folder = tmp_path / "my logs"
    writer = tf.summary.FileWriterCache.get(folder)
    assert tf.summary.FileWriterCache.get(f"{folder}/") is writer
    writer.close()
    writer.reopen()
    assert len(list(folder.iterdir())) == 2
    shutil.rmtree(folder)
    tf.summary.FileWriterCache.get(folder).add_event(tf.Event(step=4))
    (path,) = folder.iterdir()
    assert [event.step for event in tf.train.summary_iterator(path)] == [0, 4]
