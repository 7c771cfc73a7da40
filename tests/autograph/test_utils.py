import sys

import numpy as np
import pytest
from support.running import evaluate

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.autograph import utils
from nbtfdbg.autograph.utils.py_func import MatchDType
from nbtfdbg.autograph.utils.tensor_list import TensorList


def test_alias_tensors():
    x, others = tf.constant(1), [tf.Variable(1), [tf.constant(2)], 3]
    alias = utils.alias_tensors(x)
    assert (alias.op.type, list(alias.op.inputs)) == ("Identity", [x])
    pending = utils.alias_tensors(x, *others)
    with tf.name_scope("later"), tf.control_dependencies([alias]):
        first, *rest = pending
    assert first.op.name == "later/Identity" and list(first.op.control_inputs) == [alias.op]
    assert all(got is given for got, given in zip(rest, others, strict=True))
    with pytest.raises(ValueError, match="at least one"):
        utils.alias_tensors()


def test_control_dependency_on_returns():
    def controls(value):
        with utils.control_dependency_on_returns(value):
            return list(tf.no_op().control_inputs)

    x, op, array, variable = tf.constant(1), tf.no_op(), tf.TensorArray(tf.int32, 1), tf.Variable(1)
    array = array.write(0, 1)
    expected = [x.op, op, array.flow.op, variable.handle.op]
    for value, producer in zip([x, op, array, variable], expected):
        assert controls(value) == [producer]
    assert controls([x, op, array, variable]) == controls((x, op, array, variable)) == expected
    with tf.control_dependencies([op]):
        assert controls(None) == controls([]) == [op]
    for wrong in [[x]], [None], {"a": x}, 3:
        with pytest.raises(TypeError):
            controls(wrong)


def test_dynamic_list_append():
    empty = tf.TensorArray(tf.int32, 0, dynamic_size=True)
    grown = utils.dynamic_list_append(utils.dynamic_list_append(empty, 4), 5)
    assert grown is not empty and evaluate(grown.stack()).tolist() == [4, 5]
    with pytest.raises(tf.errors.InvalidArgumentError):
        evaluate(utils.dynamic_list_append(tf.TensorArray(tf.int32, 0), 4).flow)
    held = TensorList((), tf.int32)
    pushed = utils.dynamic_list_append(held.list_, 6)
    assert pushed.op.type == "TensorListPushBack" and evaluate(held.count()) == 0
    held.list_, plain = pushed, [1]
    assert utils.dynamic_list_append(held, 7) is held and evaluate([held[0], held[1]]) == [6, 7]
    assert utils.dynamic_list_append(plain, 2) is plain and plain == [1, 2]
    with pytest.raises(TypeError, match="not a tensor list"):
        utils.dynamic_list_append(tf.constant([1]), 2)
    with pytest.raises(AttributeError):
        utils.dynamic_list_append((1,), 2)


@pytest.mark.parametrize("shape", [[2], [None], None, tf.TensorShape([2])])
def test_tensor_list(shape):
    x, items = tf.placeholder(tf.float32, [2]), TensorList(shape, tf.float32)
    for value in [1, 2], x, x * 3:
        items.append(value)
    items[0] = [5, 6]
    fetches = [items.pop(), items.count(), items[0], items[tf.constant(1)]]
    fetches += tf.gradients(fetches[0], x)
    items.clear()
    values = evaluate([*fetches, items.count()], {x: [1, 1]})
    assert [value.tolist() for value in values] == [[3, 3], 2, [5, 6], [1, 1], [3, 3], 0]
    with pytest.raises(TypeError):
        list(items)


def test_is_tensor():
    x = tf.constant(1)
    for value in x, tf.Variable(1), tf.SparseTensor([[0]], [1], [1]):
        assert utils.is_tensor(3, value)
    assert not utils.is_tensor()
    assert not utils.is_tensor(1, np.ones(2), [x], x.op, tf.TensorArray(tf.int32, 1))


def test_wrap_py_func_puts_arguments_in_their_places_each_time_it_runs():
    calls, marker = [], [object()]

    def function(a, plain, b, *, text, flag):
        calls.append((a, plain, b, text, flag))
        return a[1].numpy() * b

    x, named = tf.placeholder(tf.float32, [2]), {"text": tf.constant("hi"), "flag": True}
    y = utils.wrap_py_func(function, MatchDType(0), [x, marker, tf.constant(2.0)], named)
    assert (y.op.type, len(y.op.inputs), y.shape.rank, calls) == ("EagerPyFunc", 3, None, [])
    assert [evaluate(y, {x: [1, n]}) for n in (3, 4)] == [6, 8]
    a, plain, b, text, flag = calls[0]
    assert isinstance(a, np.ndarray) and type(a.numpy()) is np.ndarray and a.tolist() == [1, 3]
    assert (type(b.numpy()), text.numpy(), flag) == (np.float32, b"hi", True) and plain is marker


def test_wrap_py_func_results():
    x, calls = tf.constant([1, 2]), []
    assert evaluate(utils.wrap_py_func(lambda: 3, tf.float64, ())).dtype == np.float64
    assert evaluate(utils.wrap_py_func(lambda: [3, 4], tf.int32, ())).tolist() == [3, 4]
    (only,) = utils.wrap_py_func(lambda a: a + 1, [tf.int32], [x])
    pair = utils.wrap_py_func(lambda a: (a[0], "s"), (MatchDType(0), tf.string), [x])
    assert evaluate(only).tolist() == [2, 3] and evaluate(pair) == [1, b"s"]
    op = utils.wrap_py_func(calls.append, (), [5])
    assert isinstance(op, tf.Operation) and evaluate(op) is None and calls == [5]
    for empty in None, (), []:
        dummy = utils.wrap_py_func(lambda a: "dropped", empty, [x], use_dummy_return=True)
        assert dummy.dtype is tf.int32 and evaluate(dummy) == 1


def test_wrap_py_func_mistakes():
    x = tf.constant(1.0)
    with pytest.raises(ValueError, match="use_dummy_return"):
        utils.wrap_py_func(abs, tf.float32, [x], use_dummy_return=True)
    with pytest.raises(ValueError, match="not a tensor"):
        utils.wrap_py_func(abs, MatchDType(0), [1.0])
    with pytest.raises(IndexError, match="out of range"):
        utils.wrap_py_func(abs, MatchDType(1), [x])
    with pytest.raises(TypeError, match="return_dtypes"):
        utils.wrap_py_func(abs, None, [x])
    assert utils.wrap_py_func(abs, np.float32, [x]).dtype is tf.float32
    with pytest.raises(tf.errors.UnknownError, match="ZeroDivisionError") as raised:
        evaluate(utils.wrap_py_func(lambda: 1 / 0, tf.float32, ()))
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    with pytest.raises(tf.errors.InvalidArgumentError, match="float32"):
        evaluate(utils.wrap_py_func(abs, tf.int32, [x]))


def test_a_wrapped_function_is_blamed_for_its_nan_and_not_called_again():
    calls = []

    def spoil(value):
        calls.append(value)
        return value * np.nan

    with nbtfdbg.record() as recording:
        evaluate(utils.wrap_py_func(spoil, tf.float32, [tf.constant([1.0])]) + 1)
    (finding,) = recording.findings
    assert finding.op_type == "EagerPyFunc" and "spoil" in finding.message and len(calls) == 1


def test_fake_tf():
    fake = utils.fake_tf()
    assert fake.__name__ == "tensorflow" and fake is not utils.fake_tf()
    assert sys.modules.get("tensorflow") is not fake
    names = "add matmul reduce_sum cast range less convert_to_tensor Graph Tensor name_scope"
    for name in (*names.split(), "control_dependencies"):
        assert getattr(fake, name) is getattr(tf, name)
    fake.add = None
    assert tf.add is not None
