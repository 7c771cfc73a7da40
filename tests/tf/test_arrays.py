import numpy as np
import pytest

from nbtfdbg import tf


@pytest.fixture(autouse=True)
def session():
    with tf.Graph().as_default(), tf.Session() as session:
        yield session


def test_subscripts_match_numpy(session):
    rng = np.random.default_rng(0)
    array = rng.random((4, 5, 3), np.float32)
    x = tf.placeholder(tf.float32, array.shape)

    def item():
        start, stop = (None if rng.random() < 0.3 else int(rng.integers(-6, 7)) for _ in "ab")
        part = slice(start, stop, int(rng.choice([1, 2, -1, -3])))
        return [int(rng.integers(-3, 3)), part, part, None][rng.integers(4)]

    keys = [[item() for _ in range(rng.integers(4))] for _ in range(200)]
    for key in keys[::2]:
        key.insert(rng.integers(len(key) + 1), ...)
    parts = [x[tuple(key)] for key in keys]
    for key, part, value in zip(keys, parts, session.run(parts, {x: array})):
        assert part.shape == array[tuple(key)].shape
        np.testing.assert_array_equal(value, array[tuple(key)])


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_lookup_has_a_sparse_gradient(session, use_resource):
    table = tf.Variable(np.ones((5, 2), np.float32), use_resource=use_resource)
    (grad,) = tf.gradients(tf.nn.embedding_lookup(table, [[3, 0], [3, 3]]), table)
    assert isinstance(grad, tf.IndexedSlices)
    session.run(table.initializer)
    assert session.run(grad.indices).tolist() == [3, 0, 3, 3]
    assert session.run(tf.convert_to_tensor(grad))[:, 0].tolist() == [1, 0, 0, 3, 0]


def test_named_results_can_be_fetched_whole(session):
    top, distinct = session.run([tf.nn.top_k([1, 5, 3], 2), tf.unique(["b", "a", "b"])])
    assert (top.values.tolist(), top.indices.tolist()) == ([5, 3], [1, 2])
    assert (distinct.y.tolist(), distinct.idx.tolist()) == ([b"b", b"a"], [0, 1, 0])


def test_scalars_and_single_positions(session):
    assert session.run(tf.where(True)).shape == (1, 0)
    assert session.run(tf.scatter_nd([1], 2.0, [3])).tolist() == [0, 2, 0]
    assert session.run(tf.gather_nd([[1, 2], [3, 4]], [1, 0])) == 3


def test_a_row_of_zeros_has_a_finite_gradient_under_max_norm(session):
    table = tf.zeros([2, 3])
    (grad,) = tf.gradients(tf.nn.embedding_lookup(table, [1], max_norm=1.0), table)
    assert session.run(grad.values).tolist() == [[1, 1, 1]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: tf.concat(1, [x, x]), "tensors first"),
        (lambda x: tf.concat([x, tf.zeros([2, 4])], 0), "differ only along axis 0"),
        (lambda x: tf.reshape(x, [None, 3]), "use -1"),
        (lambda x: tf.zeros([None, 3]), "tf.shape"),
        (lambda x: tf.zeros(x.shape), "not known"),
        (lambda x: tf.unstack(x), "as num"),
        (lambda x: tf.split(x, 2, 1), "2 equal parts"),
        (lambda x: tf.where(x > 0, x), "both x and y"),
        (lambda x: tf.gather(x, [0.5]), "must be integers"),
        (lambda x: tf.nn.top_k(x, 4), "k is 4"),
        (lambda x: tf.squeeze(x, 1, squeeze_dims=1), "only one"),
        (lambda x: tf.repeat(x, -1), "negative"),
        (lambda x: x[:, 3], "outside an axis of size 3"),
        (lambda x: x[np.array([0, 1])], "tf.gather"),
    ],
)
def test_mistakes_are_named_while_building(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(tf.placeholder(tf.float32, [None, 3]))
