"""Every rule on Keras's `fit` and on an eager loop."""

import numpy as np
import pytest
from support import silent_programs
from support.silent_programs import LONG, LONG_PROGRAMS, SHORT, SHORT_PROGRAMS
from support.silent_verdicts import WAYS, first_finding

import nbtfdbg
from nbtfdbg.diagnosis.training.check import RULES

# Every op of TensorFlow 2 runs. `never_in_training_mode` is what this is there.
ONLY_TF1 = {"update_never_runs"}
TESTED_APART = {
    *("stale_step", "misleading_metric", "generator_range"),
    *("callback_direction", "leaked_validation"),
    *("unrelated_labels", "loss_not_falling"),
}


def each_way(kinds):
    """Every kind under `fit`. Eager loops take longer, so the suite has every sixth."""
    return [
        pytest.param(kind, way, marks=pytest.mark.sweep if way == "eager" and number % 6 else ())
        for number, kind in enumerate(kinds)
        for way in ("fit", "eager")
    ]


def test_every_rule_has_a_program():
    assert {*SHORT_PROGRAMS, *LONG_PROGRAMS, *ONLY_TF1, *TESTED_APART} == set(RULES)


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


def test_a_variable_of_no_layer_is_blamed_where_it_was_made(program):
    p = program()
    with nbtfdbg.record() as recording:
        weights = [p.tf.Variable(p.tf.zeros((8, 8))) for _ in range(2)]
        for x in np.split(p.x, SHORT):
            with p.tf.GradientTape() as tape:
                loss = p.tf.reduce_mean(p.tf.square(p.tf.tanh(x @ weights[0]) @ weights[1] - x))
            silent_programs.descend(lambda: 0.1)(zip(tape.gradient(loss, weights), weights))
    assert "tf.Variable" in first_finding(recording, "identical_units").source.text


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
