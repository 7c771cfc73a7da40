"""Random nestings of conds, loops and scans, against the same program in plain Python."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from nbtfdbg import tf


def _repeat(count, body, value):
    for index in range(count):
        value = body(index, value)
    return value


PYTHON = SimpleNamespace(
    sin=np.sin,
    choose=lambda test, first, second: first() if test else second(),
    repeat=_repeat,
    fold=lambda step, rows: step(step(rows[0], rows[1]), rows[2]),
)
GRAPH = SimpleNamespace(
    sin=tf.sin,
    choose=tf.cond,
    repeat=lambda count, body, value: tf.while_loop(
        lambda index, _: index < count, lambda index, a: (index + 1, body(index, a)), [0, value]
    )[1],
    fold=lambda step, rows: tf.scan(step, tf.stack(rows))[-1],
)


def _expression(engine, seed, depth, values, counts):
    """Any value or loop index of the enclosing scopes may be used. One seed is one program."""
    rng = random.Random(seed)
    a, b, count = rng.choice(values), values[-1], rng.choice(counts)
    first, second = rng.random(), rng.random()

    def part(seed, more_values=(), more_counts=()):
        return _expression(
            engine, seed, depth - 1, [*values, *more_values], [*counts, *more_counts]
        )

    kind = rng.choice(["choose", "repeat", "fold", "pair"] if depth else ["product", "same"])
    if kind == "choose":
        return engine.choose(count % 2 > 0, lambda: part(first), lambda: part(second))
    if kind == "repeat":
        return engine.repeat(count, lambda index, value: part(first, [value], [index]), a)
    if kind == "fold":
        return engine.fold(lambda total, row: part(first, [row, total]), [a, b, a * b])
    if kind == "pair":
        return part(second, [part(first)]) * a
    return engine.sin(a * b) + b if kind == "product" else a


@pytest.mark.parametrize("seed", range(12))
def test_values_and_two_derivatives(seed):
    def reference(x, n):
        return _expression(PYTHON, seed, 3, [0.7, x], [n]) * x * x

    def slope(x, n):
        return np.imag(reference(x + 1e-30j, n)) * 1e30

    x, n = tf.placeholder(tf.float64, []), tf.placeholder(tf.int32, [])
    y = _expression(GRAPH, seed, 3, [tf.constant(0.7, tf.float64), x], [n]) * x * x
    (first,) = tf.gradients(y, x)
    (second,) = tf.gradients(first, x)
    with tf.Session() as session:
        for count in (3, 0, 2):
            curvature = (slope(0.4 + 1e-7, count) - slope(0.4 - 1e-7, count)) / 2e-7
            expected = [reference(0.4, count), slope(0.4, count), curvature]
            got = session.run([y, first, second], {x: 0.4, n: count})
            np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-7)
