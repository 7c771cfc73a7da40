"""What convolution, pooling and resizing say about an infinite mask that they spread."""

import numpy as np
import pytest

from nbtfdbg import tf
from nbtfdbg.graph.faults import Fault

FILTER = np.ones((2, 2, 2, 2), np.float32)


def explain(build, images, position):
    x = tf.placeholder(tf.float32, images.shape, name="x")
    op = build(x).op
    with tf.Session() as session:
        inputs, result = session.run([list(op.inputs), op.outputs[0]], {x: images})
    assert not np.isfinite(result[position])
    return op.definition.explain(Fault(op, inputs, result, position))


@pytest.mark.parametrize(
    ("build", "position"),
    [
        (lambda x: tf.nn.conv2d(x, FILTER, 2, "VALID"), (0, 1, 1, 0)),
        (lambda x: tf.nn.depthwise_conv2d(x, FILTER, 2, "VALID"), (0, 1, 1, 2)),
        (lambda x: tf.nn.conv2d_transpose(x, FILTER, [1, 8, 8, 2], 2), (0, 7, 4, 0)),
        (lambda x: tf.nn.avg_pool(x, 2, 2, "SAME"), (0, 1, 1, 1)),
        (lambda x: tf.image.resize_bilinear(x, [8, 8]), (0, 5, 4, 1)),
    ],
)
def test_the_infinity_in_the_window_is_named(build, position):
    images = np.ones((1, 4, 4, 2), np.float32)
    images[0, 0, 0] = images[0, 3, 2, 1] = -np.inf
    found = explain(build, images, position)
    assert "x:0[0,3,2,1] = -Inf" in found.reason
    assert [element.position for element in found.evidence] == [(0, 3, 2, 1)]


def test_overflow_is_not_blamed_on_an_infinity_elsewhere():
    images = np.full((1, 4, 4, 2), 3e38, np.float32)
    images[0, 0, 0] = np.inf
    assert explain(lambda x: tf.nn.conv2d(x, FILTER, 2, "VALID"), images, (0, 1, 1, 0)) is None
