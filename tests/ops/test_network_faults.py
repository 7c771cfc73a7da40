"""What products, softmax, normalisation and linear algebra say of the NaN and Inf they make."""

import numpy as np
import pytest
from support.advice import advice_of

from nbtfdbg import tf
from nbtfdbg.graph.errors import Element
from nbtfdbg.graph.faults import Fault
from nbtfdbg.ops.common.checks import first_position

INF = np.inf


def explained(tensor):
    """The explanation of the first bad element of `tensor`."""
    with tf.Session() as session:
        inputs, result = session.run([list(tensor.op.inputs), tensor])
    result = np.asarray(result)
    assert not np.isfinite(result).all()
    fault = Fault(tensor.op, inputs, result, first_position(~np.isfinite(result)))
    return tensor.op.definition.explain(fault)


def raised(tensor):
    with tf.Session() as session, pytest.raises(tf.errors.InvalidArgumentError) as caught:
        session.run(tensor)
    return caught.value


def logits(*rows, dtype=tf.float32):
    return tf.constant(rows, dtype, name="logits")


def dense_loss(x, labels=((1.0, 0.0), (1.0, 0.0))):
    return tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=x, labels=labels)[0]


def sparse_loss(x, labels=(0, 0)):
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=x)


ON_LOGITS = [tf.nn.softmax, tf.nn.log_softmax, dense_loss, sparse_loss]


@pytest.mark.parametrize("function", ON_LOGITS)
def test_a_row_that_is_wholly_masked(function):
    explanation = explained(function(logits([1, 2], [-INF, -INF])))
    assert "all 2 logits of the row logits:0[1,:] are -Inf" in explanation.reason
    assert "unmasked" in advice_of(explanation) and not explanation.overflow


@pytest.mark.parametrize("function", ON_LOGITS)
def test_a_logit_of_plus_infinity(function):
    explanation = explained(function(logits([1, 2], [0, INF])))
    assert "logits:0[1,1] = +Inf" in explanation.reason
    assert list(explanation.evidence) == [Element(0, (1, 1))]


def test_the_suggested_mask_fits_the_dtype():
    assert "-1e4" in advice_of(explained(tf.nn.softmax(logits([-INF, -INF], dtype=tf.float16))))


def test_the_log_probability_of_a_masked_class():
    assert (
        "logits:0[0,1] = -Inf is masked" in explained(tf.nn.log_softmax(logits([0, -INF]))).reason
    )


def test_a_zero_label_times_a_masked_logit():
    explanation = explained(dense_loss(logits([1, 2], [0, -INF])))
    assert "0 * -Inf" in explanation.reason and "sparse_softmax" in advice_of(explanation)
    assert list(explanation.evidence) == [Element(0, (1, 1)), Element(1, (1, 1))]


@pytest.mark.parametrize("function, label", [(dense_loss, (1, 0)), (sparse_loss, (1,))])
def test_a_label_on_a_masked_class(function, label):
    explanation = explained(function(logits([1, 2], [-INF, 0])))
    assert "masked out" in explanation.reason
    assert list(explanation.evidence) == [Element(0, (1, 0)), Element(1, label)]


@pytest.mark.parametrize("function", ON_LOGITS[1:])
def test_logits_too_far_apart(function):
    explanation = explained(function(logits([1, 2], [-3e38, 3e38])))
    assert explanation.overflow and "logits:0[1,0] = -3e+38" in explanation.reason


@pytest.mark.parametrize("label, advice", [(2, "subtract 1"), (-1, "Negative"), (7, "8 classes")])
def test_a_label_out_of_range(label, advice):
    error = raised(sparse_loss(logits([1, 2], [3, 4]), [0, label]))
    assert error.element == Element(1, (1,)) and advice in advice_of(error)
    assert f"= {label} is not in [0, 2)" in error.message


@pytest.mark.parametrize(
    "multiply, first, second",
    [
        (tf.matmul, (0, 1), (1, 0)),
        (lambda a, b: tf.matmul(tf.transpose(a), tf.transpose(b), True, True), (1, 0), (0, 1)),
        (lambda a, b: tf.matmul(a[None], b), (0, 0, 1), (1, 0)),
        (lambda a, b: tf.einsum("ij,jk->ki", a, b), (0, 1), (1, 0)),
        (lambda a, b: tf.einsum("...ij,...jk", a[None], tf.stack([b, b])), (0, 0, 1), (0, 1, 0)),
    ],
)
def test_an_infinity_in_a_product(multiply, first, second):
    a, b = tf.constant([[-INF, -INF, 1.0]]), tf.constant([[2.0], [0.0], [3.0]])
    explanation = explained(multiply(a, b))
    assert list(explanation.evidence) == [Element(0, first), Element(1, second)]


def test_a_product_that_overflows_is_left_to_the_general_account():
    assert explained(tf.matmul([[1e30]], [[1e30]])) is None


def test_opposite_infinities_in_a_bias():
    total = tf.nn.bias_add([[[0.0], [INF]]], [0.0, -INF], "NCHW")
    assert list(explained(total).evidence) == [Element(0, (0, 1, 0)), Element(1, (1,))]


def batch_norm(x, variance=(1.0, 1.0), **attrs):
    vectors = {"scale": [1.0, 1.0], "offset": [0.0, 0.0], "mean": [0.0, 0.0], "variance": variance}
    return tf.raw_ops.FusedBatchNormV3(x=np.float32(x), **vectors, **attrs)


def test_batch_norm_with_a_negative_variance():
    explanation = explained(batch_norm(np.ones((1, 1, 3, 2)), [1.0, -0.5], is_training=False)[0])
    assert "= -0.5" in explanation.reason and list(explanation.evidence) == [Element(4, (1,))]


def test_batch_norm_of_a_constant_channel_without_epsilon():
    assert "channel 1" in explained(batch_norm([[[[1, 5], [2, 5]]]], epsilon=0)[0]).reason


def test_batch_norm_of_an_empty_batch():
    assert "is empty" in explained(batch_norm(np.ones((0, 1, 1, 2)))[1]).reason


def test_local_response_without_a_bias():
    assert "bias above 0" in advice_of(explained(tf.nn.lrn(tf.zeros([1, 1, 1, 3]), bias=0)))


def test_l2_loss_that_overflows():
    explanation = explained(tf.nn.l2_loss([1.0, -1e30]))
    assert explanation.overflow and list(explanation.evidence) == [Element(0, (1,))]


def test_cholesky_of_a_matrix_that_is_not_positive_definite():
    matrices = tf.constant([[[1.0, 0], [0, 1]], [[1, 2], [2, 1]]], name="covariance")
    explanation = explained(tf.cholesky(matrices))
    assert "covariance:0[1] is not positive definite" in explanation.reason
    assert "smallest eigenvalue is -1" in explanation.reason and "tf.eye" in advice_of(explanation)


def test_the_inverse_of_a_singular_matrix():
    error = raised(tf.matrix_inverse([[1.0, 2], [2, 4]]))
    assert "not invertible" in error.message and "tf.eye" in advice_of(error)


@pytest.mark.parametrize("function", [tf.matrix_inverse, tf.self_adjoint_eig])
def test_a_nan_that_stops_a_factorisation_is_pointed_at(function):
    assert raised(function([[1.0, 0], [np.nan, 4]])).element == Element(0, (1, 0))


def test_a_zero_on_the_diagonal_of_a_triangle():
    explanation = explained(tf.matrix_triangular_solve([[1.0, 0], [2, 0]], [[1.0], [1]]))
    assert list(explanation.evidence) == [Element(0, (1, 1))]


def test_determinants_out_of_range():
    assert "about 1e60" in explained(tf.linalg.det(tf.eye(3) * 1e20)).reason
    assert "singular" in explained(tf.linalg.slogdet(tf.ones([2, 2]))[1]).reason
