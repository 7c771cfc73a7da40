"""The math functions of `nbtfdbg.tf`: values, names and complaints."""

import inspect
import math

import numpy as np
import pytest
from support.running import evaluate

from nbtfdbg import tf
from nbtfdbg.tf._api.math import clipping, elementwise, reductions
from nbtfdbg.tf._api.nn import activations


def public_functions(tf):
    for module in (elementwise, reductions, clipping):
        yield from (getattr(tf, name) for name in module.__all__)
    yield from (getattr(tf.nn, name) for name in activations.__all__ if name != "gelu")


def test_arguments_are_named_as_in_tensorflow(real_tf):
    for ours, theirs in zip(public_functions(tf), public_functions(real_tf), strict=True):
        assert [*inspect.signature(ours).parameters] == [*inspect.signature(theirs).parameters], (
            ours
        )


def test_nodes_are_named_as_in_tensorflow(real_tf):
    def nodes(tf):
        with tf.Graph().as_default():
            x = tf.placeholder(tf.float32, [None, 3])
            unary = [tf.reduce_mean, tf.reduce_sum, tf.norm, tf.argmax, tf.abs, tf.round, tf.log]
            unary += [tf.nn.relu, tf.nn.relu6, tf.nn.leaky_relu, tf.log_sigmoid, tf.to_int32]
            binary = [tf.add, tf.subtract, tf.multiply, tf.divide, tf.div, tf.div_no_nan, tf.pow]
            binary += [tf.floordiv, tf.mod, tf.maximum, tf.equal, tf.clip_by_norm]
            results = [f(x) for f in unary] + [f(x, 2.0) for f in binary]
            results += [x + 1, 1 - x, x * x, 1 / x, x**2, -x, tf.cast(x, tf.int64)]
            results += [tf.clip_by_value(x, 0, 1), tf.global_norm([x]), tf.cumsum(x)]
            return [(y.name, y.op.type) for y in results]

    assert nodes(tf) == nodes(real_tf)


@pytest.mark.parametrize(("approximate", "tolerance"), [(False, 1e-6), (True, 1e-3)])
def test_gelu(approximate, tolerance):
    x = np.linspace(-5, 5, 41, dtype=np.float32)
    expected = [value * (1 + math.erf(value / math.sqrt(2))) / 2 for value in x]
    np.testing.assert_allclose(evaluate(tf.nn.gelu(x, approximate)), expected, atol=tolerance)


def test_digamma_and_its_slope_at_known_points():
    x = tf.constant([1, 0.5, -0.5], tf.float64)
    value, (slope,) = evaluate([y := tf.digamma(x), tf.gradients(y, x)])
    at_half = -np.euler_gamma - 2 * math.log(2)
    np.testing.assert_allclose(value, [-np.euler_gamma, at_half, at_half + 2], rtol=1e-12)
    np.testing.assert_allclose(slope, np.pi**2 / np.array([6, 2, 2]) + [0, 0, 4], rtol=1e-12)


def test_reductions_of_unknown_rank():
    x = tf.placeholder(tf.float32)
    loss = tf.reduce_sum(tf.reduce_mean(x, -1))
    assert loss.shape.as_list() == []
    value, (grad,) = evaluate([loss, tf.gradients(loss, x)], {x: [[1, 3], [5, 7]]})
    assert (value, grad.tolist()) == (8, [[0.5, 0.5], [0.5, 0.5]])


def test_a_product_of_sizes_is_known_before_the_run():
    x = tf.placeholder(tf.float32, [None, 4, 5])
    flat = tf.reshape(x, [-1, tf.reduce_prod(x.shape.as_list()[1:])])
    assert flat.shape.as_list() == [None, 20]


def test_clipping_keeps_sparse_gradients_sparse():
    sparse = tf.IndexedSlices(tf.constant([[3.0]]), tf.constant([1]), tf.constant([5, 1]))
    (rows, nothing, dense), norm = tf.clip_by_global_norm([sparse, None, tf.constant(4.0)], 2.5)
    assert nothing is None
    assert rows.indices is sparse.indices
    assert evaluate([rows.values[0, 0], dense, norm]) == [1.5, 2, 5]


def test_clipping_zero_gradients_makes_no_nan():
    (clipped,), _ = tf.clip_by_global_norm([tf.zeros(2)], 1.0)
    assert evaluate(clipped).tolist() == [0, 0]


def test_average_norm():
    assert evaluate(tf.clip_by_average_norm([3.0, 4.0], 1.25)).tolist() == [1.5, 2]


def test_saturate_cast_stays_inside_int32():
    result = evaluate(tf.saturate_cast([-1e20, 1e20], tf.int32))
    assert result.tolist() == [-(2**31), 2**31 - 128]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: tf.reduce_sum(x, 2), ValueError, "axis 2 does not exist"),
        (lambda x: tf.reduce_sum(x, 0, reduction_indices=0), ValueError, "reduction_indices"),
        (lambda x: tf.reduce_sum(x, dim=0), TypeError, r"reduce_sum\(\)"),
        (lambda x: x + tf.cast(x, tf.int32), TypeError, "tf.cast"),
        (lambda x: tf.sqrt(tf.cast(x, tf.int32)), TypeError, "tf.cast"),
        (lambda x: x * tf.ones([2, 4]), ValueError, "broadcast"),
        (lambda x: tf.norm(x, ord=-1), ValueError, "ord"),
        (lambda x: tf.clip_by_global_norm(x, 1.0), TypeError, "list of tensors"),
        (lambda x: tf.add_n([]), ValueError, "at least one"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call(tf.placeholder(tf.float32, [None, 3]))
