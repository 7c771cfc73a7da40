"""What elementwise ops and reductions say about the NaN and Inf that they make."""

import numpy as np
import pytest
from support.advice import advice_of

from nbtfdbg import tf
from nbtfdbg.graph import registry
from nbtfdbg.graph.faults import Fault
from nbtfdbg.ops.common.checks import first_position

INF = np.inf


def first_fault(build, values, in_gradient):
    """The first op to make a bad element that no input had, and its explanation."""
    values = np.asarray(values, getattr(values, "dtype", np.float32))
    x = tf.placeholder(values.dtype, [None] * values.ndim, name="x")
    y = build(x)
    root = tf.gradients(y, x)[0] if in_gradient else y
    needed, pending = set(), [root.op]
    while pending:
        needed.add(op := pending.pop())
        pending += [tensor.op for tensor in op.inputs if tensor.op not in needed]
    ops = [op for op in x.graph.get_operations() if op in needed and op.inputs]
    ops = [op for op in ops if (op.forward is not None) == in_gradient]
    with tf.Session() as session:
        results = session.run([(list(op.inputs), op.outputs[0]) for op in ops], {x: values})
    for op, (inputs, result) in zip(ops, results):
        for is_bad in (np.isnan, np.isinf):
            if is_bad(result).any() and not any(is_bad(given).any() for given in inputs):
                inputs, result = list(map(np.asarray, inputs)), np.asarray(result)
                fault = Fault(op, inputs, result, first_position(is_bad(result)))
                found = in_gradient and op.forward.definition.explain_gradient(op.forward, fault)
                return fault, found or op.definition.explain(fault)
    raise AssertionError("Nothing went wrong.")


def uncentred_scale(x):
    return tf.rsqrt(tf.reduce_mean(tf.square(x)) - tf.square(tf.reduce_mean(x)) + 1e-5)


def half(*values):
    return np.array(values, np.float16)


FORWARD = [
    (tf.log, [1, 0], "x:0[1] = 0, and the log of 0", "tf.maximum(x, 1e-7)"),
    (tf.log, [1e-40], "counts as 0", "tf.maximum(x, 1e-7)"),
    (tf.log, [2, -3], "x:0[1] = -3", "clamp"),
    (lambda x: tf.log(tf.nn.softmax(x)), [[0, 200]], "[0,0] = 0", "log_softmax"),
    (lambda x: tf.log(1 - tf.sigmoid(x)), [30], "log of 0", "sigmoid_cross_entropy"),
    (lambda x: tf.log(x + 1e-8), half(0), "log of 0", "too small for float16"),
    (lambda x: tf.log(tf.reduce_sum(tf.exp(x))), [-200], "log of 0", "reduce_logsumexp"),
    (tf.reduce_logsumexp, [-INF, -INF], "log of 0", "unmasked"),
    (lambda x: tf.nn.softmax(2 + tf.log(x)), [[1, 0]], "log of 0", "(mask - 1) * 1e9"),
    (lambda x: tf.where(x > 0, tf.log(x), x), [0], "log of 0", "would not protect"),
    (tf.log1p, [-1], "log of 0", "-1 + 1e-6"),
    (tf.sqrt, [4, -1], "x:0[1] = -1", "clamp"),
    (tf.rsqrt, [0], "divides 1 by the root", "inside the root"),
    (uncentred_scale, [4097, 4097.25], "negative", "Centre first"),
    (lambda x: x ** (1 / 2.2), [1, -0.01], "x:0[1] = -0.01", "Clamp the base"),
    (lambda x: x**-1.0, [0], "divides by zero", "above 0"),
    (tf.square, [1e20], "beyond 1.845e+19", "learning rate"),
    (tf.exp, [1, 100], "above 88.72", "tf.minimum(x, 79)"),
    (tf.exp, half(12), "above 11.09", "tf.minimum(x, 9)"),
    (lambda x: tf.log(1 + tf.exp(x)), [100], "x:0[0] = 100", "softplus"),
    (lambda x: (e := tf.exp(x)) / tf.reduce_sum(e), [100], "= 100", "tf.nn.softmax"),
    (lambda x: tf.log(tf.cosh(x)), [100], "exp(|x|)", "softplus"),
    (tf.acos, [1.0000001], "= 1.00000012 is outside", "1 - 1e-6"),
    (lambda x: tf.atanh(tf.tanh(x)), [20], "infinite at 1", "Use its input"),
    (tf.acosh, [0.5], "below 1", "1 + 1e-6"),
    (tf.sin, [INF], "infinite angle", "is_finite"),
    (tf.lgamma, [3, -2], "x:0[1] = -2", "softplus"),
    (tf.nn.softsign, [-INF], "Inf/Inf", "finite"),
    (lambda x: x / tf.reduce_sum(x), [0, 0], "0/0", "div_no_nan"),
    (lambda x: x / tf.norm(x), [0, 0], "0/0", "l2_normalize"),
    (lambda x: x * 0, [-INF], "0 times Inf", "tf.where"),
    (lambda x: x - tf.reduce_max(x), [-INF], "Inf - Inf", "whole row"),
    (lambda x: tf.cast(x, tf.float16), [7e4], "beyond 65504", "saturate_cast"),
    (lambda x: tf.reduce_sum(x, 1), half([1, 2], [3e4, 4e4]), "x:0[1,1] = 4e+04", "float32"),
    (tf.reduce_mean, half(4e4, 3e4), "adds before it divides", "float32"),
    (lambda x: tf.reduce_sum(x, 0, True), [[1, INF], [2, -INF]], "x:0[1,1] = -Inf", "finite"),
    (lambda x: tf.reduce_mean(tf.boolean_mask(x, x > 5)), [1], "selected nothing", "div_no_nan"),
    (tf.reduce_max, np.float32([]), "maximum of no values", "tf.maximum"),
    (tf.reduce_prod, [1e20, 1e21], "2 factors", "logarithms"),
    (lambda x: tf.cumsum(x, 0, True, True), half(1, 4e4, 5e4), "2 terms", "float32"),
    (tf.cumprod, [2, 1e20, 1e20, 5], "3 factors", "tf.cumsum"),
]


def norm_of_older_tensorflow(x):
    with tf.name_scope("norm"):
        return tf.sqrt(tf.reduce_sum(x * x, 1))


BACKWARD = [
    (tf.sqrt, [1, 0], "infinite at 0", "inside the root"),
    (norm_of_older_tensorflow, [[1, 1], [0, 0]], "infinite at 0", "write the root out"),
    (tf.math.reduce_std, [2, 2], "infinite at 0", "reduce_variance"),
    (lambda x: tf.nn.relu(x) ** 0.5, [-1], "infinite at 0", "above 0"),
    (lambda x: tf.where(x > 0, tf.log(x), x), [0], "1/x", "tf.log(tf.where("),
    (lambda x: tf.where(x > 0, x**0.5, x), [-1], "negative", "tf.pow(tf.where("),
    (lambda x: tf.where(x > 0, 1 / x, x), [0], "divisor", "x / tf.where("),
    (lambda x: tf.acos(tf.clip_by_value(x, -1, 1)), [1], "sqrt(1 - x^2)", "not enough"),
    (tf.acosh, [1], "sqrt(x^2 - 1)", "strictly above 1"),
    (lambda x: tf.atan2(x, x), [0], "origin", "off the origin"),
    (tf.rsqrt, half(1e-4), "cube", "x + 1e-3"),
    (lambda x: tf.math.xlogy(x, x), [0], "even where x is 0", "tf.maximum"),
]


@pytest.mark.parametrize(
    ("in_gradient", "build", "values", "reason", "fix"),
    [(False, *row) for row in FORWARD] + [(True, *row) for row in BACKWARD],
)
def test_reason_and_fix(in_gradient, build, values, reason, fix):
    fault, explanation = first_fault(build, values, in_gradient)
    assert reason in explanation.reason
    assert fix in advice_of(explanation)
    for element in explanation.evidence:
        assert fault.quote(element) in explanation.reason


def test_the_euclidean_norms_gradient_of_older_tensorflow(monkeypatch):
    def gradient(op, grad):
        return [op.inputs[0] / (op.outputs[0] / grad), None]

    monkeypatch.setitem(vars(registry.lookup("EuclideanNorm")), "gradient", gradient)
    _, explanation = first_fault(tf.math.reduce_euclidean_norm, [0, 0], in_gradient=True)
    assert "x / norm" in explanation.reason and "zero vector" in advice_of(explanation)


@pytest.mark.parametrize(
    ("build", "values", "is_overflow"),
    [(tf.square, [1e20], True), (tf.reduce_sum, [3e38, 3e38], True), (tf.log, [0], False)],
)
def test_only_large_inputs_count_as_overflow(build, values, is_overflow):
    assert first_fault(build, values, False)[1].overflow == is_overflow


@pytest.mark.parametrize("build", [lambda y: 6 // y, lambda y: 6 % y, lambda y: 2 ** (y - 1)])
def test_integer_errors_point_at_the_element(build):
    y = tf.placeholder(tf.int32, [None])
    with tf.Session() as session, pytest.raises(tf.errors.InvalidArgumentError) as caught:
        session.run(build(y), {y: [3, 2, 0]})
    assert caught.value.element == (1, (2,))
    assert "float" in advice_of(caught.value)
