"""Trials on the embedded runtime, and the scores that they go by."""

import gc
import weakref

import numpy as np
import pytest
from support.silent_scripts import FAULTY, HEALTHY, SGD, Script

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.diagnosis.report import Effort
from nbtfdbg.diagnosis.training.trials import Trials
from nbtfdbg.experiments.trials.batches import Batches
from nbtfdbg.experiments.trials.tasks import Readout, Task
from nbtfdbg.runs.handles import held


def recorded(name, steps=24, **options):
    tf.reset_default_graph()
    return (FAULTY | HEALTHY)[name][-1](Script(steps=steps)).record(**options)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("tiny rate", "With a learning rate of"),
        ("heavy decay", "With a factor of"),
        ("scaled twice", "With the inputs standardised"),
        ("zero weights", "With Glorot's initial weights"),
        ("keep_prob near 0", "With a dropout rate of 0.2"),
        ("sigmoid for prices", "Without the sigmoid"),
        ("log of logits", "With a loss that takes logits"),
        ("only a bias is trained", "With fc0/w"),
    ],
)
def test_the_fix_is_tried(name, change):
    finding = recorded(name).findings[0]
    trial = finding.trial
    assert finding.kind == FAULTY[name][0] and trial.change.startswith(change)
    assert trial.after < 0.7 * trial.before
    assert (trial.at_steps[-1], trial.curve_after[-1]) == (trial.steps, trial.after)


def test_a_trial_is_what_the_fixed_program_gets():
    """With so few examples none is held out, so the two take the very same steps."""

    def script(rate):
        tf.reset_default_graph()
        s = Script(steps=150)
        s.xs[:], s.ts[:] = s.xs[0], s.ts[0]
        s.fit(s.squares(s.logits(units=1)), SGD(rate))
        return s

    trial = script(1e-7).record().findings[0].trial
    fixed = script(float(trial.change.split()[-1]))
    fixed.steps = trial.steps + 1
    fixed.feeds = {x: np.concatenate([arrays, arrays]) for x, arrays in fixed.feeds.items()}
    loss = fixed.record(trials=0).runs[-1].tensor("loss")
    assert trial.after == pytest.approx(loss / fixed.ts[0].var(), rel=1e-3)


def test_the_same_verdict_comes_each_time():
    assert len({recorded("rate for keep_prob").findings[0].trial for _ in range(2)}) == 1


def test_a_suspicion_that_a_trial_refutes_is_a_note():
    script = Script(steps=60)
    recording = script.classify(script.hidden(act=tf.identity), SGD(0.05)).record()
    (note,) = (each for each in recording.notes if each.kind == "hidden_activation")
    assert recording.status == "HEALTHY" and note.trial.after > 0.6 * note.trial.before


def test_a_suspicion_needs_a_real_run_to_become_a_finding():
    assert recorded("frozen layers").findings == []
    assert recorded("frozen layers", steps=60).findings[0].kind == "untrained_variables"


def test_an_early_plateau_is_no_fault():
    script = Script(steps=110)
    hidden = script.hidden(act=tf.tanh, depth=3, gain=0.31)
    recording = script.fit(script.entropy(script.logits(hidden, gain=0.01)), SGD(0.1)).record()
    assert "loss_not_falling" not in [each.kind for each in recording.findings]


def test_none_can_be_asked_for_and_a_caveat_tells_when_work_ran_out():
    assert recorded("tiny rate", trials=0).findings[0].trial is None
    recording = recorded("tiny rate", trials=0.001)
    assert recording.findings[0].trial is None
    assert recording.caveats == [
        "Some fixes were not tried, since the work allowed for trials ran out."
    ]
    with pytest.raises(ValueError, match="trials must be"), nbtfdbg.record(trials=-1):
        pass


def test_a_verdict_is_not_healthy_while_a_trial_may_change_it():
    analysis = held(recorded("frozen layers", steps=60))
    report = analysis.with_effort(Effort.FULL, analysis.report)
    assert (report.status.value, report.is_preliminary) == ("PARTLY CHECKED", True)


def test_an_effort_holds_again_after_one_within_it():
    analysis = held(recorded("tiny rate"))
    _, findings = analysis.with_effort(Effort.FULL, lambda: (analysis.risks, analysis.findings))
    assert findings[0].trial is None


def test_repr_trains_nothing():
    recording = recorded("tiny rate")
    assert repr(recording) == "<Recording of 25 runs, with 1 finding so far>"
    assert held(recording).with_effort(Effort.FULL, held(recording).report).is_preliminary
    assert recording.findings and repr(recording).endswith("with 1 finding>")


def test_without_trials_no_batches_are_held_for_them(monkeypatch):
    made, initialize = [], Batches.__init__

    def note(batches, *arguments, **keywords):
        made.append(weakref.ref(batches))
        initialize(batches, *arguments, **keywords)

    monkeypatch.setattr(Batches, "__init__", note)
    recording = recorded("tiny rate", trials=0)
    assert recording.findings
    gc.collect()
    assert made and not any(each() for each in made)


def test_a_suspicion_that_cannot_be_tried_is_not_healthy():
    script = Script(steps=60)
    hidden = script.hidden(act=tf.identity)
    copy = tf.reshape(tf.py_func(np.copy, [hidden], tf.float32), hidden.shape)
    loss = script.entropy(script.logits(hidden))
    script.fit(loss + 0 * tf.reduce_sum(copy * hidden), SGD(0.05))
    recording = script.record()
    assert recording.status == "PARTLY CHECKED"
    assert recording.caveats == [
        "Some fixes were not tried, since its model calls code that cannot be run again."
    ]
    assert script.record(trials=0).caveats == []


def shuffled(steps):
    script = Script(steps=steps)
    np.random.default_rng(0).shuffle(script.ys.reshape(-1))
    return script.classify()


@pytest.mark.parametrize(
    ("trials", "reason"),
    [(0.01, "the work allowed for trials ran out"), (0, "trials are turned off")],
)
def test_a_model_at_chance_that_cannot_be_trained_again_is_not_healthy(trials, reason):
    recording = shuffled(120).record(trials=trials)
    assert recording.status == "PARTLY CHECKED"
    assert recording.caveats == [
        "After 120 steps the model may be no better than a guess. Some fixes were not tried, "
        f"since {reason}."
    ]


def test_after_long_training_unrelated_labels_need_no_trial():
    assert [x.kind for x in shuffled(300).record(trials=0.01).findings] == ["unrelated_labels"]


def test_a_short_trial_can_show_that_labels_were_not_learned_by_heart(monkeypatch):
    """One feature in a thousand tells, so neighbours do not agree."""
    monkeypatch.setattr(Trials, "affords_longer", False)
    script = Script(steps=100)
    xs = script.rng.normal(size=(*script.ys.shape, 1000))
    script.ys[:] = xs[..., 0] > 0
    script.fit(script.entropy(script.logits(script.fed(xs, "wide"), 2, gain=0.01)), SGD(0.1))
    assert script.record(trials=0.01).status == "PARTLY CHECKED"
    recording = script.record()
    assert (recording.status, recording.caveats) == ("HEALTHY", [])


def test_a_guess_that_time_might_have_matched_is_left_open(monkeypatch):
    monkeypatch.setattr(Trials, "affords_longer", False)
    script = Script(steps=80)
    script.ys[:, :12] = script.rng.integers(0, 4, (80, 12))  # so no fix does all of the work
    recording = script.classify(optimizer=SGD(0.002)).record()
    assert recording.status == "PARTLY CHECKED"
    assert recording.notes[0].kind == "learning_rate_too_low"


def test_held_out_examples_are_never_trained_on():
    script = Script(steps=20)
    script.xs[10:] = script.xs[:10, ::-1]  # a second epoch, in another order
    runs = list(held(script.classify().record()).runs)[1:]
    batches = Batches(runs, {script.y, script.targets})
    training = batches.training()
    seen = {row.tobytes() for _ in range(40) for row in next(training)[script.x]}
    held_out = {row.tobytes() for each in batches.held_out(1000) for row in each[script.x]}
    assert seen.isdisjoint(held_out) and len(seen | held_out) == 320 and len(held_out) > 32


def test_a_short_last_batch_still_leaves_examples():
    script = Script()
    x, y = tf.placeholder(tf.float32, [None, 8]), tf.placeholder(tf.int32, [None])
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=script.logits(x))
    step = tf.train.AdamOptimizer(0.05).minimize(tf.reduce_mean(losses))
    xs, ys = script.xs.reshape(-1, 8)[:-5], script.ys.ravel()[:-5]
    with nbtfdbg.record() as recording, tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for start in range(0, len(xs), 32):
            session.run(step, {x: xs[start : start + 32], y: ys[start : start + 32]})
        session.run(losses, {x: xs * 2 + 5, y: ys})
    assert [each.kind for each in recording.findings] == ["scaled_differently"]


def score(task, predictions, labels):
    return Readout(task, None, None).score(np.array(predictions), np.array(labels))


def test_scores_are_what_a_user_would_count():
    rows = np.eye(3)[[0, 1, 2, 2]]
    assert score(Task.CLASSES, rows, [0, 1, 1, 2])[:2] == (0.25, 0.5)
    assert score(Task.CLASSES, rows, np.eye(3)[[0, 1, 1, 2]])[:2] == (0.25, 0.5)
    assert score(Task.REGRESSION, [1.0, 2, 3], [1, 2, 5]).error == pytest.approx(4 / 3 / (26 / 9))
    assert score(Task.REGRESSION, [1.0, np.nan], [1, 2]).error == np.inf


def test_a_rare_class_that_is_ranked_first_is_learned():
    found = score(Task.BINARY, [0.1, 0.2, 0.1, 0.4], [0, 0, 0, 1])
    assert (found.error, found.baseline, found.relative) == (0.25, 0.25, 0)


@pytest.mark.parametrize(
    ("rate", "unit", "kind", "words"),
    [
        (9.0, 1, "learning_rate_too_high", "Optimizer("),
        (0.05, 500, "unscaled_input", "placeholder"),
    ],
)
def test_the_cause_of_a_divergence_is_told_at_its_own_line(rate, unit, kind, words):
    overflow, cause = diverging(rate, unit).findings
    assert (overflow.kind, cause.kind) == ("nonfinite", kind)
    assert "tf.square" in overflow.source.text and words in cause.source.text


def test_a_divergence_tells_when_the_work_for_its_trials_ran_out():
    (overflow,) = diverging(9.0, 1, trials=0.001).findings
    assert "the work allowed for trials ran out" in overflow.details[-1]


def diverging(rate, unit, **options):
    rng = np.random.default_rng(0)
    x = tf.placeholder(tf.float32, [None, 3])
    y, w = tf.placeholder(tf.float32, [None, 1]), tf.Variable(tf.zeros([3, 1]))
    loss = tf.reduce_mean(tf.square(tf.matmul(x, w) - y))
    step = tf.train.GradientDescentOptimizer(rate).minimize(loss)
    with nbtfdbg.record(**options) as recording, tf.Session() as session:
        session.run(w.initializer)
        for rows in rng.standard_normal((40, 32, 3)):
            session.run([loss, step], {x: rows * unit, y: rows.sum(1, keepdims=True)})
    return recording
