"""Builds one small graph on both engines, and compares outputs and gradients."""

import importlib
import pkgutil
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nbtfdbg import tf as our_tf
from nbtfdbg.graph.nesting import flatten

TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-10}
TOLERANCES |= {"complex64": TOLERANCES["float32"], "complex128": TOLERANCES["float64"]}


@dataclass
class Case:
    """`build(tf, *placeholders)` gives tensors; `inputs(rng)` gives lists of arrays to feed.

    Each list is one trial. Placeholders know only their rank unless `static_shapes` is set.
    With `gradients`, those of all floating outputs by all floating inputs are compared too.
    Variables are initialised first, and compared after each trial.
    """

    name: str
    build: Callable
    inputs: Callable[[np.random.Generator], Sequence[Sequence[np.ndarray]]]
    gradients: bool = True
    static_shapes: bool = False
    tolerance: float | None = None

    def trials(self):
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        return [[np.asarray(array) for array in trial] for trial in self.inputs(rng)]


def normal(rng, *shape, dtype=np.float32):
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def special_values(dtype=np.float32):
    info = np.finfo(dtype)
    denormal = info.smallest_normal / 4
    return np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, denormal, -denormal, 1, -1], dtype)


def awkward(rng, *shape, dtype=np.float32, share=0.2):
    """Normal values with NaN, infinities, zeros and denormals among them."""
    specials = rng.choice(special_values(dtype), shape)
    return np.where(rng.random(shape) < share, specials, normal(rng, *shape, dtype=dtype))


def all_cases():
    folder = Path(__file__).with_name("op_cases")
    return [
        case
        for module in pkgutil.iter_modules([str(folder)])
        for case in importlib.import_module(f"support.op_cases.{module.name}").CASES
    ]


def build_trial(tf, case, arrays):
    """The placeholders and the tensors to compare, in the default graph."""
    placeholders = [
        tf.placeholder(
            tf.as_dtype(array.dtype), array.shape if case.static_shapes else [None] * array.ndim
        )
        for array in arrays
    ]
    outputs = flatten(case.build(tf, *placeholders))
    sources = [x for x in placeholders if x.dtype.is_floating]
    targets = [y for y in outputs if y.dtype.is_floating]
    if not (case.gradients and sources and targets):
        return placeholders, outputs, []
    gradients = tf.gradients(targets, sources, [_uneven_weights(tf, y) for y in targets])
    return placeholders, outputs, [g if g is None else tf.convert_to_tensor(g) for g in gradients]


def _uneven_weights(tf, tensor):
    """Upstream gradients that differ between elements, so that a wrong permutation shows."""
    steps = tf.cast(tf.range(tf.size(tensor)) % 7, tensor.dtype.base_dtype)
    return tf.reshape(steps * 0.25 - 0.625, tf.shape(tensor))


def _results(tf, case, trials, config):
    """For each trial: the outputs' static shapes, and the values or the error's class name."""
    with tf.Graph().as_default():
        built, results = {}, []
        keys = [
            tuple((a.dtype, a.shape if case.static_shapes else a.ndim) for a in arrays)
            for arrays in trials
        ]
        for key, arrays in zip(keys, trials):
            if key not in built:
                built[key] = build_trial(tf, case, arrays)
        variables = tf.global_variables()
        initializer = tf.global_variables_initializer() if variables else []
        with tf.Session(config=config) as session:
            for key, arrays in zip(keys, trials):
                placeholders, outputs, gradients = built[key]
                session.run(initializer)
                fetches = outputs + [[] if g is None else g for g in gradients]
                try:
                    values = session.run(fetches, dict(zip(placeholders, arrays)))
                    values += session.run(variables)
                except tf.errors.OpError as error:
                    values = type(error).__name__
                results.append(([y.shape for y in outputs], values))
        return results


def compare_with_tensorflow(real_tf, case):
    config = real_tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = real_tf.OptimizerOptions.L0
    trials = case.trials()
    assert trials
    ours, theirs = _results(our_tf, case, trials, None), _results(real_tf, case, trials, config)
    for number, ((our_shapes, got), (their_shapes, expected)) in enumerate(zip(ours, theirs)):
        label = f"{case.name}, trial {number}"
        if isinstance(got, str) or isinstance(expected, str):
            assert str(got) == str(expected), label
            continue
        assert len(got) == len(expected), label
        for index, (a, b) in enumerate(zip(got, expected)):
            assert_same_values(a, b, case.tolerance, f"{label}, result {index}")
        for our_shape, their_shape, value in zip(our_shapes, their_shapes, got):
            assert our_shape.is_compatible_with(np.shape(value)), label
            if their_shape.rank is not None:  # we must know at least what TensorFlow knows
                assert our_shape.merge_with(their_shape.as_list()) == our_shape, label


def assert_same_values(got, expected, tolerance=None, label=""):
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), label
    if expected.dtype.name not in TOLERANCES:
        np.testing.assert_array_equal(got, expected, err_msg=label)
        return
    tolerance = tolerance or TOLERANCES[expected.dtype.name]
    wide = np.complex128 if got.dtype.kind == "c" else np.float64
    got, expected = got.astype(wide), expected.astype(wide)
    np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=label)
