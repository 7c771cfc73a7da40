"""Every rule on Keras's `fit` and on an eager loop."""

import numpy as np
import pytest
from support import silent_programs
from support.silent_programs import LONG, LONG_PROGRAMS, SHORT, SHORT_PROGRAMS, Program

import nbtfdbg
from nbtfdbg.diagnosis.training.check import RULES

WAYS = "fit", pytest.param("eager", marks=pytest.mark.sweep)
# Every op of TensorFlow 2 runs. `never_in_training_mode` is what this is there.
ONLY_TF1 = {"update_never_runs"}
TESTED_BELOW = {
    *("stale_step", "misleading_metric", "generator_range"),
    *("callback_direction", "leaked_validation"),
    *("unrelated_labels", "loss_not_falling"),
}


@pytest.fixture
def program(keras):
    import tensorflow as tf

    return lambda steps=SHORT: Program(tf, keras, steps)


def first_finding(recording, kind):
    finding = recording.findings[0]
    assert finding.kind == kind
    assert finding.source.filename in (silent_programs.__file__, __file__)
    assert recording.caveats == []
    return finding


def each_way(kinds):
    """Every kind under `fit`. Eager loops take longer, so the suite has every sixth."""
    return [
        pytest.param(kind, way, marks=pytest.mark.sweep if way == "eager" and number % 6 else ())
        for number, kind in enumerate(kinds)
        for way in ("fit", "eager")
    ]


def test_every_rule_has_a_program():
    assert {*SHORT_PROGRAMS, *LONG_PROGRAMS, *ONLY_TF1, *TESTED_BELOW} == set(RULES)


@pytest.mark.newest
@pytest.mark.parametrize(("kind", "way"), each_way(SHORT_PROGRAMS))
def test_a_rule_needs_no_trial(program, kind, way):
    if (kind, way) == ("training_never_runs", "eager"):
        way = "function"  # eager gradients may be meant for Python, and their loop has no steps
    first_finding(SHORT_PROGRAMS[kind](program()).record(way, trials=0), kind)


@pytest.mark.newest
@pytest.mark.parametrize(("kind", "way"), each_way(LONG_PROGRAMS))
def test_a_trial_bears_a_suspicion_out(program, kind, way):
    trial = first_finding(LONG_PROGRAMS[kind](program(LONG)).record(way), kind).trial
    assert trial.after < 0.7 * trial.before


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


def test_a_variable_of_no_layer_is_blamed_where_it_was_made(program):
    p = program()
    with nbtfdbg.record() as recording:
        weights = [p.tf.Variable(p.tf.zeros((8, 8))) for _ in range(2)]
        for x in np.split(p.x, SHORT):
            with p.tf.GradientTape() as tape:
                loss = p.tf.reduce_mean(p.tf.square(p.tf.tanh(x @ weights[0]) @ weights[1] - x))
            silent_programs.descend(lambda: 0.1)(zip(tape.gradient(loss, weights), weights))
    assert "tf.Variable" in first_finding(recording, "identical_units").source.text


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


def test_a_layer_unfrozen_without_compiling_is_tried(program):
    p = silent_programs.rings(p := program(LONG), p.dense(units=6, bias_initializer="zeros"))
    p.model.layers[0].trainable = False
    with nbtfdbg.record() as recording:
        p.by_fit()
        p.model.layers[0].trainable = True
        p.model.fit(p.plan.x, p.plan.y, verbose=0)
    finding = first_finding(recording, "stale_step")
    assert (finding.step, "p.model.fit" in finding.source.text) == (LONG, True)
    assert finding.trial.after < finding.trial.before


def test_a_frozen_phase_before_fine_tuning_is_healthy(program):
    p = silent_programs.rings(p := program(LONG), p.dense(units=6))
    p.model.layers[0].trainable = False
    with nbtfdbg.record() as recording:
        p.by_fit()
        p.model.layers[0].trainable, p.optimizer = True, p.keras.optimizers.Adam(0.05)
        p.by_fit()
    assert recording.status == "HEALTHY"


@pytest.mark.newest
def test_validation_on_another_scale_is_seen_behind_batch_normalisation(program):
    p = program(LONG)
    body = [p.layers.BatchNormalization(momentum=0.8), *p.dense()]
    recording = p.classify(body, valid=(p.x[:200] * 4 + 9, p.y[:200])).record("fit")
    assert first_finding(recording, "scaled_differently").trial.after < 0.2


@pytest.mark.newest
def test_weight_decay_that_wipes_the_weights_needs_no_trial(program):
    p = program(LONG)
    p.classify(optimizer=p.keras.optimizers.Adam(0.002, weight_decay=250.0))
    assert "50% off" in first_finding(p.record("fit", trials=0), "optimizer_setting").message


@pytest.mark.newest
def test_units_that_dropout_parts_too_late(program):
    p = program(LONG)
    body = [*p.dense(kernel_initializer="ones"), p.layers.Dropout(0.05)]
    recording = p.classify(body, optimizer=p.keras.optimizers.Adam(0.005)).record("fit")
    assert "slow to part" in first_finding(recording, "identical_units").message


@pytest.mark.newest
@pytest.mark.parametrize("way", WAYS)
def test_the_input_of_a_recurrent_layer_is_its_whole_sequence(program, way):
    p = program(LONG)
    sequences = np.repeat(p.x[:, None], 2, 1) * 200 + 3000
    finding = first_finding(
        p.classify([p.layers.SimpleRNN(12)], sequences).record(way), "unscaled_input"
    )
    assert finding.trial.after < 0.5 * finding.trial.before


def test_a_poisson_loss_is_no_cross_entropy(program):
    p = program()
    counts = p.rng.poisson(np.exp(p.targets / 2)).astype("float32")
    assert p.head("softplus", 1, counts, "poisson").record("fit").status == "HEALTHY"


def padded_targets(p):
    rows = np.eye(4, dtype="float32")[p.y] * (p.x[:, :1] < 0.5)
    return p.head("softmax", 4, rows, "categorical_crossentropy")


def few_of_many_classes(p):
    y = np.searchsorted(np.sort(p.targets[:, 0])[::8], p.targets[:, 0])
    return p.head(None, 82, y, p.entropy, valid=(p.x[:40], y[:40]))


def other_id_for_padding(p):
    words = np.concatenate([p.rng.integers(1, 40, (len(p.x), 2)), np.full((len(p.x), 8), 49)], 1)
    return p.classify([p.layers.Embedding(50, 4), p.layers.Flatten()], words)


def one_at_a_time(p):
    return p.head("sigmoid", 1, p.yes, "binary_crossentropy", fit={"batch_size": 1})


def well_prepared(p):
    return silent_programs.pretrained_on(p, 100)


@pytest.mark.newest
@pytest.mark.parametrize(
    "make",
    [padded_targets, few_of_many_classes, other_id_for_padding, one_at_a_time, well_prepared],
)
def test_what_only_looks_like_a_fault(program, make):
    assert make(program()).record("fit").status == "HEALTHY"


def test_inputs_are_tried_on_the_scale_of_a_pretrained_base(program):
    finding = silent_programs.pretrained_on(program(), 25_000).record("fit").findings[0]
    assert (finding.kind, finding.trial.change) == (
        "missing_preprocessing",
        "With the inputs * 255",
    )


def test_a_batch_normalisation_of_one_example(program):
    p = program(1)
    p.classify([p.layers.BatchNormalization(), *p.dense()], fit={"batch_size": 1})
    (finding,) = p.record("fit", trials=0).findings
    assert finding.kind == "normalised_to_nothing" and "a batch of one" in finding.message


@pytest.mark.newest
def test_the_biases_of_attention_are_no_identical_units(program):
    p = program()
    inputs = p.keras.Input((8, 1))
    attended = p.layers.MultiHeadAttention(2, 4)(inputs, inputs)
    block = p.keras.Model(inputs, p.layers.LayerNormalization()(attended))
    recording = p.classify([block, p.layers.Flatten()], p.x[..., None]).record("fit", trials=0)
    assert [each.kind for each in recording.findings] == ["normalised_to_nothing"]
    assert "identical_units" not in [each.kind for each in recording.notes]


@pytest.mark.newest
@pytest.mark.parametrize("activation", [None, "sigmoid"])
def test_swapped_arguments_are_blamed_where_the_loss_is_called(program, activation):
    p = program(4)
    with nbtfdbg.record(trials=0) as recording:
        entropy = p.keras.losses.BinaryCrossentropy(from_logits=activation is None)
        p.head(activation, 1, p.yes, lambda y, z: entropy(z, y)).by_tape()
    finding = first_finding(recording, "bad_labels")
    assert "entropy(z, y)" in finding.source.text and "labels=" not in finding.fix


@pytest.mark.newest
def test_a_schedule_is_blamed_where_it_was_made(program):
    with nbtfdbg.record() as recording:
        silent_programs.decayed(program(LONG)).by_fit()
    finding = first_finding(recording, "learning_rate_schedule")
    assert finding.source.text.startswith("schedule =") and "decay_steps=1," in finding.message


@pytest.mark.newest
def test_padding_that_the_model_itself_adds_is_tried_in_front(program):
    p = silent_programs.padded(program(LONG))
    words = ["ash", "elm", "fir", "oak"]
    tokens = p.layers.TextVectorization(output_sequence_length=10, vocabulary=words)
    model = p.keras.Sequential([p.keras.Input((), dtype="string"), tokens, p.model])
    model.compile(p.optimizer, p.entropy)
    with nbtfdbg.record() as recording:
        model.fit(p.tf.constant(np.array(words)[p.y]), p.y, verbose=0)
    assert first_finding(recording, "unmasked_padding").trial.after == 0


@pytest.mark.newest
def test_a_gated_layer_that_forgets_is_not_told_to_become_one(program):
    p = program()
    x = p.rng.normal(size=(len(p.x), 41, 8)).astype("float32")
    p.classify([p.layers.LSTM(4)], x, optimizer=p.sgd(0.3))
    finding = first_finding(p.record("fit", trials=0), "vanishing_gradient")
    assert "41 steps" in finding.message and "return_sequences" in finding.fix


def test_a_rate_of_dropout_changed_too_late_is_stale(program):
    p = (p := program()).classify([*p.dense(), dropout := p.layers.Dropout(0.3)])
    p.model.compile(p.optimizer, p.entropy)
    with nbtfdbg.record() as recording:
        p.model.fit(p.x, p.y, verbose=0)
        dropout.rate = 0.1
        p.model.fit(p.x, p.y, verbose=0)
    assert "from 0.3 to 0.1" in first_finding(recording, "stale_step").message


def test_a_metric_that_cannot_move_stops_training_early(program, keras):
    p = program()
    stopper = keras.callbacks.EarlyStopping("accuracy", mode="max", patience=1)
    p.head(
        *("sigmoid", 1, p.yes, "binary_crossentropy"),
        compile={"metrics": [keras.metrics.Accuracy()]},
        fit={"epochs": 5, "callbacks": [stopper]},
    )
    message = first_finding(p.record("fit"), "misleading_metric").message
    assert "exactly equal" in message and "after 2 of 5 epochs" in message


def test_a_callback_that_looks_the_wrong_way(program, keras):
    p = program()
    with nbtfdbg.record(trials=0) as recording:
        stopper = keras.callbacks.EarlyStopping("loss", mode="max", patience=1)
        p.classify(fit={"epochs": 5, "callbacks": [stopper]}).by_fit()
    assert "EarlyStopping" in first_finding(recording, "callback_direction").source.text


def test_a_fit_that_was_interrupted_has_its_callbacks_checked(program, keras):
    def interrupt(epoch, logs):
        if epoch == 3:
            raise KeyboardInterrupt

    p, impatient = program(), keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)
    with pytest.raises(KeyboardInterrupt), nbtfdbg.record(trials=0) as recording:
        slower = keras.callbacks.ReduceLROnPlateau("loss", 0.5, mode="max", patience=1)
        p.classify(fit={"epochs": 5, "callbacks": [slower, impatient]}).by_fit()
    assert "ReduceLROnPlateau" in first_finding(recording, "callback_direction").source.text


def test_a_split_after_a_shuffle_leaks(program):
    p = program().classify()
    data = p.tf.data.Dataset.from_tensor_slices((p.x, p.y)).shuffle(1000, seed=0)
    p.model.compile(p.optimizer, p.entropy)
    with nbtfdbg.record() as recording:
        training, validation = data.skip(128).batch(32), data.take(128).batch(32)
        p.model.fit(training, validation_data=validation, epochs=3, verbose=0)
    first_finding(recording, "leaked_validation")


@pytest.mark.parametrize("ending", ["dropout", "average"])
def test_what_follows_the_last_activation(program, ending):
    p = program()
    last = p.layers.Dropout(0.4) if ending == "dropout" else p.op(lambda x: 0.9 * x + 0.025)
    p.train(
        [*p.dense(), *p.dense("softmax", units=4), last], p.y, "sparse_categorical_crossentropy"
    )
    found = [each.kind for each in p.record("fit", trials=0).findings]
    assert found == (["excessive_dropout"] if ending == "dropout" else [])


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


@pytest.mark.keras3
def test_a_variable_that_keras_does_not_track(program, keras):
    p = program()

    class Own(keras.layers.Layer):
        def build(self, shape):
            self.w = p.tf.Variable(p.tf.eye(8))

        def call(self, x):
            return x @ self.w

    with nbtfdbg.record(trials=0) as recording:
        p.classify([Own(), *p.dense()]).by_fit()
    assert "tf.Variable" in first_finding(recording, "untrained_variables").source.text


def test_a_generator_cannot_reach_the_real_examples(program, keras):
    p, tf = program(), program().tf
    generator = keras.Sequential([keras.Input((3,)), *p.dense("tanh", units=8)])
    critic = keras.Sequential([keras.Input((8,)), *p.dense(None, units=1)])
    with nbtfdbg.record() as recording:
        for real in np.split(p.x * 40 + 128, SHORT):
            with tf.GradientTape() as tape:
                fake = generator(tf.random.normal((32, 3)))
                loss = tf.reduce_mean(critic(fake) - critic(tf.constant(real)))
            weights = [*generator.trainable_variables, *critic.trainable_variables]
            silent_programs.descend(lambda: 1e-4)(zip(tape.gradient(loss, weights), weights))
    assert "-1 to 1" in first_finding(recording, "generator_range").message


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


def test_attention_is_told_the_axis_of_its_softmax(program):
    p = program()
    pooling = [p.op(p.tf.nn.softmax), p.layers.Flatten()]
    p.classify([p.layers.Reshape((4, 2)), p.layers.Dense(1), *pooling])
    assert "axis=1" in first_finding(p.record("fit"), "softmax_axis").fix


def test_padding_that_is_forgotten_needs_no_trial(program):
    p = silent_programs.padded(program())
    p.optimizer = p.sgd(0.001)
    with nbtfdbg.record(trials=0) as recording:
        p.by_fit()
    first_finding(recording, "unmasked_padding")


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
def test_a_hidden_softmax_before_a_dropout_is_no_gate(program):
    p = program(LONG)
    p.classify([*p.dense("softmax", units=64), p.layers.Dropout(0.1)], optimizer=p.sgd(0.3))
    first_finding(p.record("fit"), "hidden_activation")


@pytest.mark.newest
def test_logits_would_not_mend_a_cross_entropy_for_quantities(program):
    p = program()
    recording = p.head(None, 1, p.targets, "binary_crossentropy").record("fit", trials=0)
    kinds = {each.kind for each in recording.findings}
    assert kinds and "logits_as_probabilities" not in kinds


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
