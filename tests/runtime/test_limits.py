"""What is too large for the machine, or for a stated limit, is refused with a clear error."""

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event

import nbtfdbg
from nbtfdbg import tensor_tracer, tf
from nbtfdbg.formats import dump_files
from nbtfdbg.formats.events import frame_record
from nbtfdbg.kernels import memory
from nbtfdbg.runtime import restoring

MIB = 2**20
HUGE = 100 * MIB  # elements; a real machine holds that many, so only the check can refuse them


@pytest.fixture
def little_memory(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(memory, "available_bytes", lambda: 100 * MIB)
        memory._account().look()
        yield
    memory._account().look()


GROWING = {
    "Fill": lambda n: tf.fill([n], 1.0),
    "Tile": lambda n: tf.tile([1.0], [n]),
    "Range": tf.range,
    "RandomUniform": lambda n: tf.random_uniform([n]),
    "Pad": lambda n: tf.pad([1.0], [[0, n]]),
    "StringJoin": lambda n: tf.strings.join([tf.fill([n // MIB], "x" * MIB)] * 2),
    "AsString": lambda n: tf.as_string(n, width=2 * HUGE),
}


@pytest.mark.parametrize("is_folded", [True, False])
@pytest.mark.parametrize("op_type", GROWING)
def test_an_op_cannot_take_more_memory_than_there_is(little_memory, op_type, is_folded):
    size = tf.constant(HUGE) if is_folded else tf.placeholder(tf.int32, [])
    grown, session = GROWING[op_type](size), tf.Session()
    with pytest.raises(tf.errors.ResourceExhaustedError, match=op_type):
        session.run(grown, {} if is_folded else {size: HUGE})
    assert session.run(tf.constant(2.0) * 3) == 6


def test_arrays_add_up_and_freed_ones_count_no_more(little_memory):
    with memory.within_memory():
        for _ in range(10):
            np.empty(40 * MIB, np.uint8)
        held = [np.empty(40 * MIB, np.uint8), np.zeros(40 * MIB, np.uint8)]
        with pytest.raises(MemoryError):
            np.zeros(40 * MIB, np.uint8)
    assert np.empty(HUGE, np.uint8).size > sum(map(len, held))  # the user's own are not limited


def _save_with_init_op(folder, init_op):
    builder = tf.saved_model.Builder(folder)
    builder.add_meta_graph_and_variables(tf.Session(), ["serve"], main_op=init_op)
    builder.save()


def test_loading_survives_an_init_op_that_fills_the_memory(little_memory, tmp_path):
    _save_with_init_op(tmp_path / "model", tf.group(tf.fill([HUGE], 1.0)))
    with pytest.warns(UserWarning, match="did not finish: Fill"):
        nbtfdbg.load(tmp_path / "model")


def test_loading_survives_an_init_op_that_never_ends(monkeypatch, tmp_path):
    monkeypatch.setattr(restoring, "MOST_OPS_IN_LOOPS", 100)
    endless = tf.while_loop(lambda x: tf.equal(x, x), lambda x: x + 1, [0])
    _save_with_init_op(tmp_path / "model", tf.group(endless))
    with pytest.warns(UserWarning, match="more ops than the limit"):
        nbtfdbg.load(tmp_path / "model")


def test_a_stated_rank_is_not_allocated():
    with pytest.raises(ValueError, match="longer than the limit"):
        tf.random_normal(tf.placeholder(tf.int32, [2**40]))


@pytest.mark.parametrize(
    ("attrs", "words"),
    [({}, "lacks the attribute 'seq_dim'"), ({"seq_dim": [1, 2]}, "wrong kind")],
)
def test_a_missing_or_strange_attribute_fails_as_its_op(attrs, words):
    x = tf.reverse_sequence(tf.placeholder(tf.float32, name="x"), [1], 1)
    del x.op.attrs["seq_dim"]
    x.op.attrs.update(attrs)
    with pytest.raises(tf.errors.InvalidArgumentError, match=words):
        tf.Session().run(x, {"x:0": [[1.0]]})


def test_one_value_in_a_dump_or_trace_cannot_stand_for_millions(tmp_path):
    tensor = {"dtype": 1, "tensor_shape": {"dim": [{"size": HUGE}]}, "float_val": [1]}
    event, path = Event(summary={"value": [{"tensor": tensor}]}).SerializeToString(), tmp_path / "f"
    path.write_bytes(event)
    with pytest.raises(ValueError, match="lacks most of its values"):
        dump_files.read_tensor(path)
    path.write_bytes(frame_record(event))
    with pytest.raises(ValueError, match=f"{path} cannot be read.*lacks most"):
        tensor_tracer.read_tensor_tracer_event_file(path)


@pytest.mark.parametrize("pattern", ["(" * 3000, "a{99999999999}"], ids=["nested", "repeated"])
def test_a_flag_with_an_outsize_regex_is_named(pattern):
    with pytest.raises(ValueError, match="cannot use included_opnames"):
        tensor_tracer.TensorTracer(included_opnames=pattern)


@pytest.mark.parametrize("name", ["a" * 300, "/"], ids=["long", "root"])
def test_a_checkpoint_state_with_an_impossible_name(tmp_path, name):
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{name}"')
    with pytest.raises(ValueError, match=f"Cannot read {tmp_path}"):
        nbtfdbg.load(tmp_path)


def test_a_state_file_that_names_a_lost_checkpoint_is_blamed(tmp_path):
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/elsewhere/model-7"')
    with pytest.raises(FileNotFoundError, match=r"checkpoint names a checkpoint .*model-7"):
        nbtfdbg.load(tmp_path)


def test_a_cross_of_more_rows_than_memory_holds_is_refused():
    crossed = tf.raw_ops.SparseCross(
        indices=[np.zeros((1, 2), np.int64)],
        values=[["a"]],
        shapes=[np.array([2**40, 1])],
        dense_inputs=[],
        hashed_output=False,
        num_buckets=0,
        hash_key=0,
        out_type=tf.string,
        internal_type=tf.string,
    )
    with pytest.raises(tf.errors.ResourceExhaustedError, match="SparseCross"):
        tf.Session().run(crossed)


def test_a_type_name_that_numpy_cannot_parse_is_a_type_error():
    with pytest.raises(TypeError, match="not the name of an element type"):
        tf.as_dtype("9" * 5000)
