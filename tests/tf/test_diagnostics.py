"""Python callbacks, printing, assertions and checks for NaN."""

import sys

import numpy as np
import pytest

from nbtfdbg import tf
from nbtfdbg.graph.state import RunContext, State


@pytest.fixture
def session():
    with tf.Session() as session:
        yield session


@pytest.fixture
def x():
    return tf.placeholder(tf.float32, name="x")


def test_a_callback_shares_no_memory_with_the_run(session, x):
    kept, own = [], np.zeros(2, np.float32)

    def meddle(value):
        kept.append(value)
        value += 10
        own[:] = value
        return own

    doubled = x * 2
    first = tf.py_func(meddle, [doubled], tf.float32)
    second = tf.numpy_function(meddle, [first], tf.float32)
    results = session.run([doubled, first, second], {x: [1, 2]})
    assert np.stack(results).tolist() == [[2, 4], [12, 14], [22, 24]]
    session.run(second, {x: [0, 0]})
    assert kept[0].tolist() == [12, 14]


def test_a_callback_with_constant_inputs_is_called_on_every_run(session):
    calls = []
    op = tf.py_func(calls.append, ["text"], [], stateful=False)
    session.run(op), session.run(op)
    assert calls == [b"text", b"text"]


def test_errors_of_a_callback(session):
    with pytest.raises(tf.errors.InvalidArgumentError, match="float64, but Tout says float32"):
        session.run(tf.py_func(lambda: 1.0, [], tf.float32))
    with pytest.raises(tf.errors.InvalidArgumentError, match="lists 1 results"):
        session.run(tf.py_func(lambda: [1, 2], [], tf.int64))
    with pytest.raises(tf.errors.UnknownError, match="ZeroDivisionError") as caught:
        session.run(tf.py_func(lambda: 1 / 0, [], tf.float32))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with pytest.raises(tf.errors.UnknownError, match="saved graph"):
        session.run(tf.raw_ops.PyFunc(input=[], token="pyfunc_0", Tout=[tf.float32]))


def test_side_effects_happen_only_through_the_context(capsys):
    class Replaying(RunContext):
        def call_outside(self, op, function):
            return []

    calls, text = [], np.array(b"text", object)
    for op in (tf.py_func(calls.append, ["a"], []), tf.print("a"), tf.Print("a", []).op):
        op.definition.execute(op, Replaying(State()), text)
    assert (calls, *capsys.readouterr()) == ([], "", "")


def test_printing(session, capsys, x):
    session.run(tf.print("x {}", {"k": x}, 7, output_stream=sys.stdout), {x: np.arange(8) / 2})
    assert capsys.readouterr().out == "x {} {'k': [0 0.5 1 ... 2.5 3 3.5]} 7\n"
    passed = tf.Print(x, [x, "s"], "seen: ", first_n=2, summarize=2)
    for step in range(3):
        assert session.run(passed, {x: [step, 1, 2]})[0] == step
    assert capsys.readouterr().err == "seen: [0 1...][s]\nseen: [1 1...][s]\n"


def test_a_graph_cannot_print_to_a_file(session, tmp_path):
    op = tf.raw_ops.PrintV2(input="text", output_stream=f"file://{tmp_path}/log")
    with pytest.raises(tf.errors.UnimplementedError):
        session.run(op)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.assert_positive(x, message="rates"),
        lambda x: tf.assert_less([[0.0], [0.5]], x, message="rates"),
        lambda x: tf.Assert(tf.reduce_all(x > 0), ["rates", x]),
    ],
)
def test_an_assertion_points_at_the_element(session, x, build):
    check = build(x)
    session.run(check, {x: [[1, 2], [3, 4]]})
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"rates.*x:0\[1,0\] = -3") as caught:
        session.run(check, {x: [[1, 2], [-3, 4]]})
    assert check.inputs[caught.value.element.input] is x
    assert caught.value.element.position == (1, 0)


def test_what_is_known_to_fail_raises_at_once():
    with pytest.raises(tf.errors.InvalidArgumentError, match="never hold"):
        tf.assert_equal([1, 2], [1, 3])
    with pytest.raises(ValueError, match="rank"):
        tf.assert_rank_in(tf.zeros([2]), [0, 2])
    with pytest.raises(TypeError, match="integers"):
        tf.assert_integer(1.5)


def test_ranks_that_only_a_run_knows(session, x):
    check = tf.assert_rank_at_least(x, 2)
    session.run(check, {x: [[[1]]]})
    with pytest.raises(tf.errors.InvalidArgumentError, match="rank >="):
        session.run(check, {x: [1]})


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
def test_check_numerics_points_at_the_first_bad_value(session, x, dtype):
    checked = tf.check_numerics(tf.cast(x, dtype), "logits")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"logits.*1 NaN and 1 -Inf") as caught:
        session.run(checked, {x: [[1, -np.inf], [np.nan, 2]]})
    assert caught.value.element == (0, (0, 1))


def test_add_check_numerics_ops_stops_at_the_earliest_op(session, x):
    tf.square(tf.log(x, name="culprit"))
    checks = tf.add_check_numerics_ops()
    session.run(checks, {x: 1})
    with pytest.raises(tf.errors.InvalidArgumentError, match="culprit:0"):
        session.run(checks, {x: 0})
