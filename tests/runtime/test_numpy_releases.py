"""What NumPy 1 and NumPy 2 do differently, and the runtime must not. CI runs this on both."""

import ast
import operator
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.interrupts import sweep

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.graph.values import as_constant


def test_numpy_has_every_name_that_the_package_uses():
    files = Path(nbtfdbg.__file__).parent.rglob("*.py")
    nodes = (node for path in files for node in ast.walk(ast.parse(path.read_bytes())))
    dotted = {ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)}
    names = [found[1] for text in dotted if (found := re.fullmatch(r"np\.([\w.]+)", text))]
    assert "linalg.svd" in names
    operator.attrgetter(*names)(np)


@pytest.mark.parametrize("value", [256, -1, 256.0, [[1], [300]], (0, -1), range(300)], ids=repr)
def test_a_python_number_that_does_not_fit_is_refused(value):
    x = tf.placeholder(tf.uint8)
    with pytest.raises(ValueError, match="out of bounds for uint8"):
        tf.Session().run(x, {x: value})


@pytest.mark.parametrize(
    ("value", "expected"), [([0, 255.5], [0, 255]), ([np.int64([300, -1])], [[44, 255]])]
)
def test_numbers_that_fit_and_arrays_are_cast(value, expected):
    x = tf.placeholder(tf.uint8)
    assert tf.Session().run(x, {x: value}).tolist() == expected


def test_a_what_if_value_that_does_not_fit_is_refused():
    x = tf.placeholder(tf.uint8, [1], name="x")
    with nbtfdbg.record() as recording:
        tf.Session().run(x + 1, {x: [1]})
    with pytest.raises(TypeError, match="300 out of bounds"):
        recording.runs[0].what_if({"x:0": [300]})


def test_a_number_in_a_vocabulary_that_does_not_fit_is_refused(tmp_path):
    path = tmp_path / "ids.tsv"
    path.write_text(f"cat\t{2**31}\n")
    initializer = tf.lookup.TextFileInitializer(str(path), tf.string, 0, tf.int32, 1)
    table = tf.lookup.StaticHashTable(initializer, -1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="has no int32 in column 1"):
        tf.Session().run(table.initializer)


@pytest.mark.parametrize("value", [np.int16(-2), np.int64([[7, -1], [0, 256]]).T, np.uint8([])])
def test_population_count(value):
    x = tf.placeholder(value.dtype)
    counts = tf.Session().run(tf.raw_ops.PopulationCount(x=x), {x: value})
    assert (counts.dtype, counts.shape) == (np.uint8, value.shape)
    width = 8 * value.itemsize
    assert list(counts.flat) == [(int(item) % 2**width).bit_count() for item in value.flat]


def test_an_interrupt_leaves_numpys_error_settings():
    x, session = tf.placeholder(tf.float32), tf.Session()
    y = tf.log(x)

    def trial(interrupter):
        with np.errstate(divide="raise"):
            before = np.geterr()
            interrupter.run(lambda: (session.run(y, {x: 1.0}), as_constant(1.0)))
            assert np.geterr() == before

    sweep(trial, tries=1000)


def test_a_run_does_not_spoil_the_limits_of_a_type():
    code = """
import ml_dtypes, numpy as np
from nbtfdbg.kernels.denormals import flushing_denormals
types = ml_dtypes.bfloat16, np.float16, np.float32, np.float64
with flushing_denormals():
    for each in types:
        ml_dtypes.finfo(each)
print(*(float(ml_dtypes.finfo(each).smallest_subnormal) for each in types))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr == ""
    assert list(map(float, done.stdout.split())) == [2**-133, 2**-24, 2**-149, 2**-1074]
