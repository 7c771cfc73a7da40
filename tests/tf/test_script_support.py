"""The names that old scripts use beside the graph: files, flags, logging and freezing."""

import functools
import subprocess
import sys

import numpy as np
import pytest

from nbtfdbg import tf


def _look_up(name):
    return functools.reduce(getattr, name.split("."), tf)


def test_every_name_that_public_scripts_use(shared):
    lines = (shared / "tf1_names.txt").read_text().splitlines()
    names = [line.split()[0] for line in lines if line and not line.startswith("#")]
    assert len(names) > 100
    for name in names:
        assert _look_up(name) is not None


@pytest.mark.parametrize(
    "name",
    [
        "data",
        "keras",
        "function",
        "estimator",
        "FIFOQueue",
        "TextLineReader",
        "train.start_queue_runners",
        "train.shuffle_batch",
        "train.string_input_producer",
    ],
)
def test_what_is_out_of_scope_points_to_tensorflow(name):
    with pytest.raises(AttributeError, match=f"tf.{name}. Run .* real TensorFlow.* same %%tfrun"):
        _look_up(name)


def test_compat_and_nest():
    assert tf.compat.v1 is tf and not tf.test.is_gpu_available()
    assert tf.compat.as_str(tf.compat.as_bytes("é")) == "é"
    assert tf.nest.map_structure(max, {"a": (1, 5)}, {"a": (2, 3)}) == {"a": (2, 5)}
    assert tf.nest.pack_sequence_as([0, {"b": 0, "a": 0}], "xyz") == ["x", {"a": "y", "b": "z"}]
    with pytest.raises(ValueError, match="same structure"):
        tf.nest.map_structure(max, [1], [1, 2])


def test_files(tmp_path):
    folder = tmp_path / "a" / "b"
    tf.gfile.MakeDirs(folder)
    with tf.gfile.GFile(folder / "words", "wb") as file:
        file.write("é\n")
        file.write(b"x\n")
        assert file.size() == 5
    tf.gfile.Copy(folder / "words", folder / "copy")
    with tf.gfile.FastGFile(folder / "copy") as file:
        assert list(file) == ["é\n", "x\n"]
    with pytest.raises(tf.errors.AlreadyExistsError, match="overwrite"):
        tf.gfile.Rename(folder / "words", folder / "copy")
    assert tf.io.gfile.glob(f"{folder}/w*") == [str(folder / "words")]
    tf.gfile.DeleteRecursively(folder)
    with pytest.raises(tf.errors.NotFoundError, match="copy"):
        tf.gfile.Open(folder / "copy")


def test_a_program_with_flags_and_logging():
    program = """if True:
        from nbtfdbg import tf
        tf.app.flags.DEFINE_float("rate", 0.1, "The learning rate.")
        tf.flags.DEFINE_integer("steps", 3, "How many.")
        FLAGS = tf.flags.FLAGS
        print(FLAGS.rate)
        def main(argv):
            tf.logging.info("hidden")
            tf.logging.set_verbosity(tf.logging.INFO)
            for step in range(FLAGS.steps):
                tf.logging.log_every_n(tf.logging.INFO, "step %d of %s", 2, step, argv[1:])
            return 7
        tf.app.run()
    """
    command = [sys.executable, "-c", program, "--rate=0.5", "--other"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stderr.splitlines() == ["step 0 of ['--other']", "step 2 of ['--other']"]
    assert (done.stdout, done.returncode) == ("0.5\n", 7)


def test_a_partitioned_variable_stays_whole():
    with tf.variable_scope("wide", partitioner=tf.fixed_size_partitioner(4)):
        table = tf.get_variable("table", [8, 2])
    assert tf.global_variables() == [table] and table.name == "wide/table:0"


def test_parallel_stack():
    assert tf.Session().run(tf.parallel_stack([[1, 2], [3, 4]])).tolist() == [[1, 2], [3, 4]]


def _frozen_model(use_resource):
    with tf.variable_scope("model", use_resource=use_resource):
        words = tf.placeholder(tf.int32, [None, 3], "words")
        vectors = tf.nn.embedding_lookup(tf.get_variable("table", [5, 4]), words)
        _, state = tf.nn.dynamic_rnn(tf.nn.rnn_cell.GRUCell(2), vectors, dtype=tf.float32)
        mode = tf.placeholder_with_default(False, [])
        output = tf.identity(tf.layers.batch_normalization(state, training=mode), "output")
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        freeze = functools.partial(
            tf.graph_util.convert_variables_to_constants, session, session.graph_def
        )
        with pytest.raises(ValueError, match="cannot be frozen"):
            freeze([tf.get_collection(tf.GraphKeys.UPDATE_OPS)[0].op.name])
        with pytest.raises(ValueError, match="Leave out the ':0'"):
            freeze([output.name])
        return freeze([output.op.name]), session.run(output, {words: [[4, 0, 2]]})


def _output_of(engine, graph_def):
    with engine.Graph().as_default(), engine.Session() as session:
        engine.import_graph_def(engine.GraphDef.FromString(graph_def.SerializeToString()), name="")
        return session.run("model/output:0", {"model/words:0": [[4, 0, 2]]})


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_frozen_graph_runs_on_both_engines(real_tf, use_resource):
    frozen, expected = _frozen_model(use_resource)
    assert not any("Var" in node.op for node in frozen.node)
    for engine in tf, real_tf:
        np.testing.assert_allclose(_output_of(engine, frozen), expected, atol=1e-6)
