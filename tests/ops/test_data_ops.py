"""Tables, examples, sparse and complex tensors in sessions and recordings."""

import numpy as np
import pytest
from support.op_cases.serving import example

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.graph.state import State
from nbtfdbg.runs.calls import Keyframe


@pytest.fixture
def session():
    with tf.Session(graph=tf.Graph()) as session:
        yield session


def first_finding(session, fetch, feeds):
    with nbtfdbg.record() as recording:
        session.run(fetch, feeds)
    return recording.findings[0]


def test_a_replay_sees_a_table_as_it_was(session):
    ops, step = tf.raw_ops, tf.placeholder(tf.float32, [])
    table = ops.MutableHashTableV2(key_dtype=tf.string, value_dtype=tf.float32)
    total = ops.LookupTableFindV2(table_handle=table, keys="sum", default_value=0.0) + step
    store = ops.LookupTableInsertV2(table_handle=table, keys="sum", values=total)
    session.run(store, {step: 100})
    with nbtfdbg.record() as recording:
        totals = [session.run([total, store], {step: value})[0] for value in (1, 2, 3)]
    session.run(store, {step: 1000})
    assert totals == [101, 103, 106]
    assert [recording.runs[i].tensor(total.name) for i in (2, 0, 1)] == [106, 101, 103]


def test_keyframes_share_a_table_until_it_is_written():
    state = State()
    state.entries_to_write("words")[b"a"] = 1
    first, second = Keyframe.of(state), Keyframe.of(state)
    state.entries_to_write("words")[b"a"] = 2
    assert first.tables["words"] is second.tables["words"]
    first.restore(state)
    assert state.tables["words"].entries == {b"a": 1}


def test_a_vocabulary_is_read_once_and_replayed_without_its_file(session, tmp_path):
    path, index = tmp_path / "words.txt", tf.lookup.TextFileIndex
    path.write_bytes(b"cat\r\ndog\r\n")
    source = str(path), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    ids = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(*source), -1).lookup(["dog", "?"])
    with pytest.raises(tf.errors.FailedPreconditionError, match="not initialized"):
        session.run(ids)
    with nbtfdbg.record() as recording:
        session.run(tf.tables_initializer())
        path.unlink()
        assert session.run(ids).tolist() == [1, -1]
    assert recording.runs[1].tensor(ids.name).tolist() == [1, -1]
    with pytest.raises(tf.errors.NotFoundError, match=r"words\.txt"):
        tf.Session().run(tf.tables_initializer())


def test_a_key_cannot_have_two_values(session):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "a"], [1, 2]), 0)
    with pytest.raises(tf.errors.FailedPreconditionError, match="two values"):
        session.run(table.initializer)


def test_a_bad_example_is_named(session):
    serialized = tf.placeholder(tf.string, [None], "examples")
    parsed = tf.parse_example(serialized, {"age": tf.FixedLenFeature([], tf.float32)})
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"examples:0\[1\] lacks .*'age'"):
        session.run(parsed, {serialized: [example(age=[3.0]), example()]})
    finding = first_finding(session, parsed["age"] * 2, {serialized: [example(age=[np.nan])]})
    assert "stored in one of the examples" in finding.message


def test_sparse_tensors_are_fed_and_fetched(session):
    x = tf.sparse_placeholder(tf.float32, [None, 3])
    fed = tf.SparseTensorValue([[1, 2], [0, 0]], [5, 6], [2, 3])
    ordered = tf.sparse.reorder(x)
    found = session.run({"sparse": ordered, "dense": tf.sparse.to_dense(ordered)}, {x: fed})
    assert isinstance(found["sparse"], tf.SparseTensorValue)
    assert found["sparse"].values.tolist() == [6, 5]
    assert found["dense"].tolist() == [[6, 0, 0], [0, 0, 5]]
    assert tf.string_split(["a b"]).eval().values.tolist() == [b"a", b"b"]
    with pytest.raises(TypeError, match="SparseTensorValue"):
        session.run(ordered, {x: np.zeros((3, 3))})
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\[0,1\] = -1 is not in \[0, 3\)"):
        session.run(tf.sparse.matmul(x, tf.ones([3, 1])), {x: ([[0, -1]], [1], [2, 3])})


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.sparse.reduce_sum(x, 1),
        lambda x: tf.sparse.add(x, x).values,
        lambda x: tf.sparse.add(x, tf.fill([1, 2], 3e38)),
        lambda x: tf.sparse.matmul(x, tf.ones([2, 1])),
    ],
)
def test_a_sparse_overflow_is_blamed_on_its_op(session, build):
    x = tf.sparse_placeholder(tf.float32, [1, 2])
    result = build(x)
    finding = first_finding(session, result, {x: ([[0, 0], [0, 1]], [3e38, 3e38], [1, 2])})
    assert result.op.type in finding.message and "float32" in finding.message


def test_a_nan_is_traced_through_sparse_rearrangements(session):
    x = tf.placeholder(tf.float32, [2], "x")
    sparse = tf.sparse.reorder(tf.SparseTensor([[2, 1], [0, 0]], tf.log(x), [3, 2]))
    filled, _ = tf.sparse.fill_empty_rows(tf.sparse.concat(1, [sparse, sparse]), 0.0)
    finding = first_finding(session, tf.sparse.to_dense(filled), {x: [-1, 1]})
    assert "x:0[0] = -1" in finding.message


def test_an_empty_truth_is_explained(session):
    hypothesis, truth = (tf.sparse.from_dense(x) for x in ([[1], [2]], [[1], [0]]))
    finding = first_finding(session, tf.edit_distance(hypothesis, truth), {})
    assert "truth at [1], which is empty" in finding.message


@pytest.mark.parametrize("back", [tf.abs, tf.signal.irfft])
def test_a_complex_nan_is_blamed_on_the_complex_op(session, back):
    x = tf.placeholder(tf.float32, [4])
    spectrum = tf.signal.rfft(x)
    phases = tf.divide(spectrum, tf.cast(tf.abs(spectrum), tf.complex64), name="phases")
    message = first_finding(session, back(phases), {x: np.ones(4)}).message
    assert message.startswith("phases made 2 NaN") and "[1] = 0" in message


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (tf.exp, 200 + 1j),
        (tf.log, 0),
        (tf.reduce_sum, 3e38j),
        (tf.signal.fft, 3e38),
        (tf.abs, 3e38 + 3e38j),
    ],
)
def test_complex_faults_are_explained(session, function, value):
    z = tf.placeholder(tf.complex64, [2], "z")
    result = function(z)
    message = first_finding(session, tf.abs(result), {z: [value] * 2}).message
    assert message.startswith(result.op.name) and "z:0" in message


def test_a_fed_nan_is_followed_through_complex_ops(session):
    x = tf.placeholder(tf.float32, [4], "samples")
    finding = first_finding(session, tf.abs(tf.signal.rfft(x)), {x: [0, np.nan, 0, 0]})
    assert "samples:0" in finding.message and "RFFT" not in finding.message


def test_a_negative_spectrogram_is_explained(session):
    x = tf.placeholder(tf.float32, [1, 1, 9], "power")
    cepstrum = tf.raw_ops.Mfcc(spectrogram=x, sample_rate=8000)
    finding = first_finding(session, cepstrum, {x: [[[1, 1, 1, -2, 1, 1, 1, 1, 1]]]})
    assert "power:0[0,0,3] = -2" in finding.message


def test_an_empty_quantisation_range_is_explained(session):
    low = tf.placeholder(tf.float32, [], "low")
    rounded = tf.raw_ops.FakeQuantWithMinMaxVars(inputs=[1.0], min=low, max=2.0)
    assert "from low:0 = 2 to" in first_finding(session, rounded, {low: 2}).message
