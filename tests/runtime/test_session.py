import collections
import threading

import numpy as np
import pytest
from support.models import regression

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.graph.registry import OpDef


def test_results_have_the_structure_of_the_fetches():
    Pair = collections.namedtuple("Pair", "left right")
    a, b = tf.constant([1, 2], name="a"), tf.constant("text")
    result = tf.Session().run({"pair": Pair(a, [b, tf.no_op()]), "named": ("a:0",), "none": []})
    assert result["pair"].left.tolist() == result["named"][0].tolist() == [1, 2]
    assert (result["pair"].right, result["none"]) == ([b"text", None], [])


def test_results_and_feeds_are_not_shared_with_the_runtime():
    x = tf.placeholder(tf.float32, [2])
    fetches, data, session = [tf.identity(x), x * 2], np.float32([1, 2]), tf.Session()
    first = session.run(fetches, {x: data})
    data[...] = 5
    session.run(fetches, {x: data})
    assert np.array_equal(first, [[1, 2], [2, 4]])


def test_any_tensor_can_be_fed_and_cuts_off_what_is_before_it():
    middle = tf.placeholder(tf.float32) + 1
    scale = tf.constant(2.0)
    assert tf.Session().run(middle * scale, {middle: 3, scale: 5}) == 15


def test_a_fed_shape_is_not_folded_away():
    shape = tf.constant([2, 3])
    reshaped, session = tf.reshape(tf.range(6), shape), tf.Session()
    assert session.run(reshaped).shape == (2, 3)
    assert session.run(reshaped, {shape: [3, 2]}).shape == (3, 2)


def test_batches_of_many_sizes():
    model = regression(dropout=0)
    for rows in [3, 1, 0, 200, 3, *range(4, 150)]:
        feed = model.feed(0, rows)
        hidden, w = model.session.run(["hidden:0", tf.trainable_variables()[0]], feed)
        np.testing.assert_allclose(hidden, np.tanh(feed[model.x] @ w), atol=1e-5)


@pytest.mark.parametrize(
    ("feed", "error", "words"),
    [
        (None, tf.errors.InvalidArgumentError, "none was fed"),
        ({"x:0": [1, 2, 3]}, ValueError, r"shape \[3\], where \[2\]"),
        ({"x:0": [[1], [2, 3]]}, ValueError, "does not convert"),
        ({"y:0": [1, 2]}, TypeError, "no op named 'y'"),
        ([1, 2], TypeError, "must be a dict"),
    ],
)
def test_bad_feeds(feed, error, words):
    x = tf.placeholder(tf.float32, [2], name="x")
    with pytest.raises(error, match=words):
        tf.Session().run(x + 1, feed)


def test_an_uninitialised_variable_and_a_closed_session():
    w = tf.Variable(1.0, name="w")
    with tf.Session() as session:
        with pytest.raises(tf.errors.FailedPreconditionError, match="w is uninitialized"):
            session.run(w + 1)
        session.run(w.initializer)
        assert session.run(w + 1) == 2
    with pytest.raises(RuntimeError, match="closed"):
        session.run(w)


def test_a_step_reports_the_variables_from_before_its_update():
    w = tf.Variable(3.0)
    loss = w * w
    train = tf.train.GradientDescentOptimizer(0.25).minimize(loss)
    with tf.Session() as session:
        session.run(w.initializer)
        assert session.run([train, loss, w]) == [None, 9, 3]
        assert session.run(w) == 1.5


def test_threads_lose_no_update_and_get_their_own_results():
    x, count = tf.placeholder(tf.float32, [None]), tf.Variable(0)
    fetches, session, wrong = [x * 2, count.assign_add(1)], tf.Session(), []
    session.run(count.initializer)

    def work(number):
        data = np.full(5000, number, np.float32)
        wrong.extend(
            n for n in range(200) if (session.run(fetches, {x: data})[0] != data * 2).any()
        )

    workers = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert (wrong, session.run(count)) == ([], 800)


def test_a_deep_graph_needs_no_recursion():
    x = y = tf.placeholder(tf.float32, [])
    for _ in range(3000):
        y = -y
    with nbtfdbg.record() as recording:
        assert tf.Session().run([*tf.gradients(y, x), y], {x: np.inf}) == [1, np.inf]
    assert recording.findings[0].op == x.op.name


def test_a_users_op_runs_differentiates_and_is_blamed(monkeypatch):
    monkeypatch.setattr(
        "nbtfdbg.graph.registry._DEFINITIONS", {**nbtfdbg.graph.registry._DEFINITIONS}
    )

    @nbtfdbg.graph.registry.register
    class Cube(OpDef):
        signature = "x: T -> y: T"

        def compute(self, op, x):
            return x**3

        def gradient(self, op, grad):
            return grad * 3 * op.inputs[0] * op.inputs[0]

    x = tf.placeholder(tf.float32, [])
    y = tf.raw_ops.Cube(x=x)
    with tf.Session() as session, nbtfdbg.record() as recording:
        assert session.run([y, *tf.gradients(y, x)], {x: 2}) == [8, 12]
        session.run(y, {x: 1e20})
    assert recording.findings[0].op_type == "Cube"


def test_the_users_function_sees_numpy_as_its_caller_set_it():
    result = tf.py_func(lambda: np.log(np.float32(0)), [], tf.float32)
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        tf.Session().run(result)
