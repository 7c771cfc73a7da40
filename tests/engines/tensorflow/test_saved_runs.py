"""Recordings of real TensorFlow, saved and then opened without it."""

import subprocess
import sys
import zipfile

import numpy as np
import pytest
from support.saved_traces import record_traces

import nbtfdbg
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.handles import held

pytestmark = pytest.mark.filterwarnings("error:The values of run")


def test_a_keras_fault_opens_with_its_values_and_without_tensorflow(tf, keras, tmp_path):
    x = np.random.default_rng(0).uniform(1, 2, (24, 3)).astype(np.float32)
    x[13, 1] = 0
    layers = [keras.layers.Lambda(tf.math.log), keras.layers.Dropout(0.1), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input([3]), *layers])
    model.compile("adam", "mse")
    with nbtfdbg.record() as recording:
        model.fit(x, x[:, :1], batch_size=4, shuffle=False, verbose=0)
    recording.save(path := tmp_path / "keras.nbtfdbg")
    opened = nbtfdbg.open(path)
    old, new = recording.findings[0], opened.findings[0]
    assert str(new) == str(old).replace(__file__, "test_saved_runs.py")
    assert (new.op_type, new.epoch, new.batch) == ("Log", 0, 3)
    np.testing.assert_allclose(new.run.tensor(new.op), old.run.tensor(old.op), 1e-5)
    assert "recomputed on nbtfdbg's kernels" in opened.caveats[-1]
    with pytest.raises(NotKeptError, match="The file lacks the values"):
        opened.runs[1].tensor(new.op)

    program = (
        "import sys; sys.modules.update(tensorflow=None, keras=None); import nbtfdbg\n"
        "finding = nbtfdbg.open(sys.argv[1]).findings[0]\n"
        "print(finding.run.tensor(finding.op)[1, 1])"
    )
    result = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("-inf\n", "")


def test_results_that_we_cannot_compute_are_in_the_file(tf, tmp_path):
    w = tf.Variable(2.0)

    @tf.function
    def step(x):
        w.assign_sub(1.0)
        spread = tf.raw_ops.Zeta(x=x + tf.random.uniform([2]), q=x, name="zeta")
        return tf.divide(spread, w, name="ratio")

    with nbtfdbg.record() as recording:
        results = [step(tf.constant([2.0, 3.0])).numpy() for _ in range(3)]
    recording.save(path := tmp_path / "function.nbtfdbg")
    nbtfdbg.open(path).save(path)
    opened = nbtfdbg.open(path)
    assert opened.findings[0].step == 1
    for run, result in zip(opened.runs, results, strict=True):
        np.testing.assert_allclose(run.tensor("ratio"), result, 1e-6)


def test_each_trace_keeps_its_graph_and_its_place_among_the_steps(tf, tmp_path):
    def facts(run):
        shapes = {t.name: t.dims for op in run.graph.get_operations() for t in op.outputs}
        return run.step, len(held(run).series.runs), shapes

    recording = record_traces()
    recording.save(path := tmp_path / "traces.nbtfdbg")
    opened = nbtfdbg.open(path)
    assert list(map(facts, opened.runs)) == list(map(facts, recording.runs))
    assert opened.findings[0].run.tensor("logs")[1] == -np.inf


def test_a_feed_of_a_narrow_type_is_saved(tf, tmp_path):
    small = np.ones(3, tf.experimental.int4.as_numpy_dtype)

    @tf.function
    def step(x, odd):
        return tf.math.log(x, name="logs"), tf.identity(odd)

    with nbtfdbg.record() as recording:
        step(tf.constant(0.0), tf.constant(small))
        tf.function(lambda: tf.constant(small))()
    recording.save(path := tmp_path / "odd.nbtfdbg")
    opened = nbtfdbg.open(path)
    feeds = {name: array.tolist() for name, array in opened.findings[0].run.feeds.items()}
    assert len(opened.runs) == 2 and feeds == {"x:0": 0.0, "odd:0": [1, 1, 1]}


def test_an_error_of_tensorflow_loses_its_paths_and_quoted_source(tf, tmp_path):
    def load(x):
        raise OSError(f"no {tmp_path}/rows.csv")  # opensesame

    with nbtfdbg.record() as recording, pytest.raises(tf.errors.OpError, match="opensesame"):
        tf.function(lambda x: tf.numpy_function(load, [x], tf.float32))(tf.constant(1.0))
    recording.save(path := tmp_path / "error.nbtfdbg")
    with zipfile.ZipFile(path) as file:
        text = file.read("recording.json").decode()
    assert not any(each in text for each in ("opensesame", str(tmp_path), __file__, sys.prefix))
    assert "OSError: no …/rows.csv" in nbtfdbg.open(path).findings[0].message
