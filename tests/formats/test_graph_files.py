import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import tf


def build(tf):
    x = tf.placeholder(tf.float32, [None, 2], name="x")
    scaled = x @ tf.constant([[1.0, 2.0], [3.0, 4.0]]) + tf.cast(
        tf.constant([1, 2], tf.int64), tf.float32
    )
    tf.nn.leaky_relu(scaled, name="y")
    return tf.get_default_graph().as_graph_def()


FEED, EXPECTED = {"x:0": [[1, -1]]}, [[-0.2, 0]]
SAVINGS = {
    "binary": lambda graph_def: graph_def.SerializeToString(),
    "text": lambda graph_def: str(graph_def).encode(),
    "windows": lambda graph_def: str(graph_def).replace("\n", "\r\n").encode("utf-8-sig"),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_file_is_told_by_its_content(tmp_path, saving):
    path = tmp_path / "my graph.data"
    path.write_bytes(SAVINGS[saving](build(tf)))
    np.testing.assert_allclose(nbtfdbg.load(path).session.run("y:0", FEED), EXPECTED)


def test_graphs_go_both_ways_with_tensorflow(real_tf, tmp_path):
    with real_tf.Graph().as_default():
        (tmp_path / "theirs.pb").write_bytes(build(real_tf).SerializeToString())
    np.testing.assert_allclose(
        nbtfdbg.load(tmp_path / "theirs.pb").session.run("y:0", FEED), EXPECTED
    )
    with real_tf.Graph().as_default(), real_tf.Session() as session:
        real_tf.import_graph_def(
            real_tf.GraphDef.FromString(build(tf).SerializeToString()), name=""
        )
        np.testing.assert_allclose(session.run("y:0", FEED), EXPECTED)


def test_unsupported_ops_open_and_are_listed_together_when_needed(tmp_path):
    strange = 'node {name: "a" op: "Odd" input: "y"} node {name: "b" op: "Queer" input: "a"}'
    (tmp_path / "graph.pbtxt").write_text(str(build(tf)) + strange)
    session = nbtfdbg.load(tmp_path / "graph.pbtxt").session
    np.testing.assert_allclose(session.run("y:0", FEED), EXPECTED)
    with pytest.raises(tf.errors.NotFoundError, match=r"Odd \(a\), Queer \(b\)"):
        session.run("b", FEED)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (b"\xff\x00\x81" * 9, "damaged"),
        (b'node {name: "a" op: "NoOp" input: "^gone"}', "gone"),
        (b'node {name: "a" op: "NoOp"} node {name: "a" op: "NoOp"}', "two nodes"),
        (b'node {name: "a:b" op: "NoOp"}', "'a:b' has a ':'"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, cause):
    (tmp_path / "bad.pb").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad.pb.*{cause}"):
        nbtfdbg.load(tmp_path / "bad.pb")


def test_damage_anywhere_gives_a_graph_or_a_clear_error(tmp_path):
    rng, data, refused = np.random.default_rng(0), build(tf).SerializeToString(), 0
    for _ in range(400):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(len(data), size=2)] = rng.integers(128, size=2)
        (tmp_path / "damaged.pb").write_bytes(damaged.tobytes())
        try:
            nbtfdbg.load(tmp_path / "damaged.pb")
        except ValueError as error:
            assert "damaged.pb" in str(error)
            refused += 1
    assert refused > 100


def test_many_constants_that_declare_huge_shapes_are_refused(tmp_path):
    tensor = "dtype: DT_FLOAT tensor_shape {dim {size: 400000000}} float_val: 1"
    attrs = f'attr {{key: "value" value {{tensor {{{tensor}}}}}}}'
    nodes = (f'node {{name: "c{i}" op: "Odd" {attrs}}}' for i in range(3))
    (tmp_path / "huge.pbtxt").write_text(" ".join(nodes))
    with pytest.raises(ValueError, match=r"c2.*4 GiB"):
        nbtfdbg.load(tmp_path / "huge.pbtxt")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"], ids=ascii)
def test_a_comment_ends_with_its_line(tmp_path, end):
    tf.train.export_meta_graph(tmp_path / "meta.pbtxt", graph_def=build(tf), as_text=True)
    for text in str(tf.get_default_graph().as_graph_def()), (tmp_path / "meta.pbtxt").read_text():
        commented = "# by hand\n" + text.replace("}\n", "}  # that was that\n")
        (tmp_path / "edited").write_text(commented, newline=end)
        np.testing.assert_allclose(
            nbtfdbg.load(tmp_path / "edited").session.run("y:0", FEED), EXPECTED
        )
