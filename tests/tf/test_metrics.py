"""Metrics that add up over batches."""

import numpy as np
import pytest
from support.oracle import assert_same_values

from nbtfdbg import tf as our_tf


def _all_metrics(tf, labels, scores, weights):
    m, truth, guesses = tf.metrics, tf.cast(labels, tf.float32), tf.cast(scores > 0.5, tf.int32)
    classes = tf.cast(scores * 3, tf.int32)
    counted = "precision recall true_positives true_negatives false_positives false_negatives"
    errors = "mean_absolute_error mean_squared_error root_mean_squared_error"
    return {
        **{name: getattr(m, name)(labels, guesses, weights) for name in counted.split()},
        **{
            name: getattr(m, name)(labels, scores, [0.2, 0.7], weights)
            for name in (f"{name}_at_thresholds" for name in counted.split())
        },
        **{name: getattr(m, name)(truth, scores[:, None], weights) for name in errors.split()},
        "accuracy": m.accuracy(labels=labels, predictions=guesses, weights=weights, name="top"),
        "mean": m.mean(scores, weights),
        "mean_tensor": m.mean_tensor(scores, weights),
        "relative": m.mean_relative_error(truth, scores, truth, weights),
        "below": m.percentage_below(scores, 0.3, weights),
        "roc": m.auc(labels, scores, weights),
        "pr": m.auc(labels, scores, weights, 20, curve="PR", summation_method="minoring"),
        "iou": m.mean_iou(labels, classes, 4, weights),
        "per_class": m.mean_per_class_accuracy(labels, classes, 4, weights),
    }


def _history(tf, is_weighted):
    rng = np.random.default_rng(0)
    with tf.Graph().as_default(), tf.Session() as session:
        inputs = [tf.placeholder(dtype, [12]) for dtype in (tf.int32, tf.float32, tf.float32)]
        metrics = _all_metrics(tf, *inputs[:2], inputs[2] if is_weighted else None)
        values, updates = ({name: pair[i] for name, pair in metrics.items()} for i in (0, 1))
        session.run(tf.local_variables_initializer())
        history = []
        for _ in range(2):
            feed = dict(zip(inputs, [rng.integers(2, size=12), *rng.random((2, 12))]))
            history += [session.run(updates, feed), session.run(values)]
        return history


@pytest.mark.parametrize("is_weighted", [False, True])
def test_values_and_updates_are_tensorflows(real_tf, is_weighted):
    for got, expected in zip(_history(our_tf, is_weighted), _history(real_tf, is_weighted)):
        for name in expected:
            assert_same_values(got[name], expected[name], label=name)


def test_a_metric_is_reset_through_its_scope():
    tf = our_tf
    value, update = tf.metrics.accuracy([1, 2], [1, 0], name="top", updates_collections=["all"])
    own = tf.get_collection(tf.GraphKeys.METRIC_VARIABLES, "top")
    assert [v.name for v in own] == ["top/total:0", "top/count:0"]
    assert tf.get_collection("all") == [update] and not tf.global_variables()
    with tf.Session() as session:
        session.run(tf.variables_initializer(own))
        assert [session.run(t) for t in (value, update, value)] == [0, 0.5, 0.5]
