"""What trials decide of a Keras model: a cure for divergence, or that it has learned nothing."""

import numpy as np
import pytest
from support.silent_programs import LONG, SHORT, SHORT_PROGRAMS
from support.silent_verdicts import WAYS, first_finding

import nbtfdbg


@pytest.mark.parametrize("kind", ["logits_as_probabilities", "penalty_dominates", "inference_mode"])
def test_a_fix_works_on_every_keras(program, kind):
    finding = first_finding(SHORT_PROGRAMS[kind](program()).record("fit"), kind)
    assert finding.trial.after < 0.6 * finding.trial.before


def test_the_change_that_was_tried_is_the_edit(program, keras):
    p = program()
    with nbtfdbg.record() as recording:
        last = keras.layers.Dense(1, activation="softmax")
        p.train([*p.dense(), last], p.yes, "binary_crossentropy").by_fit()
    finding = first_finding(recording, "softmax_axis")
    assert finding.trial.change == "With a sigmoid"
    assert '+        last = keras.layers.Dense(1, activation="sigmoid")' in finding.edit.diff


def test_a_trial_touches_nothing_of_the_programs(program, keras):
    p = SHORT_PROGRAMS["excessive_dropout"](program())
    recording = p.record("fit")
    variables = [*p.model.variables, *p.optimizer.variables]
    before, seed = [each.numpy() for each in variables], np.random.get_state()[1].copy()
    assert recording.findings[0].trial is not None
    assert all(np.array_equal(old, new.numpy()) for old, new in zip(before, variables))
    assert np.array_equal(seed, np.random.get_state()[1])


def test_a_trial_within_the_recording_adds_no_run(program):
    p = SHORT_PROGRAMS["softmax_axis"](program())
    with nbtfdbg.record() as recording:
        p.by_fit()
        assert recording.findings[0].trial is not None
    assert len(recording.runs) == SHORT


def test_divergence_is_traced_to_a_sentinel(program):
    p = program(LONG)
    targets = np.where(p.rng.random(p.targets.shape) < 0.02, -9999, p.targets).astype("float32")
    p.head(None, 1, targets, "mse", optimizer=p.sgd(0.1))
    finding = first_finding(p.record("fit"), "nonfinite")
    assert "-9999" in finding.message and finding.trial.change == "Without those examples"


def test_a_model_that_only_needs_time_is_healthy(program):
    recording = (p := program(LONG)).classify(optimizer=p.sgd(0.015)).record("fit")
    assert recording.status == "HEALTHY"


def test_the_rate_is_found_under_loss_scaling(program, keras):
    optimizer = keras.mixed_precision.LossScaleOptimizer((p := program()).sgd(1e-7))
    finding = first_finding(p.classify(optimizer=optimizer).record("fit"), "learning_rate_too_low")
    assert finding.trial.after < 0.5 * finding.trial.before


@pytest.mark.parametrize("way", WAYS)
def test_labels_of_other_inputs_are_not_healthy(program, way):
    p = program(100)
    p.classify(y=p.rng.permutation(p.y))
    finding = first_finding(p.record(way), "unrelated_labels")
    assert finding.trial.steps == 300 and finding.trial.after > 0.6


@pytest.mark.newest
@pytest.mark.parametrize("way", WAYS)
def test_a_model_that_learns_nothing_says_what_was_ruled_out(program, way):
    p = program(100)
    p.classify([p.layers.Lambda(lambda x: p.tf.sin(1000 * x[:, 1:]), (7,)), *p.dense()])
    finding = first_finding(p.record(way), "loss_not_falling")
    assert "learning rate" in finding.details[0]
    assert "more epochs" not in finding.fix


def weak_quantities(p, strength):
    noise = p.rng.normal(size=p.targets.shape)
    return p.head(None, 1, (strength * p.x[:, :1] + noise).astype("float32"), "mse")


def weak_classes(p, strength):
    y = (strength * p.x[:, :4] + p.rng.normal(size=(len(p.x), 4))).argmax(1)
    return p.head(None, 4, y, p.entropy)


def weak_counts(p, strength):
    counts = p.rng.poisson(np.exp(2 * strength * p.x[:, :1] - 1.5)).astype("float32")
    return p.head("exponential", 1, counts, "poisson")


@pytest.mark.newest
@pytest.mark.parametrize("make", [weak_quantities, weak_classes, weak_counts])
def test_a_weak_signal_is_told_from_none(program, keras, make):
    def recorded(strength):
        p = program(300)
        strengths = np.full((len(p.x), 1), strength)
        strengths[-64:] *= -1  # the rules judge by the last two batches, which may be unlucky
        make(p, strengths)
        p.optimizer = keras.optimizers.Adam(0.003)
        return p.record("fit")

    first_finding(recorded(0), "unrelated_labels")
    weak = recorded(0.25)
    assert weak.status == "HEALTHY"
    assert ["a little better" in note.message for note in weak.notes] == [True]


def test_divergence_gets_the_rate_that_works(program):
    p = program()
    p.train(
        [*p.dense(), *p.dense(None, units=1)], p.targets, p.keras.losses.mse, optimizer=p.sgd(5.0)
    )
    finding = first_finding(p.record("fit"), "nonfinite")
    assert not np.isfinite(finding.trial.before) and finding.trial.after < 0.2
    assert "stayed finite" in str(finding.trial)


def test_a_table_goes_into_a_trial(program, keras):
    p = program(LONG)
    words = np.array(["ash", "elm", "fir", "oak"])
    model = keras.Sequential(
        [
            keras.Input((1,), dtype="string"),
            keras.layers.StringLookup(vocabulary=words),
            keras.layers.Embedding(5, 4),
            keras.layers.Flatten(),
            keras.layers.Dense(4),
        ]
    )
    model.compile(p.sgd(1e-7), p.entropy)
    with nbtfdbg.record() as recording:
        model.fit(p.tf.constant(words[p.y, None]), p.y, verbose=0)
    assert first_finding(recording, "learning_rate_too_low").trial.after == 0


@pytest.mark.newest
def test_sentinels_before_a_batch_normalisation(program):
    p = program(LONG)
    x = p.x.copy()
    x.flat[::23] = -9999
    body = [p.layers.BatchNormalization(momentum=0.8), *p.dense()]
    first_finding(p.classify(body, x).record("fit"), "outliers")


def rare_sentinels(p, **options):
    """Few batches have one, but each of those spoils the moving variance of the telling column."""
    y, x = (p.x[:, 0] > 0).astype(int), p.x.copy()
    x[::400, 0] = 1e6
    return p.classify([p.layers.BatchNormalization(momentum=0.9), *p.dense()], x, y, **options)


def test_sentinels_that_spoil_only_the_moving_averages(program):
    p = rare_sentinels(program(LONG))
    with nbtfdbg.record() as recording:
        p.by_fit()
        assert recording.status == "PARTLY CHECKED" and "moving averages" in recording.caveats[0]
        predicted = p.model.predict(p.plan.x[:256], verbose=0).argmax(-1)
    assert (predicted != p.plan.y[:256]).mean() > 0.3
    trial = first_finding(recording, "outliers").trial
    assert trial.before > 0.3 and trial.after < 0.1


@pytest.mark.parametrize(
    ("way", "trials", "training"),
    [("eager", 1, None), ("function", 0, None), ("function", 0, False)],
)
def test_a_divergence_for_want_of_training_mode(program, way, trials, training):
    p = program()
    layers = [p.layers.BatchNormalization(), *p.dense(), *p.dense(None, units=1)]
    p.train(layers, p.targets, p.keras.losses.mse, p.x * 300, p.sgd(0.05), training=training)
    p.plan.loss = lambda y, z: p.tf.square(y - z)
    if training is False:  # said in so many words, so it is meant
        call = p.model.call
        p.model.call = lambda x, **_: call(x, training=False)
    recording = p.record(way, trials=trials)
    assert "so far" in repr(recording)  # or else a notebook would not wait for the cause
    overflow, *causes = recording.findings
    assert overflow.kind == "nonfinite" and overflow.step < 10
    assert [each.kind for each in causes] == ["never_in_training_mode"] * (training is None)
    assert ("training=True" in overflow.fix) == (training is None)
    assert all("self.model(data[0]" in each.source.text for each in causes)


@pytest.mark.newest
def test_shuffled_labels_under_a_recurrent_layer(program):
    p = program(100)
    p.classify([p.layers.GRU(8)], np.repeat(p.x[:, None], 30, 1), p.rng.permutation(p.y))
    assert first_finding(p.record("fit"), "unrelated_labels").trial.steps == 200
