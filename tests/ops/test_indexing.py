"""What the array and indexing ops tell a diagnosis."""

import numpy as np
import pytest
from support.advice import advice_of
from support.op_cases import arrays, indexing
from support.oracle import build_trial

from nbtfdbg import tf
from nbtfdbg.graph.errors import Element
from nbtfdbg.graph.faults import Fault
from nbtfdbg.ops.common.shape_rules import as_list

INF = np.inf
TABLE = np.zeros((4, 3), np.float32)


@pytest.fixture
def session():
    with tf.Graph().as_default(), tf.Session() as session:
        yield session


@pytest.mark.parametrize(
    ("build", "ids", "element", "quoted", "advice"),
    [
        (lambda i: tf.gather(TABLE, i), [[0, 1], [9, 2]], (1, (1, 0)), "[1,0] = 9", "10 rows"),
        (lambda i: tf.gather(TABLE, i), [1, 4], (1, (1,)), "[1] = 4", "subtract 1"),
        (lambda i: tf.gather(TABLE, i), [4, 7], (1, (0,)), "[0] = 4", "8 rows"),
        (lambda i: tf.gather(TABLE, i, axis=1), -1, (1, ()), " = -1", "Negative"),
        (lambda i: tf.gather(["a"], i), [0, 5], (1, (1,)), "[1] = 5", "6 rows"),
        (lambda i: tf.nn.embedding_lookup(tf.Variable(TABLE), i), [6], (1, (0,)), "[0] = 6", "7"),
        (lambda i: tf.gather_nd(TABLE, i), [[3, 0], [1, 3]], (1, (1, 1)), "[1,1] = 3", "4 entries"),
        (lambda i: tf.scatter_nd(i, [1.0], [2]), [[5]], (0, (0, 0)), "[0,0] = 5", "6 entries"),
        (
            lambda i: tf.unsorted_segment_sum(TABLE, i, 2),
            [-1, 0, 3, 1],
            (1, (2,)),
            "[2] = 3",
            "4 seg",
        ),
        (lambda i: tf.segment_sum(TABLE, i), [0, 2, 1, 3], (1, (2,)), "[2] = 1", "Sort"),
        (lambda i: tf.dynamic_partition([1], i, 2), [7], (1, (0,)), "[0] = 7", "8 partitions"),
        (lambda i: tf.bincount(i), [1, -2], (0, (1,)), "[1] = -2", "Negative"),
        (lambda i: tf.string_to_number(i), ["1", "n/a"], (0, (1,)), "[1] = b'n/a'", "replace"),
    ],
)
def test_a_bad_index_is_named(session, build, ids, element, quoted, advice):
    fed = tf.placeholder(tf.constant(ids).dtype, name="ids")
    result = build(fed)
    session.run(tf.global_variables_initializer())
    with pytest.raises(tf.errors.InvalidArgumentError) as raised:
        session.run(result, {fed: ids})
    assert raised.value.element == Element(*element)
    assert f"ids:0{quoted}" in raised.value.message
    assert advice in advice_of(raised.value)


@pytest.mark.parametrize(
    ("build", "values", "reason", "evidence", "overflow"),
    [
        (lambda x: tf.segment_sum(x, [0, 1, 1]), [3.3e38, 2e38, 3e38], "sum of 2", [2], True),
        (lambda x: tf.segment_mean(x, [0, 1, 1]), [1, -INF, INF], "opposite", [2, 1], False),
        (lambda x: tf.unsorted_segment_prod(x, [1, 0, 1], 2), [0, 0, INF], "by x", [2, 0], False),
        (lambda x: tf.sparse_segment_sum(x, [1, 1], [1, 1]), [0, 3e38], "sum of 2", [1], True),
        (lambda x: tf.scatter_nd([[1], [1]], x, [2]), [3e38, 2e38], "sum of 2", [0], True),
        (lambda x: tf.tensor_scatter_nd_sub([0, INF], [[1]], x), [INF], "opposite", [0, 1], False),
    ],
)
def test_a_bad_total_is_explained(session, build, values, reason, evidence, overflow):
    result = build(tf.constant(values, tf.float32, name="x"))
    inputs, output = session.run([list(result.op.inputs), result])
    assert not np.isfinite(output[1])
    explanation = result.op.definition.explain(Fault(result.op, inputs, output, (1,)))
    assert reason in explanation.reason
    assert [element.position[0] for element in explanation.evidence] == evidence
    assert explanation.overflow == overflow


@pytest.mark.parametrize("case", arrays.CASES + indexing.CASES, ids=lambda case: case.name)
def test_element_numbers_move_as_the_values_do(session, case):
    feeds = case.trials()[0]
    placeholders, _, _ = build_trial(tf, case, feeds)
    ops = [
        op
        for op in session.graph.get_operations()
        if op.definition.moves_elements and op.outputs[0].dtype.is_floating and op.forward is None
    ]
    values = session.run([[op.inputs, op.outputs] for op in ops], dict(zip(placeholders, feeds)))
    for op, (inputs, outputs) in zip(ops, values):
        elements, numbered = [0.0], []
        for tensor, value in zip(op.inputs, map(np.asarray, inputs)):
            if tensor.dtype.is_floating:
                numbered.append(np.arange(value.size).reshape(value.shape) + len(elements))
                elements += value.ravel().tolist()
            else:
                numbered.append(value)
        moved = as_list(op.definition.compute(op, *map(np.asarray, numbered)))
        for numbers, output in zip(moved, outputs, strict=True):
            np.testing.assert_array_equal(np.array(elements)[numbers], output, op.name)
