"""What the executor's short ways must not change: in loops, and for assignments."""

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.runs.handles import held


def weighted_sum():
    rows = tf.placeholder(tf.float32, [None, 2])
    array = tf.TensorArray(tf.float32, tf.shape(rows)[0]).unstack(rows)
    _, total = tf.while_loop(
        lambda i, _: i < tf.shape(rows)[0],
        lambda i, h: (i + 1, h * 2 + array.read(i)),
        [0, tf.zeros([2])],
        name="loop",
    )
    return rows, total


def test_every_tensor_in_a_loop_has_statistics_though_few_are_stored():
    rows, total = weighted_sum()
    with nbtfdbg.record() as recording:
        tf.Session().run(total, {rows: np.arange(40).reshape(20, 2)})
    run = recording.runs[0]
    carriers = ("Merge", "Switch", "NextIteration", "TensorArrayReadV3")
    assert not [t for table in held(run).tables for t in table.layout.rows if t.op.type in carriers]
    checked = set()
    for tensor, passes in held(run).trace().values.items():
        for iteration, value in list(passes.items())[-2:]:
            if isinstance(value.array, np.ndarray):
                assert run.stats(tensor, iteration) == nbtfdbg.tensor_stats(value.array)
                checked.add(tensor.op.type)
    assert checked >= {*carriers, "Enter", "Exit"}


def test_a_nan_that_a_loop_only_carries_is_found_in_its_result():
    x = tf.placeholder(tf.float32, [])
    _, same = tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, h), [0, tf.sqrt(x)])
    with nbtfdbg.record() as recording:
        tf.Session().run(same, {x: -1})
    assert [finding.op_type for finding in recording.findings] == ["Sqrt"]


def test_a_variable_spoiled_inside_a_loop_is_found():
    v = tf.Variable(2.0, use_resource=True)

    def body(i):
        with tf.control_dependencies([v.assign(tf.log(v))]):
            return i + 1

    count, session = tf.while_loop(lambda i: i < 4, body, [0]), tf.Session()
    session.run(v.initializer)
    with nbtfdbg.record() as recording:
        session.run(count)
    assert [(f.op_type, f.iteration) for f in recording.findings] == [("Log", (2,))]


def test_a_fault_in_a_loops_gradient_is_told_in_terms_of_the_forward_loop():
    x = tf.placeholder(tf.float32, [])

    def body(i, total):
        return i + 1, total + tf.sqrt(tf.square(x - tf.cast(i, tf.float32), name="squared"))

    _, total = tf.while_loop(lambda i, _: i < 5, body, [0, 0.0], name="loop")
    with nbtfdbg.record() as recording:
        tf.Session().run(tf.gradients(total, x), {x: 1})
    (finding,) = recording.findings
    assert "in iteration 1," in finding.message
    assert not np.isfinite(finding.run.tensor(finding.op, finding.iteration))
    quoted = [finding.message, *(element.tensor for element in finding.inputs)]
    assert not [text for text in quoted if "Switch" in text or "GetItem" in text]


def test_the_short_way_through_a_loop_gives_the_same_bits_as_node_by_node():
    rows = tf.placeholder(tf.float32, [None, 2])
    inputs = tf.TensorArray(tf.float32, tf.shape(rows)[0]).unstack(rows)

    def body(i, a, b, outputs):
        row = inputs.read(i)
        a = tf.cond(row[0] > 0, lambda: tf.tanh(a * row), lambda: a + row)
        _, b = tf.while_loop(lambda j, _: j < i % 3, lambda j, h: (j + 1, tf.sin(h) + a), [0, b])
        return i + 1, b, a, outputs.write(i, a * b)

    start = [0, tf.ones([2]), tf.zeros([2]), tf.TensorArray(tf.float32, tf.shape(rows)[0])]
    *_, outputs = tf.while_loop(lambda i, *_: i < tf.shape(rows)[0], body, start)
    stacked, session = outputs.stack(), tf.Session()
    fetches = [stacked, *tf.gradients(stacked, rows)]
    options = tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE)
    for length in (70, 1, 5):
        feeds = {rows: np.random.default_rng(length).standard_normal((length, 2))}
        traced = session.run(fetches, feeds, options, tf.RunMetadata())
        np.testing.assert_array_equal(session.run(fetches, feeds), traced)


def test_a_container_op_that_fails_in_a_loop_is_named():
    array = tf.TensorArray(tf.float32, 3, element_shape=[1], name="array")
    size = tf.placeholder(tf.int32, [])
    _, array = tf.while_loop(
        lambda i, _: i < 3, lambda i, a: (i + 1, a.write(i, tf.zeros([i * size + 1]))), [0, array]
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="TensorArrayWriteV3 cannot run on"):
        tf.Session().run(array.stack(), {size: 1})


@pytest.mark.parametrize("use_resource", [False, True])
def test_assignments_after_a_read_share_one_program(use_resource):
    start = np.arange(4, dtype=np.float32).reshape(2, 2)
    v = tf.Variable(start, use_resource=use_resource)
    step, session = tf.group(tf.assign(v, tf.transpose(v) * 2)), tf.Session()
    with pytest.raises(tf.errors.FailedPreconditionError):
        session.run(step)
    session.run(v.initializer)
    for _ in range(3):
        session.run(step)
    assert len(list(session._executor._plans.values())[-1]._steps) == 1
    np.testing.assert_array_equal(session.run(v), start.T * 8)


def test_resource_variables_can_be_swapped():
    a, b = tf.Variable(1.0, use_resource=True), tf.Variable(2.0, use_resource=True)
    old_a, old_b = a.read_value(), b.read_value()
    with tf.control_dependencies([old_a, old_b]):
        swap = [a.assign(old_b), b.assign(old_a)]
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    assert [session.run(swap) for _ in range(2)] == [[2, 1], [1, 2]]


MISWIRINGS = {
    "a variable that stops going round": ("loop/Identity_1", "loop/Enter_1", "NextIteration_1"),
    "a variable with no first value": ("loop/Merge_1", "other/NextIteration", "Merge_1"),
    "a result taken from inside the body": ("loop/Exit_1", "loop/Switch_1:1", "Exit_1"),
}


@pytest.mark.parametrize("case", MISWIRINGS)
def test_a_miswired_loop_from_a_file_is_named(case):
    name, source, blamed = MISWIRINGS[case]
    with tf.Graph().as_default() as graph:
        tf.while_loop(lambda i: i < 2, lambda i: i + 1, [0], name="other")
        _, last = tf.while_loop(
            lambda i, j: (i < 5) & (j < 5), lambda i, j: (i + 1, j + 1), [0, 0], name="loop"
        )
        tf.negative(last, name="result")
    graph_def = graph.as_graph_def()
    next(node for node in graph_def.node if node.name == name).input[0] = source
    tf.import_graph_def(graph_def, name="")
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"loop/{blamed} has no value"):
        tf.Session().run("result:0")
