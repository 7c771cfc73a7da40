import numpy as np
import pytest

from nbtfdbg import tf


def run(fetches, feeds=None):
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        return session.run(fetches, feeds)


def count_to(limit, body, *initial, **options):
    def step(t, *values):
        return t + 1, *body(t, *values)

    return tf.while_loop(lambda t, *_: t < limit, step, [0, *initial], **options)[1:]


def test_only_the_chosen_branch_runs():
    flag, count = tf.placeholder(tf.bool, []), tf.Variable(0)
    chosen = tf.cond(flag, lambda: tf.group(count.assign_add(1)), tf.no_op)
    with tf.Session() as session:
        session.run(count.initializer)
        assert [session.run(chosen, {flag: f}) for f in (True, False, True)] == [True, False, True]
        assert session.run(count) == 2


def test_ops_have_tensorflows_names():
    x = tf.placeholder(tf.float32, [])
    assert tf.cond(x > 0, lambda: x * 2, lambda: x).name == "cond/Merge:0"
    assert count_to(3, lambda t, h: [h * x], x, name="rnn")[0].name == "rnn/Exit_1:0"
    names = {op.name for op in tf.get_default_graph().get_operations()}
    assert {"cond/mul/Switch", "cond/pred_id", "rnn/mul", "rnn/mul/Enter", "rnn/LoopCond"} <= names


def test_cond_unpacks_single_results_unless_strict():
    flag = tf.constant(True)
    assert run(tf.cond(flag, lambda: [1], lambda: 2)) == 1
    assert run(tf.cond(flag, lambda: [1], lambda: [2], strict=True)) == [1]


def test_cond_keeps_slices_sparse_and_merges_arrays():
    flag = tf.placeholder(tf.bool, [])
    slices = tf.IndexedSlices(tf.constant([[1.0]]), tf.constant([2]), tf.constant([3, 1]))
    merged, array = tf.cond(
        flag,
        lambda: (slices, tf.TensorArray(tf.int32, 1).write(0, 7)),
        lambda: (tf.ones([3, 1]), tf.TensorArray(tf.int32, 2).unstack([8, 9])),
    )
    fetches = [merged.indices, array.stack()]
    assert [v.tolist() for v in run(fetches, {flag: True})] == [[2], [7]]
    assert [v.tolist() for v in run(fetches, {flag: False})] == [[0, 1, 2], [8, 9]]


@pytest.mark.parametrize("use_resource", [True, False])
def test_a_loop_writes_variables_after_outer_dependencies(use_resource):
    total = tf.Variable(0.0, use_resource=use_resource)
    reset = total.assign(100.0)

    def body(t, seen):
        with tf.control_dependencies([reset]):
            added = total.assign_add(1.0)
        return [seen + added]

    assert run(count_to(3, body, 0.0)) == (306,)


def test_an_optimizer_can_step_inside_a_loop():
    w = tf.Variable(1.0)

    def body(t):
        with tf.control_dependencies([tf.train.GradientDescentOptimizer(0.25).minimize(w * w)]):
            return t + 1

    with tf.control_dependencies([tf.while_loop(lambda t: t < 3, body, [0])]):
        trained = w.read_value()
    assert run(trained) == 0.125


def test_a_body_may_return_what_the_condition_saw():
    seen = []
    x = tf.constant(2.0)

    def condition(t, h):
        seen.append(h * h)
        return t < 2

    _, h = tf.while_loop(condition, lambda t, h: (t + 1, seen[0]), [0, x])
    assert run([h, tf.gradients(h, x)]) == [16, [32]]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: tf.cond(tf.constant([True, False]), tf.no_op, tf.no_op), ValueError, "tf.where"),
        (lambda: tf.cond(tf.constant(1), tf.no_op, tf.no_op), TypeError, "must be a bool"),
        (lambda: tf.cond(True, tf.constant(1), tf.no_op), TypeError, "must be a function"),
        (lambda: tf.cond(True, lambda: 1, lambda: 1.0), ValueError, "int32 where .* float32"),
        (lambda: tf.cond(True, lambda: (1, 2), lambda: 1), ValueError, "same structure"),
        (
            lambda: count_to(2, lambda t, h: [tf.concat([h, h], 0)], tf.ones([1])),
            ValueError,
            "shape_inv",
        ),
        (lambda: count_to(2, lambda t, h: [t], 1.0), TypeError, "enters the loop as float32"),
        (lambda: count_to(2, lambda t, h: [], 1.0), ValueError, "same structure"),
        (lambda: tf.map_fn(tf.abs, (tf.ones([2]), tf.ones([3]))), ValueError, "one length"),
        (lambda: tf.switch_case(0, {1: tf.no_op}), ValueError, "numbered from 0"),
        (lambda: tf.TensorArray(tf.int32, 2).write(0, 1).write(1, [1]), ValueError, "infer_shape"),
    ],
)
def test_mistakes_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_a_loops_tensor_cannot_be_used_in_another():
    inner = []
    count_to(2, lambda t, h: inner.append(t) or [h], 0)
    with pytest.raises(ValueError, match="inside the loop"):
        count_to(2, lambda t, h: [h + inner[0]], 0)


def test_a_bad_array_index_is_pointed_at():
    index = tf.placeholder(tf.int32, [2])
    array = tf.TensorArray(tf.float32, 3)
    for fetch in (array.scatter(index, [1.0, 2.0]).flow, array.gather(index)):
        with pytest.raises(tf.errors.InvalidArgumentError) as caught:
            run(fetch, {index: [0, 3]})
        assert caught.value.element == (1, (1,))
        assert caught.value.fix


def test_every_gradient_op_knows_its_forward_op():
    x, table = tf.placeholder(tf.float32, [4]), tf.Variable(np.ones((4, 4), "f"))

    def step(a, row):
        return tf.cond(row > 0, lambda: a * table.sparse_read(1), lambda: tf.sin(a * x))

    y = tf.scan(step, x, x)
    graph = tf.get_default_graph()
    before = graph.version
    _, by_table = tf.gradients(y, [x, table])
    assert isinstance(by_table, tf.IndexedSlices)
    assert [op for op in graph.get_operations()[before:] if op.original.id >= before] == []


def test_second_derivatives_go_through_nested_loops_and_conds():
    x = tf.placeholder(tf.float64, [])

    def outer(t, h):
        def inner(s, g):
            return [tf.cond(s > 0, lambda: g * x, lambda: g * 2)]

        return count_to(t + 1, inner, h)

    (y,) = count_to(3, outer, x)  # 8 * x**4
    (first,) = tf.gradients(y, x)
    (second,) = tf.gradients(first, x)
    assert run([y, first, second], {x: 1.5}) == [8 * 1.5**4, 32 * 1.5**3, 96 * 1.5**2]


def test_second_derivatives_go_through_scan():
    x = tf.constant([2.0, 3.0, 5.0])
    (first,) = tf.gradients(tf.scan(tf.multiply, x)[-1], x)
    assert run(tf.gradients(first[0], x))[0].tolist() == [0, 5, 3]
    with pytest.raises(LookupError, match="one TensorArray"):
        tf.hessians(tf.scan(tf.multiply, x), x)


def test_a_map_over_no_rows_has_an_empty_gradient():
    x = tf.placeholder(tf.float32, [None, 3])
    (grad,) = tf.gradients(tf.map_fn(tf.square, x), x)
    assert run(grad, {x: np.zeros((0, 3))}).shape == (0, 3)


def test_hessians_go_through_loops():
    x = tf.constant([2.0, 3.0])
    (y,) = count_to(2, lambda t, h: [h * x[0] * x[1]], 1.0)
    assert run(tf.hessians(y, x))[0].tolist() == [[18, 24], [24, 8]]


def test_two_gradients_of_one_array_do_not_mix():
    x = tf.constant([1.0, 2.0])
    y = tf.map_fn(tf.square, x)
    np.testing.assert_array_equal(
        run(tf.gradients(y, x) + tf.gradients(y * 3, x)), [[2, 4], [6, 12]]
    )


def test_gradients_stop_where_they_are_told_to():
    x, unused = tf.constant(2.0), tf.Variable([1.0, 1.0])
    assert tf.gradients(count_to(2, lambda t, h: [h * x], x, back_prop=False), x) == [None]
    assert tf.gradients(count_to(2, lambda t, h: [tf.stop_gradient(x)], 1.0), x) == [None]
    square = x * x
    grads = tf.gradients(
        square * x, [x, unused], stop_gradients=square, unconnected_gradients="zero"
    )
    assert [grad.tolist() for grad in run(grads)] == [4, [0, 0]]


def test_a_custom_gradient_covers_variables():
    w, x = tf.Variable(3.0), tf.constant(2.0)

    @tf.custom_gradient
    def scaled(a):
        return a * w, lambda grad, variables: (grad * 10, [grad * 20 for _ in variables])

    y = scaled(x)
    assert run([y, *tf.gradients(y, [x, w])]) == [6, 10, 20]
    with pytest.raises(TypeError, match="variables=None"):
        tf.custom_gradient(lambda a: (a * w, lambda grad: grad))(x)


def test_an_imported_cond_is_differentiable():
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, [], "x")
        names = [x.name, tf.cond(x > 0, lambda: x * x, lambda: 5 * x).name]
    x, chosen = tf.import_graph_def(graph.as_graph_def(), return_elements=names)
    grads = tf.gradients(chosen, x)
    assert [run(grads, {x: value}) for value in (3, -1)] == [[6], [5]]
