"""Functions on float8, int4 and their like are measured, diagnosed, saved and reopened."""

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg.formats.tensors import decode_tensor
from nbtfdbg.graph import dtypes
from nbtfdbg.kernels.byte_types import BYTE_FLOATS, BYTE_INTEGERS

IN_EVERY_TENSORFLOW = "float8_e5m2", "float8_e4m3fn", "int4", "uint4"
TYPES = [
    pytest.param(dtype, marks=[] if dtype.name in IN_EVERY_TENSORFLOW else pytest.mark.newest)
    for dtype in (*BYTE_FLOATS, *BYTE_INTEGERS)
]


def live_and_reopened(recording, folder):
    recording.save(folder / "saved.nbtfdbg")
    return recording, nbtfdbg.open(folder / "saved.nbtfdbg")


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_types_and_constants_are_tensorflows(tf, dtype):
    ours, theirs = dtypes.as_dtype(dtype), tf.as_dtype(dtype)
    for field in "name", "as_datatype_enum", "is_floating", "is_integer":
        assert getattr(ours, field) == getattr(theirs, field)
    for values in [1], [0, 1, 1]:  # one value is written in another way
        decoded = decode_tensor(tf.make_tensor_proto(np.array(values).astype(dtype)))
        assert decoded.dtype == dtype and decoded.astype(int).tolist() == values


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_a_fed_value_is_measured_and_its_nan_found(tf, tmp_path, dtype):
    has_nan = dtype.name.startswith("float8")
    fed = np.array([1, 0, np.nan if has_nan else 1]).astype(dtype)
    with nbtfdbg.record() as recording:
        tf.function(lambda x: tf.identity(x, name="y"))(tf.constant(fed))
    for each in live_and_reopened(recording, tmp_path):
        stats = each.runs[0].stats("y")
        assert (stats.nan, stats.zeros, stats.max) == (has_nan, 1, 1)
        assert each.runs[0].tensor("y").tobytes() == fed.tobytes()
        assert [finding.op for finding in each.findings] == (["x"] if has_nan else [])


@pytest.mark.parametrize(("name", "largest"), [("float8_e5m2", "57344"), ("float8_e4m3fn", "448")])
def test_an_overflow_is_traced_to_its_cast(tf, tmp_path, name, largest):
    stored = tf.Variable(tf.cast([[0.0, 0.0]], name), name="stored")

    @tf.function
    def step(x):
        stored.assign(tf.cast(x, name, name="narrow"))
        return tf.reduce_sum(tf.cast(tf.transpose(stored), tf.float32, name="wide"))

    with nbtfdbg.record() as recording:
        for value in 3.1, 1e6:
            step(tf.constant([[0.5, value]]))
    for each in live_and_reopened(recording, tmp_path):
        (finding,) = each.findings
        assert (finding.op, finding.run.step) == ("narrow", 1)
        assert f"beyond {largest}, the largest {name}" in str(finding)
        assert each.runs[0].tensor("wide").tolist() == [[0.5], [3.0]]
