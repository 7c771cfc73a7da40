import numpy as np
import pytest
from support.experiments import X, log_steps, one_run, transformer

from nbtfdbg import compare, tf

f32 = np.float32


@pytest.fixture(scope="module")
def original():
    return transformer(tf, steps=4)


def test_equal_recordings(original):
    found = compare(original, transformer(tf, steps=4))
    assert (found.first, found.step) == (None, None)
    assert "are equal" in repr(found)


@pytest.mark.parametrize("step", [0, 2])
def test_a_single_changed_weight(original, step):
    found = compare(original, transformer(tf, steps=4, nudge_at=step))
    assert (found.step, found.first.op, found.first.position) == (step, "block1/up/w", (3, 5))
    assert found.first.absolute == pytest.approx(0.001, rel=1e-3)
    assert "Variable block1/up/w" in repr(found)


@pytest.mark.parametrize(
    ("function", "call", "other", "op", "words"),
    [
        ("sigmoid", 1, tf.tanh, "block1/Sigmoid", "has Tanh"),
        ("rsqrt", 0, tf.sqrt, "block0/Rsqrt", "has Sqrt"),
        ("square", 2, lambda x, f=tf.square: f(2 * x), "block1/Square", "in the second it takes"),
    ],
)
def test_a_single_changed_op(original, monkeypatch, function, call, other, op, words):
    usual = getattr(tf, function)
    functions = iter([*[usual] * call, other])
    monkeypatch.setattr(tf, function, lambda x: next(functions, usual)(x))
    found = compare(original, transformer(tf))
    assert (found.step, found.first.op) == (0, op)
    assert words in repr(found)


def test_engines_agree_but_for_a_changed_weight(original, real_tf):
    theirs = transformer(real_tf, steps=4, nudge_at=3)
    found = compare(original, theirs)
    assert (found.step, found.first.op) == (3, "block1/up/w")
    same_step = original.runs[2], theirs.runs[2]
    assert compare(*same_step).first is None
    assert sum("gradients/" in each.tensor for each in compare(*same_step).tensors) >= 26
    assert compare(*same_step, tolerance=0).first is not None


def test_two_steps_of_every_kind(failing):
    found = compare(*failing.runs[-2:])
    assert (found.first.tensor, found.first.position) == ("x:0", (2, 0))
    assert (found.first.absolute, found.first.relative) == (7, 7 / 6)
    assert {each.tensor: each.absolute for each in found.tensors}["loss:0"] == np.inf
    assert compare(failing, failing).first is None


def test_a_difference_that_statistics_cannot_see():
    swapped = X[::-1]
    found = compare(log_steps(tf, [X] * 5), log_steps(tf, [X, X, swapped, swapped, swapped]))
    assert (found.step, found.first.tensor) == (2, "x:0")


def test_attributes_shapes_strings_and_large_integers():
    def reason(build, other_build, a, b):
        return repr(compare(one_run(build, a), one_run(other_build, b)))

    square = X[:2]
    products = [lambda x, flag=flag: tf.matmul(x, x, transpose_a=flag) for flag in (False, True)]
    assert "adj_x (False against True)" in reason(*products, square, square)
    same = [tf.identity] * 2
    assert "[3, 2] against [2, 2]" in reason(*same, X, square)
    assert "x0:0[1] is b'b' against b'c'" in reason(*same, [b"a", b"b"], [b"a", b"c"])
    assert "differs" in reason(*same, 2**60, 2**60 + 1)
    assert "are equal" in reason(*same, f32([np.nan, np.inf]), f32([np.nan, np.inf]))


def test_a_changed_op_that_shifts_later_names():
    a = one_run(lambda x: tf.reduce_sum(x + x) + 1, X)
    b = one_run(lambda x: tf.reduce_sum(x - x) + 1, X)
    found = compare(a, b)
    assert (found.first.op, found.first.absolute) == ("add", 12)
    assert "where the second has Sub, sub." in repr(found)


def test_bad_arguments(original):
    with pytest.raises(TypeError, match="two runs or two recordings"):
        compare(original, original.runs[0])
    with pytest.raises(ValueError, match="tolerance"):
        compare(original, original, float("nan"))
