"""Variables, their scopes and templates."""

import numpy as np
import pytest

from nbtfdbg import tf

both_kinds = pytest.mark.parametrize("resource", [False, True], ids=["reference", "resource"])


@pytest.fixture
def session():
    with tf.Session() as session:
        yield session


@both_kinds
def test_an_initial_value_may_use_another_variable(session, resource):
    first = tf.Variable(tf.random_normal([3]), use_resource=resource)
    second = tf.Variable(first * 2, use_resource=resource)
    session.run(tf.global_variables_initializer())
    np.testing.assert_array_equal(session.run(second), 2 * session.run(first))


@both_kinds
def test_reading_before_initialising_names_the_variable(session, resource):
    variable = tf.Variable([1.0], name="weights", use_resource=resource)
    assert not session.run(tf.is_variable_initialized(variable))
    with pytest.raises(tf.errors.FailedPreconditionError, match="weights"):
        session.run(variable + 1)
    variable.load([5.0], session)
    assert session.run(variable + 1) == [6.0]


@both_kinds
def test_a_bad_row_is_named_and_nothing_is_written(session, resource):
    variable = tf.Variable(np.zeros((3, 2), np.float32), use_resource=resource)
    session.run(variable.initializer)
    for write in (tf.scatter_add, tf.scatter_div):
        with pytest.raises(tf.errors.InvalidArgumentError) as caught:
            session.run(write(variable, [0, 3], tf.ones([2, 2]) * 0))
        assert caught.value.element == (1, (1,))
    assert not session.run(variable).any()


@both_kinds
def test_count_up_to_stops_at_its_limit(session, resource):
    counter = tf.Variable(0, use_resource=resource)
    step = counter.count_up_to(2)
    session.run(counter.initializer)
    assert [session.run(step), session.run(step)] == [0, 1]
    with pytest.raises(tf.errors.OutOfRangeError):
        session.run(step)


@both_kinds
def test_string_variables(session, resource):
    words = tf.Variable(["a", "b"], use_resource=resource)
    session.run(words.initializer)
    session.run(tf.scatter_update(words, [1], ["c"]))
    assert session.run(words.sparse_read([1, 0])).tolist() == [b"c", b"a"]


def test_making_a_variable_twice_suggests_a_fresh_graph():
    tf.get_variable("w", [2])
    with pytest.raises(ValueError, match=r"w already exists.*test_variables.py.*%%tfrun --fresh"):
        tf.get_variable("w", [2])
    with tf.Graph().as_default():
        assert tf.get_variable("w", [2]).name == "w:0"


def test_reuse():
    with tf.variable_scope("layer", reuse=tf.AUTO_REUSE) as scope:
        made = tf.get_variable("w", [2])
        assert tf.get_variable("w") is made
    with tf.variable_scope("elsewhere"), tf.variable_scope(scope, reuse=True):
        assert tf.get_variable("w") is made
        with pytest.raises(ValueError, match="layer/b does not exist"):
            tf.get_variable("b", [2])
        with pytest.raises(ValueError, match=r"has shape \(2,\)"):
            tf.get_variable("w", [3])
        with pytest.raises(ValueError, match="is float32"):
            tf.get_variable("w", dtype=tf.int32)
    assert not tf.get_variable_scope().reuse


def test_regularizers_apply_once_to_each_variable(session):
    ones = tf.ones_initializer()
    with tf.variable_scope("a", regularizer=tf.reduce_sum, initializer=ones, reuse=tf.AUTO_REUSE):
        for _ in range(2):
            tf.get_variable("w", [3])
        tf.get_variable("b", [5], regularizer=tf.no_regularizer)
    session.run(tf.global_variables_initializer())
    assert session.run(tf.get_collection(tf.GraphKeys.REGULARIZATION_LOSSES)) == [3]


def test_custom_getters_nest():
    def tagging(tag):
        return lambda getter, name, **options: getter(f"{name}_{tag}", **options)

    with tf.variable_scope("a", custom_getter=tagging("outer")):  # noqa: SIM117
        with tf.variable_scope("b", custom_getter=tagging("inner")):
            assert tf.get_variable("w", []).name == "a/b/w_inner_outer:0"


def test_a_template_refuses_variables_that_it_cannot_share():
    template = tf.make_template("f", lambda: tf.Variable(1.0))
    template()
    with pytest.raises(ValueError, match=r"Use tf\.get_variable"):
        template()


def _names(tf):
    def layer():
        with tf.variable_scope(None, "dense"):
            return tf.identity(tf.get_variable("w", [2]))

    def loss_of(variable):
        return tf.reduce_sum(variable, name="loss")

    with tf.Graph().as_default():
        made = [layer(), layer()]
        for reuse in (False, True):
            with tf.name_scope("ignored"), tf.variable_scope("model", reuse=reuse) as model:
                made += [layer(), layer()]
        with tf.variable_scope("other"), tf.variable_scope(model, reuse=tf.AUTO_REUSE):
            made.append(tf.get_variable("extra", initializer=[1.0], regularizer=loss_of))
        with tf.variable_scope(tf.get_variable_scope(), reuse=True):
            made.append(tf.identity(tf.get_variable("dense/w")))
        for now in (False, True, False):
            template = tf.make_template("shared", layer, create_scope_now_=now)
            made += [template(), template(), *template.trainable_variables]
        step = tf.train.get_or_create_global_step()
        loss = tf.reduce_sum(made[0])
        for optimizer in (tf.train.AdamOptimizer(), tf.train.RMSPropOptimizer(1.0, centered=True)):
            made.append(optimizer.minimize(loss, step))
        made.append(tf.train.ExponentialMovingAverage(0.9).apply(tf.trainable_variables()[:1]))
        made += tf.get_collection(tf.GraphKeys.REGULARIZATION_LOSSES) + tf.global_variables()
        return [item.name for item in made]


def test_names_are_those_of_tensorflow(real_tf):
    assert _names(tf) == _names(real_tf)
