"""A failure of ours becomes a caveat, and the program goes on."""

import numpy as np
import pytest
from support.models import regression

import nbtfdbg
from nbtfdbg import tf


def fail(*_, **__):
    raise ZeroDivisionError("planted")


def losses(model, steps=4):
    return [model.step(step) for step in range(steps)]


@pytest.mark.parametrize(
    "victim",
    [
        "engines.embedded.journal.EmbeddedJournal.begin",
        "engines.embedded.journal.EmbeddedJournal._publish",
        "engines.embedded.run_tables.RunTables.add",
        "runs.store.RunStore.make_room",
        "runs.screening.Screen.look",
        "diagnosis.training.check._loops",
        "diagnosis.training.evidence._replay_a_few",
        "diagnosis.nonfinite.harmless.masked_notes",
    ],
)
def test_the_program_goes_on_and_is_not_called_healthy(victim, guarded, monkeypatch):
    plain, model = losses(regression()), regression()
    monkeypatch.setattr(f"nbtfdbg.{victim}", fail)
    with nbtfdbg.record() as recording:
        assert losses(model) == plain
    assert recording.status in ("PARTLY CHECKED", "NO RUNS")
    assert "ZeroDivisionError: planted" in recording.caveats[0]


@pytest.mark.parametrize(
    "victim", ["replay.replayer.Replayer.trace", "diagnosis.nonfinite.accounts.describe"]
)
def test_a_diagnosis_that_fails_falls_back_on_the_statistics(victim, guarded, monkeypatch):
    x = tf.placeholder(tf.float32, [2])
    with nbtfdbg.record() as recording:
        tf.Session().run(tf.reduce_sum(tf.log(x, name="logs")), {x: [1, 0]})
    monkeypatch.setattr(f"nbtfdbg.{victim}", fail)
    assert [finding.op for finding in recording.findings] == ["logs"]
    assert "planted" in recording.caveats[0]


def test_a_fault_that_cannot_be_put_into_words_is_a_caveat(guarded, monkeypatch):
    with nbtfdbg.record() as recording, pytest.raises(tf.errors.InvalidArgumentError):
        tf.Session().run(tf.gather([1.0], tf.placeholder_with_default(3, [])))
    monkeypatch.setattr("nbtfdbg.diagnosis.nonfinite.errors.describe", fail)
    assert recording.status == "PARTLY CHECKED" and "planted" in recording.caveats[0]


def test_a_tracer_that_fails_warns_and_the_run_goes_on(guarded, monkeypatch):
    monkeypatch.setattr("nbtfdbg.tensor_tracer.measuring.RunTracer.statistics", fail)
    x = tf.placeholder(tf.float32, [2])
    tracer = nbtfdbg.TensorTracer(trace_mode="norm")
    with pytest.warns(RuntimeWarning, match="planted"), tracer.collect():
        np.testing.assert_array_equal(tf.Session().run(x * 2, {x: [1, 2]}), [2, 4])


def test_in_our_tests_the_guard_hides_nothing(monkeypatch):
    model = regression()
    monkeypatch.setattr("nbtfdbg.engines.embedded.journal.EmbeddedJournal.begin", fail)
    with pytest.raises(ZeroDivisionError), nbtfdbg.record():
        model.step(0)
