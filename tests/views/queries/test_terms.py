import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.replay.causes import TracedElement
from nbtfdbg.runs.handles import held
from nbtfdbg.views.queries import terms
from nbtfdbg.views.queries.listing import find_value

STRIDES = [1, 2, 1, 1]
SUMS = {
    "product": (lambda a, b: tf.matmul(a, b), (3, 4), (4, 2)),
    "transposed": (lambda a, b: tf.matmul(a, b, True, True), (4, 3), (2, 4)),
    "broadcast": (lambda a, b: tf.matmul(a, b, adjoint_b=True), (2, 1, 3, 4), (3, 2, 4)),
    "sum": (lambda x: tf.reduce_sum(x, [0, -1]), (2, 3, 4)),
    "kept": (lambda x: tf.reduce_sum(x, 1, keepdims=True), (2, 3, 4)),
    "bias": (tf.nn.bias_add, (2, 3), (3,)),
    "conv": (lambda x, w: tf.nn.conv2d(x, w, STRIDES, "SAME"), (2, 5, 4, 2), (3, 2, 2, 3)),
    "groups": (lambda x, w: tf.nn.conv2d(x, w, STRIDES, "VALID"), (1, 4, 3, 4), (2, 2, 2, 4)),
    "depthwise": (
        lambda x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME"),
        (1, 3, 3, 2),
        (2, 2, 2, 2),
    ),
}


def found_in(build, *arrays):
    inputs = [tf.placeholder(tf.float32, np.shape(array)) for array in arrays]
    result = build(*inputs)
    with nbtfdbg.record() as recording:
        tf.Session().run(result, dict(zip(inputs, arrays)))
    return find_value(held(recording.runs[0]), result.name)


@pytest.mark.parametrize("name", SUMS)
def test_the_terms_add_up_to_each_element(name, monkeypatch):
    monkeypatch.setattr(terms, "MOST_TERMS", 99)
    build, *shapes = SUMS[name]
    found = found_in(build, *map(np.random.default_rng(0).standard_normal, shapes))
    value = found.value
    for position in np.ndindex(value.array.shape):
        making = terms.making_of(TracedElement(value, position))
        total = sum(np.prod([spot.number for spot in term]) for term in making.terms)
        assert total == pytest.approx(value.array[position], abs=1e-5)


def test_the_largest_terms_come_first_with_the_slices_that_they_are_in():
    row = np.array([[1.0, -9, 2, 7, 3, 0], [0] * 6])
    product = found_in(tf.matmul, row, np.ones((6, 2)))
    making = terms.making_of(TracedElement(product.value, (0, 1)))
    assert [a.number for a, _ in making.terms] == [-9, 7, 3, 2] and making.total == 6
    assert [text for _, text in making.regions] == ["[0,:]", "[:,1]"]


def test_a_maximum_names_its_winner_and_a_nan_its_cause():
    image = np.array([-9.0, 1, 2, 0]).reshape(1, 2, 2, 1)
    pooled = found_in(lambda x: tf.nn.max_pool(x, [1, 2, 2, 1], [1] * 4, "VALID"), image)
    making = terms.making_of(TracedElement(pooled.value, (0, 0, 0, 0)))
    assert making.terms[0][0].position == (0, 1, 0, 0)
    total = found_in(tf.reduce_sum, [5.0, np.nan, 1])
    making = terms.making_of(TracedElement(total.value, ()))
    assert making.kind == "causes" and making.terms[0][0].position == (1,)
