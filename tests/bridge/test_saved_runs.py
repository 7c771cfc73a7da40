"""Recordings of real TensorFlow, saved and then opened without it."""

import subprocess
import sys

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg.debug.run import NotKeptError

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
    assert str(new) == str(old) and (new.op_type, new.epoch, new.batch) == ("Log", 0, 3)
    np.testing.assert_allclose(new.run.tensor(new.op), old.run.tensor(old.op), 1e-5)
    assert "recomputed on nbtfdbg's kernels" in opened.caveats[-1]
    with pytest.raises(NotKeptError, match="The file lacks the values"):
        opened.runs[new.run.index - 1].tensor(new.op)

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
