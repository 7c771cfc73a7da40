"""The objectives whose risks lean most on what an engine gives: its feeds, draws and shapes."""

import numpy as np
import pytest
from support.risky_programs import expected, trained

import nbtfdbg


@pytest.mark.parametrize(
    "engine, name",
    [
        ("session", "where_after_dividing"),
        ("session", "log_of_softmax"),
        ("function", "attention"),
        ("function", "gumbel_noise"),
        ("function", "half_precision_sum"),
        ("eager", "root_of_each_error"),
        ("eager", "mean_of_positives"),
        ("eager", "variational"),
    ],
)
def test_a_risk_is_found_and_saved_and_its_guarded_twin_has_none(tf, engine, name, tmp_path):
    recording, (line, words) = trained(engine, name, tensorflow=tf), expected(name)
    recording.save(tmp_path / "run.nbtfdbg")
    for (risk,) in recording.risks, nbtfdbg.open(tmp_path / "run.nbtfdbg").risks:
        assert risk.source.lineno == line and words in risk.message and risk.witness.nonfinite
    assert trained(engine, name, guard=True, tensorflow=tf).risks == []


def test_both_steps_of_an_eager_loop_with_two_optimizers_are_searched(tf):
    rng = np.random.default_rng(0)
    first, second = (tf.Variable(rng.normal(size=(3, 2)).astype("float32")) for _ in range(2))
    turns = [(w, f, tf.keras.optimizers.SGD()) for w, f in ((first, tf.exp), (second, tf.cosh))]
    with nbtfdbg.record() as recording:
        for weights, function, optimizer in turns * 4:
            with tf.GradientTape() as tape:
                x = tf.constant(rng.normal(size=(8, 3)), tf.float32)
                loss = tf.reduce_mean(function(x @ weights))
            optimizer.apply_gradients([(tape.gradient(loss, weights), weights)])
    assert {risk.op_type for risk in recording.risks} == {"Exp", "Cosh"}
