"""`tf.nn`, `tf.losses` and `tf.linalg`, without TensorFlow."""

import inspect

import numpy as np
import pytest
from support.running import evaluate

from nbtfdbg import tf


def floats(*shape):
    return tf.placeholder(tf.float32, shape)


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: tf.matmul(floats(2, 3), floats(4, 5)), "3 columns, but the second has 4 rows"),
        (lambda: tf.nn.bias_add(floats(2, 3), floats(4)), "each channel"),
        (lambda: tf.nn.softmax(floats(2, 3), axis=2), "axis 2"),
        (lambda: tf.nn.sigmoid_cross_entropy_with_logits(floats(4), floats(4, 1)), "same shape"),
        (lambda: tf.nn.sparse_softmax_cross_entropy_with_logits([[0]], floats(1, 3)), "each row"),
        (lambda: tf.nn.dropout(floats(2), 0.5, rate=0.5), "not both"),
        (lambda: tf.nn.dropout(floats(2), rate=1.0), r"\[0, 1\)"),
        (lambda: tf.nn.fused_batch_norm(floats(1, 2, 3), [1.0], [0.0]), "rank 3"),
        (lambda: tf.einsum("ij,jk->iz", floats(2, 3), floats(3, 4)), "'z'"),
        (lambda: tf.einsum("ij,jk", floats(2, 3), floats(4, 4)), "'j' has size 3"),
        (lambda: tf.einsum("...i->i", floats(2, 3)), "needs '...'"),
        (lambda: tf.losses.mean_squared_error(floats(4, 2), floats(4, 2), floats(4)), "Weights"),
        (lambda: tf.cross(floats(4), floats(4)), r"\[3\]"),
        (lambda: tf.cholesky(floats(2, 3)), "square"),
        (lambda: tf.nn.uniform_candidate_sampler([[0]], 1, 5, True, 4), "5 of 4"),
    ],
)
def test_mistakes_show_when_the_graph_is_built(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_moments_survive_a_large_mean():
    x = np.float32(1e4 + np.random.default_rng(0).standard_normal(5000) * 0.01)
    _, variance = evaluate(tf.nn.moments(x, [0]))
    assert variance == pytest.approx(x.astype(float).var(), rel=1e-3)


def test_dropout_keeps_the_mean():
    dropped = evaluate(tf.nn.dropout(tf.ones([20000]), keep_prob=0.8, seed=0))
    assert set(dropped) == {0, 1.25} and dropped.mean() == pytest.approx(1, abs=0.02)


def test_einsum_has_a_gradient_where_ranks_are_unknown():
    a, b = tf.placeholder(tf.float32), tf.placeholder(tf.float32)
    grads = tf.gradients(tf.einsum("...ij,...jk->...ik", a, b), [a, b])
    for_a, for_b = evaluate(grads, {a: np.ones((5, 2, 3)), b: np.ones((3, 4))})
    np.testing.assert_array_equal(for_a, np.full((5, 2, 3), 4))
    np.testing.assert_array_equal(for_b, np.full((3, 4), 10))


def test_losses_are_gathered_into_the_total():
    tf.losses.mean_squared_error([1.0, 3.0], [0.0, 0.0], weights=[1.0, 0.0])
    tf.losses.absolute_difference([9.0], [0.0], loss_collection=None)
    tf.add_to_collection(tf.GraphKeys.REGULARIZATION_LOSSES, tf.nn.l2_loss([2.0, 2.0]))
    assert evaluate([tf.losses.get_total_loss(), tf.losses.get_total_loss(False)]) == [5, 1]


def test_decompositions_multiply_back():
    a = np.random.default_rng(1).standard_normal((2, 5, 3))
    s, u, v = tf.svd(a)
    for product in evaluate(
        [tf.matmul(u * s[:, None], v, adjoint_b=True), tf.matmul(*tf.qr(a, True))]
    ):
        np.testing.assert_allclose(product, a, atol=1e-12)


def test_a_nan_spoils_only_its_own_matrix():
    values = evaluate(tf.svd([[[np.nan, 0], [0, 1]], [[2, 0], [0, 1]]], compute_uv=False))
    np.testing.assert_array_equal(values, [[np.nan, np.nan], [2, 1]])


@pytest.mark.parametrize("module", ["nn", "losses", "linalg"])
def test_arguments_are_named_as_in_tensorflow(real_tf, module):
    def names(function):
        """Where a function has both `value` and `input`, they mean the same."""
        parameters = inspect.signature(function).parameters.values()
        named = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        return ["input" if name == "value" and "input" in named else name for name in named]

    ours, theirs = getattr(tf, module), getattr(real_tf, module)
    shared = [name for name in ours.__all__ if inspect.isfunction(getattr(theirs, name, None))]
    assert len(shared) > 10
    for name in shared:
        expected = names(getattr(theirs, name))
        assert names(getattr(ours, name))[: len(expected)] == expected, name
