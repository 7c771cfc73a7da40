import json
import shutil

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.tf._api.saving.meta_graphs import read_meta_graph

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


def export(folder, weight, main_op=None, as_text=False):
    """Writes `folder/served/WEIGHT`, a SavedModel, and the checkpoint `folder/run/model-WEIGHT`."""
    with tf.Graph().as_default(), tf.Session() as session:
        x, w = tf.placeholder(tf.float32, name="x"), tf.Variable(np.float32([weight]), name="w")
        signature = tf.saved_model.predict_signature_def({"x": x}, {"y": tf.multiply(x, w, "y")})
        session.run(w.initializer)
        tf.train.write_graph(session.graph, folder, "graph.pbtxt")
        tf.train.Saver().save(session, folder / "run" / "model", weight)
        builder = tf.saved_model.Builder(folder / "served" / str(weight))
        builder.add_meta_graph_and_variables(session, ["train"])
        builder.add_meta_graph(["serve"], {"scale": signature}, main_op=main_op and main_op())
        builder.save(as_text)


@pytest.fixture
def folder(tmp_path):
    export(tmp_path / "my [1] models", 9, as_text=True)
    export(tmp_path / "my [1] models", 10)
    return tmp_path / "my [1] models"


@pytest.mark.parametrize(
    ("path", "checkpoint", "weight"),
    [
        ("served", None, 10),
        ("served/9", None, 9),
        ("served/10/saved_model.pb", None, 10),
        ("served/9/variables", None, 9),
        ("served/9", "run", 10),
        ("run", None, 10),
        ("run/checkpoint", None, 10),
        ("run/model-9", None, 9),
        ("run/model-9.index", None, 9),
        ("run/model-9.meta", None, 9),
        ("run/model-9.data-00000-of-00001", None, 9),
        ("run/model-9.meta", "run/model-10.index", 10),
        ("graph.pbtxt", "run/model-9", 9),
    ],
)
def test_a_path_is_taken_as_people_give_it(folder, path, checkpoint, weight):
    model = nbtfdbg.load(folder / path, checkpoint and folder / checkpoint)
    assert model.session.run("y:0", {"x:0": 2}) == 2 * weight
    assert model.variables == {"w": weight}


def test_a_folder_that_was_moved_opens(folder):
    shutil.move(folder / "run", folder / "elsewhere")
    (folder / "elsewhere" / "model-10.meta").unlink()
    assert nbtfdbg.load(folder / "elsewhere").session.run("w:0") == 10


@pytest.mark.parametrize("end", ["\r\n", "\r"], ids=ascii)
def test_the_checkpoint_file_may_have_comments_and_any_line_ends(folder, end):
    text = '# the best one\nmodel_checkpoint_path: "model-9"\n'
    (folder / "run" / "checkpoint").write_text(text, "utf-8-sig", newline=end)
    assert nbtfdbg.load(folder / "run").variables == {"w": 9}


@pytest.mark.parametrize("opened", ["served", "served/10"])
@pytest.mark.parametrize(
    "others", [[], ["fingerprint.pb"], ["fingerprint.pb", "keras_metadata.pb"]], ids=len
)
def test_a_saved_model_without_its_graph_says_so(folder, opened, others):
    shutil.rmtree(folder / "served" / "9")
    (folder / "served" / "10" / "saved_model.pb").unlink()
    for name in others:
        (folder / "served" / "10" / name).write_bytes(b"\x08\x01")
    with pytest.raises(ValueError, match=r"10: .* SavedModel whose saved_model\.pb is missing"):
        nbtfdbg.load(folder / opened)


def test_signatures_and_tags(folder):
    scale = nbtfdbg.load(folder / "served").signatures["scale"]
    assert scale(x=3) == {"y": 30}
    with pytest.raises(TypeError, match=r"takes \['x'\], not \['z'\]"):
        scale(z=3)
    assert not nbtfdbg.load(folder / "served", tags=["train"]).signatures
    with pytest.raises(ValueError, match=r"tags=\['train'\] or \['serve'\]"):
        nbtfdbg.load(folder / "served", tags=["gpu"])


@pytest.mark.parametrize(
    "name",
    ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"],
)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (None, "missing|holds no"),
        (lambda data: b"", "empty"),
        (lambda data: data[:-3], "cut short"),
        (lambda data: b"\xff" + data[1:], "damaged"),
        (lambda data: LFS_POINTER, "LFS"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(folder, name, change, cause):
    path = folder / "served" / "10" / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(ValueError, match=cause) as raised:
        nbtfdbg.load(folder / "served" / "10")
    assert path.name in str(raised.value)


@pytest.mark.parametrize(
    ("start", "advice"),
    [(b"PK\3\4", "keras.*export"), (b"\x89HDF\r\n", r"\.h5.*export"), (b"\x1c\0\0\0TFL3", "Lite")],
)
def test_other_formats_are_recognised(tmp_path, start, advice):
    (tmp_path / "model").write_bytes(start + bytes(99))
    with pytest.raises(ValueError, match=advice):
        nbtfdbg.load(tmp_path / "model")


def test_a_missing_path_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing"):
        nbtfdbg.load(tmp_path / "nothing")


def test_loading_writes_no_file(tmp_path):
    def save():
        return tf.raw_ops.Save(
            filename=str(tmp_path / "out"), tensor_names=["a"], data=[1.0], name="s"
        )

    export(tmp_path, 1, main_op=save)
    with pytest.warns(UserWarning, match=r"s \(Save\) reaches outside"):
        model = nbtfdbg.load(tmp_path / "served")
    assert not (tmp_path / "out").exists()
    model.session.run("s")
    assert tf.train.load_variable(tmp_path / "out", "a") == 1


def test_a_tensorflow_2_model_with_tables_and_an_asset(real_tf, tmp_path):
    import tensorflow

    (tmp_path / "words.txt").write_text("cat\ndog\n")
    lookup, module = tensorflow.lookup, tensorflow.Module()
    words = lookup.TextFileInitializer(str(tmp_path / "words.txt"), "string", -2, "int64", -1)
    module.table = lookup.StaticHashTable(words, -1)
    module.counts = lookup.experimental.MutableHashTable(tensorflow.string, tensorflow.int64, 0)
    module.counts.insert(["dog"], [100])
    module.offset = tensorflow.Variable(10, dtype="int64", name="offset")
    serve = tensorflow.function(
        lambda word: {"id": module.table.lookup(word) + module.counts.lookup(word) + module.offset},
        input_signature=[tensorflow.TensorSpec([None], "string")],
    )
    tensorflow.saved_model.save(module, str(tmp_path / "model"), serve)
    (tmp_path / "words.txt").unlink()
    model = nbtfdbg.load(tmp_path / "model")
    assert list(model.signatures["serving_default"](word=["dog", "cat", "?"])["id"]) == [111, 10, 9]
    assert model.unsupported_ops == {}
    saver = tf.train.Saver(saver_def=read_meta_graph(tmp_path / "model/saved_model.pb").saver_def)
    saver.save(model.session, tmp_path / "copy", write_meta_graph=False)
    assert real_tf.train.load_variable(tmp_path / "copy", "offset/.ATTRIBUTES/VARIABLE_VALUE") == 10


def results_of(folder):
    case, arrays = json.loads((folder / "case.json").read_text()), np.load(folder / "feeds.npz")
    model = nbtfdbg.load(folder / case["model"], case["checkpoint"] and folder / case["checkpoint"])
    entry = model.signatures.get(case["signature"])
    feeds = {entry.inputs[name] if entry else name: arrays[k] for name, k in case["feeds"].items()}
    for name in case["init"]:
        model.session.run(name)
    model.session.run(case["targets"], feeds)
    values = model.session.run([entry.outputs[n] if entry else n for n in case["fetches"]], feeds)
    return [a.tolist() if a.dtype == object else a.tobytes() for a in map(np.asarray, values)]


def test_recording_changes_no_bit_of_a_shared_model_and_finds_nothing(shared):
    folders = sorted(path.parent for path in shared.glob("models/*/case.json"))
    assert folders
    for folder in folders:
        with nbtfdbg.record() as recording:
            recorded = results_of(folder)
        assert recorded == results_of(folder), folder.name
        assert not recording.findings, folder.name
