import contextlib
import inspect

import numpy as np
import pytest
from support.models import regression

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.diagnosis.findings import ElementValue
from nbtfdbg.diagnosis.nonfinite import confirming

INF, NAN = np.inf, np.nan


def recorded(fetches, *feeds):
    """A recording of one run for each feed, after the variables are initialised."""
    with tf.Session() as session, nbtfdbg.record() as recording:
        session.run(tf.global_variables_initializer())
        for feed in feeds or [None]:
            with contextlib.suppress(tf.errors.OpError, ValueError):
                session.run(fetches, feed)
    return recording


def only_finding(fetches, *feeds):
    (finding,) = recorded(fetches, *feeds).findings
    return finding


def floats(*shape, name="x"):
    return tf.placeholder(tf.float32, shape, name=name)


def test_a_finding_has_op_step_line_elements_inputs_and_chain():
    x = floats(2, 2)
    logs, line = tf.log(x, name="logs"), inspect.currentframe().f_lineno
    loss = tf.reduce_sum(tf.transpose(logs), name="loss")
    finding = only_finding(loss, {x: np.ones((2, 2))}, {x: [[1, 0], [2, 3]]})
    assert (finding.kind, finding.step, finding.run.index) == ("nonfinite", 1, 2)
    assert (finding.op, finding.op_type) == ("logs", "Log")
    assert (finding.source.filename, finding.source.lineno) == (__file__, line)
    assert finding.elements == (("logs:0", (0, 1), -INF),)
    assert finding.inputs == (("x:0", (0, 1), 0),)
    assert [link.op for link in finding.chain] == ["x", "logs", "transpose", "loss"]
    assert "tf.maximum" in finding.fix


MASKINGS = {
    "where": lambda bad: tf.where([True, False, True], bad, tf.zeros(3)),
    "slice": lambda bad: bad[::2],
    "gather": lambda bad: tf.gather(bad, [2, 0]),
    "boolean_mask": lambda bad: tf.boolean_mask(bad, [True, False, True]),
    "maximum": lambda bad: tf.maximum(bad, -5.0),
    "reduce_max": lambda bad: tf.reduce_max(bad),
    "exp": lambda bad: tf.exp(bad),
    "softmax": lambda bad: tf.nn.softmax(bad),
    "rows of a product": lambda bad: (bad[:, None] @ tf.ones([1, 4]))[0],
    "segment": lambda bad: tf.unsorted_segment_sum(bad, [0, -1, 0], 1),
    "loop": lambda bad: tf.map_fn(lambda item: item * 2, bad)[::2],
}


@pytest.mark.parametrize("masking", MASKINGS)
def test_an_earlier_bad_value_that_is_masked_is_not_blamed(masking):
    x, y = floats(3), floats(name="y")
    masked = MASKINGS[masking](tf.log(x, name="harmless"))
    loss = tf.reduce_sum(masked) + tf.log(y, name="guilty")
    healthy = recorded(loss, {x: [1, 0, 2], y: 1})
    assert healthy.findings == []
    assert [note.op for note in healthy.notes] == ["harmless"]
    assert only_finding(loss, {x: [1, 0, 2], y: 0}).op == "guilty"


MIXINGS = {
    "matmul": lambda z: (z @ tf.ones([4, 4]))[2],
    "row sums": lambda z: tf.reduce_sum(z, 1)[2],
    "column means": lambda z: tf.reduce_mean(z, 0)[3],
    "softmax": lambda z: tf.nn.softmax(z)[2],
    "cumsum": lambda z: tf.cumsum(z, axis=1)[2, 3],
    "convolution": lambda z: tf.nn.conv2d(z[None, ..., None], tf.ones([2, 2, 1, 1]), 2, "VALID")[
        0, 1
    ],
    "loop": lambda z: tf.map_fn(lambda row: row + 1, z)[2],
    "branch": lambda z: tf.cond(tf.constant(True), lambda: z[2], lambda: z[0]),
    "user's function": lambda z: tf.py_func(np.negative, [z], tf.float32)[2],
}


@pytest.mark.parametrize("mixing", MIXINGS)
def test_the_one_element_that_got_through_is_found(mixing):
    x = floats(4, 4)
    data = np.ones((4, 4))
    data[0, 0] = data[1, 1] = data[2, 3] = -1
    finding = only_finding(tf.reduce_sum(MIXINGS[mixing](tf.sqrt(x, name="root"))), {x: data})
    assert (finding.op, finding.count, finding.elements[0].position) == ("root", 3, (2, 3))


def test_an_overflow_before_a_sum_that_would_overflow_anyway_is_blamed():
    x = floats(4)
    finding = only_finding(tf.reduce_sum(tf.square(x)), {x: [1.5e19, 1.5e19, 1.5e19, 1e20]})
    assert (finding.op_type, finding.elements[0].position) == ("Square", (3,))


def test_fed_nan_is_named_by_row_and_column():
    model = regression()
    feed = model.feed(0)
    feed[model.x][11, 4] = NAN
    with nbtfdbg.record() as recording:
        for step in range(4):
            model.step(step, feed if step == 2 else None)
    (finding,) = recording.findings
    assert (finding.op, finding.op_type, finding.step) == ("x", "Placeholder", 2)
    assert "row 11, column 4" in finding.message


def test_bad_data_fed_to_any_tensor_is_reported_as_a_placeholder():
    middle = tf.identity(floats(2), name="middle")
    assert only_finding(middle * 2, {middle: [1, INF]}).op_type == "Placeholder"


def test_a_fault_only_in_a_gradient_is_blamed_on_the_forward_line():
    w = tf.Variable([0.0, 4.0])
    root, line = tf.sqrt(w, name="root"), inspect.currentframe().f_lineno
    loss = tf.reduce_sum(root)
    finding = only_finding([loss, tf.train.GradientDescentOptimizer(0.1).minimize(loss)], {}, {})
    assert (finding.step, finding.op_type, finding.forward_op) == (0, "SqrtGrad", "root")
    assert finding.source.lineno == line


def test_divergence_is_one_overflow_that_shows_the_growth():
    w = tf.Variable(1.0)
    loss = tf.square(w * 3)
    step = tf.train.GradientDescentOptimizer(1.0).minimize(loss)
    with nbtfdbg.record() as recording, tf.Session() as session:
        session.run(w.initializer)
        for _ in range(40):
            session.run([loss, step])
    finding, cause = recording.findings
    assert (cause.kind, cause.source.text[:6]) == ("learning_rate_too_high", "step =")
    assert (finding.op_type, finding.growth.over) == ("Square", "step")
    assert "17 times per step" in finding.message
    assert "learning rate from 1" in finding.fix


def test_growth_inside_a_loop_is_shown_by_iteration():
    x = floats()
    finding = only_finding(
        tf.while_loop(lambda i, h: i < 60, lambda i, h: (i + 1, h * 10), [0, x]), {x: 1}
    )
    assert (finding.iteration, finding.growth.over) == ((38,), "iteration")


def test_a_sudden_overflow_points_at_the_batch_and_not_at_growth():
    x = floats(2)
    finding = only_finding(tf.exp(x), *[{x: [1, 2]}] * 5, {x: [1, 9999]})
    assert finding.growth is None
    assert "9999 in row 1" in finding.details[0]


def test_an_error_names_the_value_and_the_feed_it_came_from():
    ids = tf.placeholder(tf.int64, [2, 2], name="ids")
    rows = tf.gather(tf.ones([5, 3]), tf.cast(tf.reshape(tf.transpose(ids), [-1]), tf.int32) + 1)
    finding = only_finding(rows, {ids: [[0, 1], [2, 3]]}, {ids: [[0, 6], [2, 3]]})
    assert (finding.kind, finding.step, finding.op_type) == ("error", 1, "GatherV2")
    assert "= 7" in finding.message
    assert "feed ids:0, row 0, column 1, where it was 6" in finding.message


def test_feeds_that_are_missing_or_misshapen_are_errors():
    x = floats(2)
    findings = recorded(x * 2, {}, {x: [1, 2, 3]}).findings
    assert [(f.kind, f.op, f.step) for f in findings] == [("error", "x", 0), ("error", "x", 1)]


def test_check_numerics_leads_on_to_the_origin():
    x = floats(2)
    error, origin = recorded(tf.check_numerics(tf.log(x) + 1, "oops"), {x: [1, -1]}).findings
    assert (error.op_type, origin.op_type) == ("CheckNumerics", "Log")


def test_variables_spoiled_before_the_recording():
    model = regression()
    feed = model.feed(0)
    feed[model.x][0, 0] = NAN
    model.step(0, feed)
    with nbtfdbg.record() as recording:
        model.step(1)
        model.step(2)
    (finding,) = recording.findings
    assert (finding.kind, finding.step) == ("nonfinite_at_start", 0)
    assert "Initialise the variables again" in finding.fix
    with nbtfdbg.record() as recording:
        model.session.run(tf.global_variables_initializer())
        model.step(1)
    assert recording.findings == []


@pytest.mark.parametrize("initialised_before", [True, False])
def test_a_best_loss_that_starts_infinite_is_no_fault(initialised_before):
    x, best = floats(), tf.Variable(INF)
    update = best.assign(tf.minimum(best, x))
    session = tf.Session()
    session.run(best.initializer)
    with nbtfdbg.record() as recording:
        session.run([] if initialised_before else best.initializer)
        session.run(best)
        session.run(update, {x: 3})
    assert recording.findings == []
    assert recording.notes


def test_masked_scores_may_be_fetched_but_may_not_make_the_loss_infinite():
    logits, label = floats(1, 3), tf.placeholder(tf.int32, [1])
    masked = logits + tf.constant([0, 0, -INF])
    loss = tf.reduce_mean(
        tf.nn.sparse_softmax_cross_entropy_with_logits(labels=label, logits=masked)
    )
    feeds = [{logits: [[1, 2, 3]], label: [which]} for which in (0, 1, 2)]
    assert recorded([masked, tf.nn.log_softmax(masked), loss], *feeds[:2]).findings == []
    finding = only_finding([masked, loss], *feeds)
    assert (finding.step, finding.op_type) == (2, "SparseSoftmaxCrossEntropyWithLogits")


def test_a_fed_mask_is_not_bad_data():
    mask = floats(2, name="mask")
    weights = tf.nn.softmax(tf.ones(2) + mask)
    assert only_finding(weights, {mask: [0, -INF]}, {mask: [-INF, -INF]}).op_type == "Softmax"


def test_nan_among_the_initial_weights():
    w = tf.Variable([1.0, NAN])
    finding = only_finding(tf.reduce_sum(w))
    assert (finding.op_type, finding.elements[0].position) == ("Const", (1,))


def test_a_second_cause_after_a_recovery_is_found_too():
    x, y = floats(), floats(name="y")
    feeds = [{x: a, y: b} for a, b in [(1, 1), (-1, 1), (-1, 1), (1, 1), (1, -1), (1, 1), (-1, 1)]]
    findings = recorded(tf.log(x) + tf.sqrt(y), *feeds).findings
    assert [(f.op_type, f.step) for f in findings] == [("Log", 1), ("Sqrt", 4)]


def test_findings_are_there_while_the_recording_grows():
    x = floats()
    result = 1 / x
    with tf.Session() as session, nbtfdbg.record() as recording:
        session.run(result, {x: 1})
        assert recording.findings == []
        session.run(result, {x: 0})
        assert recording.findings[0].step == 1


def test_an_overflow_that_comes_of_a_reported_nan_is_not_reported_too():
    x, w = floats(1, 2, 2, 1), tf.Variable(1.0)
    pooled = tf.nn.max_pool(x, 2, 2, "VALID")
    fetches = [tf.reduce_sum(x), tf.square(pooled * w)]
    assert only_finding(fetches, {x: np.full(x.shape, NAN)}).op_type == "Placeholder"


def test_a_trial_that_would_keep_a_loop_from_ending_is_given_up():
    x = floats()
    loop = tf.while_loop(lambda x, _: x > -2, lambda x, total: (x - 1, total + tf.log(x)), [x, 0.0])
    finding = only_finding(loop, {x: 2})
    assert (finding.op_type, finding.is_confirmed) == ("Log", None)


def test_a_blamed_nan_is_replaced_when_a_finding_is_put_to_the_test():
    x = tf.placeholder(tf.float32, [2])
    trial = confirming._replacing(x, ElementValue(x.name, (1,), np.nan), 0.5)
    assert trial.change(np.float32([np.inf, np.nan])).tolist() == [np.inf, 0.5]
