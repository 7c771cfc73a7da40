"""Gradients through loops that come from a file."""

import numpy as np
import pytest

from nbtfdbg import tf

X = np.random.default_rng(0).standard_normal((2, 5, 3)).astype("float32")


def power(tf, x):
    return tf.while_loop(lambda i, a: i < 3, lambda i, a: (i + 1, a * x), [0, x])[1]


def nested(tf, x):
    def outer(i, a):
        return i + 1, tf.while_loop(
            lambda j, b: j <= i, lambda j, b: (j + 1, tf.sin(b * x)), [0, a]
        )[1]

    return tf.while_loop(lambda i, a: i < 3, outer, [0, x])[1]


def scanned(tf, x):
    return tf.scan(lambda h, row: tf.tanh(h * row + 0.5), tf.transpose(x, [1, 0, 2]))


def until_large(tf, x):
    return tf.while_loop(lambda a: tf.reduce_sum(a * a) < 900, lambda a: [a * 1.5 + x], [x])


def branching(tf, x):
    def body(i, a):
        def odd():
            return tf.cond(i > 1, lambda: tf.sin(a * x), lambda: tf.ones_like(a) + 2 * x)

        return i + 1, tf.cond(tf.equal(i % 2, 1), odd, lambda: tf.tanh(a) * tf.exp(a / 4))

    return tf.while_loop(lambda i, a: i < 5, body, [0, x])[1]


def branching_within(tf, x):
    """The inner cond's predicate is the same in every pass, and one side has no gradient."""
    is_on = tf.reduce_sum(x * x) > 0

    def inner(j, b):
        return j + 1, tf.cond(is_on, lambda: tf.sin(b * x) + b, lambda: tf.zeros(X.shape))

    def outer(i, a):
        a = tf.while_loop(lambda j, b: j <= i, inner, [0, a])[1]
        return i + 1, tf.switch_case(i, [lambda: a * x, lambda: a, lambda: tf.cos(a)])

    return tf.while_loop(lambda i, a: i < 3, outer, [0, x])[1]


BUILDS = [power, nested, scanned, until_large, branching, branching_within]


def imported(graph_def, *names):
    return tf.import_graph_def(graph_def, return_elements=names)


def written_by(tf, build):
    """The graph without a gradient, the name of its result, and the gradient of that at `X`."""
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, X.shape, "x")
        y = tf.reduce_sum(tf.square(build(tf, x)))
        graph_def = graph.as_graph_def()
        with tf.Session() as session:
            return graph_def, y.name, session.run(tf.gradients(y, x)[0], {x: X})


def assert_same_gradient(graph_def, name, expected):
    x, y = imported(graph_def, "x:0", name)
    for _ in range(2):  # the second finds the loop adopted
        found = tf.Session().run(tf.gradients(y, x)[0], {x: X})
        np.testing.assert_allclose(found, expected, 2e-4, 1e-5)
    assert np.abs(expected).max() > 0.01


@pytest.mark.parametrize("build", BUILDS)
def test_one_of_ours(build):
    assert_same_gradient(*written_by(tf, build))


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("version", [1, 2])
def test_one_of_tensorflows(real_tf, build, version, request):
    if version == 2:
        real_tf.enable_control_flow_v2()
        request.addfinalizer(real_tf.disable_control_flow_v2)
    assert_same_gradient(*written_by(real_tf, build))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "SimpleRNN"])
def test_a_keras_recurrent_layer(real_tf, kind, request):
    import tensorflow
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    real_tf.enable_control_flow_v2()
    request.addfinalizer(real_tf.disable_control_flow_v2)
    layer = getattr(tensorflow.keras.layers, kind)(4, return_sequences=True)
    with tensorflow.GradientTape() as tape:
        tape.watch(x := tensorflow.constant(X))
        y = tensorflow.reduce_sum(layer(x) ** 2)
    function = tensorflow.function(lambda x: tensorflow.reduce_sum(layer(x) ** 2))
    concrete = function.get_concrete_function(tensorflow.TensorSpec(X.shape, name="x"))
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=False)
    graph_def = frozen.graph.as_graph_def()
    assert any(node.op.endswith("While") for node in graph_def.node)
    assert_same_gradient(graph_def, frozen.outputs[0].name, tape.gradient(y, x).numpy())


def test_a_random_op_draws_once_for_both_directions():
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, [], "x")
        _, y = tf.while_loop(
            lambda i, a: i < 3, lambda i, a: (i + 1, a * tf.random_uniform([])), [0, x]
        )
    x, y = imported(graph.as_graph_def(), "x:0", y.name)
    value, (slope,) = tf.Session().run([y, tf.gradients(y, x)], {x: 2})
    assert slope == pytest.approx(value / 2)


def test_a_variable_that_is_read_in_one_branch():
    with tf.Graph().as_default() as graph:
        w = tf.Variable(3.0, name="w", use_resource=True)
        _, y = tf.while_loop(
            lambda i, a: i < 4,
            lambda i, a: (i + 1, tf.cond(i > 1, lambda: a * w, lambda: a + 1)),
            [0, 0.0],
        )
    handle, start, y = imported(graph.as_graph_def(), w.handle.name, w.initializer.name, y.name)
    session = tf.Session()
    session.run(start)
    assert session.run([y, *tf.gradients(y, handle)]) == [2 * 3**2, 2 * 2 * 3]


def test_one_with_a_loop_in_a_cond_says_that_it_cannot():
    def body(i, a):
        return i + 1, tf.cond(i > 0, lambda: power(tf, a), lambda: a)

    with tf.Graph().as_default() as graph:
        _, y = tf.while_loop(lambda i, a: i < 3, body, [0, tf.placeholder(tf.float32, [], "x")])
    x, y = imported(graph.as_graph_def(), "x:0", y.name)
    with pytest.raises(LookupError, match="has a cond with a loop in it"):
        tf.gradients(y, x)
