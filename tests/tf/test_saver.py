import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import tf

FEED = {"x:0": np.float32([[1, 2], [3, -1]])}


def build(tf):
    x = tf.placeholder(tf.float32, [None, 2], name="x")
    w = tf.Variable([[0.5], [-1.0]], name="w", use_resource=True)
    b = tf.Variable(0.25, name="b", use_resource=False)
    _, y = tf.while_loop(lambda i, h: i < 2, lambda i, h: (i + 1, tf.tanh(h)), [0, x @ w + b])
    y = tf.identity(y, name="y")
    step = tf.train.get_or_create_global_step()
    tf.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(y * y), step, name="train")
    tf.add_to_collection("outputs", y)
    return x, y, step


def trained(tf, session):
    x, y, step = build(tf)
    session.run(tf.global_variables_initializer())
    for _ in range(3):
        session.run("train", FEED)
    return x, y, step


def after_one_more_step(session):
    session.run("train", FEED)
    return session.run("y:0", FEED)


@pytest.mark.parametrize("we_write", [True, False])
def test_training_carries_on_in_the_other_engine(real_tf, tmp_path, we_write):
    writer, reader = (tf, real_tf) if we_write else (real_tf, tf)
    with writer.Graph().as_default(), writer.Session() as session:
        x, y, step = trained(writer, session)
        writer.train.Saver(sharded=True).save(session, str(tmp_path / "model"), step)
        writer.saved_model.simple_save(session, str(tmp_path / "export"), {"x": x}, {"y": y})
        expected = after_one_more_step(session)
    with reader.Graph().as_default(), reader.Session() as session:
        prefix = reader.train.latest_checkpoint(str(tmp_path))
        assert prefix == str(tmp_path / "model-3")
        saver = reader.train.import_meta_graph(f"{prefix}.meta")
        saver.restore(session, prefix)
        np.testing.assert_allclose(after_one_more_step(session), expected, 1e-5)
        assert [v.name for v in reader.trainable_variables()] == ["w:0", "b:0"]
        assert [t.name for t in reader.get_collection("outputs")] == ["y:0"]
        again = saver.save(session, str(tmp_path / "again" / "model"))
        assert writer.train.load_variable(again, "global_step") == 4
    with reader.Graph().as_default(), reader.Session() as session:
        build(reader)
        reader.train.Saver().restore(session, prefix)
        np.testing.assert_allclose(after_one_more_step(session), expected, 1e-5)
    with reader.Graph().as_default(), reader.Session() as session:
        meta = reader.saved_model.loader.load(session, ["serve"], str(tmp_path / "export"))
        assert meta.signature_def["serving_default"].outputs["y"].name == "y:0"
        np.testing.assert_allclose(after_one_more_step(session), expected, 1e-5)


def test_only_the_newest_checkpoints_are_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counter = tf.Variable(0)
    saver, session = tf.train.Saver({"count": counter}, max_to_keep=2), tf.Session()
    for step in (1, 10, 2, 3):
        counter.load(step, session)
        saver.save(session, "run/model", step)
    assert {path.stem for path in (tmp_path / "run").iterdir()} == {
        "checkpoint",
        "model-2",
        "model-3",
    }
    (tmp_path / "run").rename("moved")
    assert tf.train.latest_checkpoint("moved") == "moved/model-3"
    assert tf.train.list_variables("moved") == [("count", [])]
    assert tf.train.load_variable("moved/model-2", "count") == 2
    assert tf.train.latest_checkpoint("run") is None


@pytest.mark.parametrize(
    ("name", "value", "error", "cause"),
    [
        ("v", [1.0, 2.0], tf.errors.NotFoundError, "no tensor named v"),
        ("w", [1.0], tf.errors.InvalidArgumentError, r"shape \[2\]"),
        ("w", [1, 2], tf.errors.InvalidArgumentError, "float32"),
    ],
)
def test_a_checkpoint_of_another_model_is_refused(tmp_path, name, value, error, cause):
    with tf.Graph().as_default(), tf.Session() as session:
        session.run(tf.Variable([1.0, 2.0], name="w").initializer)
        prefix = tf.train.Saver().save(session, tmp_path / "model")
    with pytest.raises(error, match=cause):
        tf.train.Saver([tf.Variable(value, name=name)]).restore(tf.Session(), prefix)


def test_a_second_import_goes_under_a_scope(tmp_path):
    with tf.Session() as session:
        trained(tf, session)
        prefix = tf.train.Saver().save(session, tmp_path / "model")
        with pytest.warns(UserWarning, match="under import/"):
            tf.train.import_meta_graph(f"{prefix}.meta").restore(session, prefix)
        copy = session.run("import/y:0", {"import/x:0": FEED["x:0"]})
        np.testing.assert_array_equal(copy, session.run("y:0", FEED))


def test_a_replay_neither_writes_nor_reads_the_checkpoint(tmp_path):
    weight = tf.Variable([1.0, 2.0], name="w")
    doubled, saver, session = weight * 2, tf.train.Saver(), tf.Session()
    with nbtfdbg.record() as recording:
        session.run(weight.initializer)
        prefix = saver.save(session, tmp_path / "model", write_state=False)
        weight.load([0, 0], session)
        saver.restore(session, prefix)
        session.run(doubled)
    tf.train.remove_checkpoint(prefix)
    np.testing.assert_array_equal(recording.runs[-1].tensor(doubled.name), [2, 4])
    assert not list(tmp_path.iterdir())
