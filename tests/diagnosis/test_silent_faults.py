import importlib
import re
from pathlib import Path

import numpy as np
import pytest
from support import silent_scripts
from support.silent_scripts import FAULTY, HEALTHY, SGD, STEPS, Script

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.diagnosis.training.graph_model import loss_of, model_of
from nbtfdbg.diagnosis.training.model import LossKind, Optimizer
from nbtfdbg.diagnosis.training.registry import RULES
from nbtfdbg.diagnosis.training.rules import units
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.handles import held
from nbtfdbg.runs.spans import ReplayedRun
from nbtfdbg.views import card_html, card_text
from nbtfdbg.views.card import card_of

ROOT = Path(__file__).resolve().parents[2]


def faulty(name, **options):
    return FAULTY[name][-1](Script(**options))


def kinds(findings):
    return [finding.kind for finding in findings]


@pytest.fixture
def own_rules():
    before = dict(RULES)
    yield
    RULES.clear()
    RULES.update(before)


@pytest.mark.parametrize("name", FAULTY)
def test_the_cause_comes_first_with_its_line(name):
    kind, op, _ = FAULTY[name]
    recording = faulty(name).record()
    finding = recording.findings[0]
    assert (finding.kind, finding.op[: len(op)]) == (kind, op)
    assert finding.source.filename == silent_scripts.__file__
    assert recording.caveats == []


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_twin_has_no_finding(name):
    recording = HEALTHY[name][-1](Script()).record()
    assert (recording.findings, recording.caveats) == ([], [])


def test_every_rule_has_a_row_in_the_manual_and_every_script_a_twin():
    manual = (ROOT / "docs/silent-faults.md").read_text()
    assert {kind for kind, *_ in FAULTY.values()} <= {kind for kind, _ in HEALTHY.values()}
    assert set(re.findall(r"^\| `(\w+)` \| [^|]+ \| [^|]+ \|$", manual, re.MULTILINE)) == set(RULES)


def test_a_suspicion_is_a_note():
    recording = HEALTHY["labels that are noise"][-1](Script(steps=60)).record()
    assert kinds(recording.notes) == ["loss_not_falling"]
    assert recording.findings == []


@pytest.mark.parametrize(
    "name", ["column minus row", "eight sigmoids", "heavy decay", "labels swapped"]
)
def test_the_loss_need_not_be_fetched(name):
    assert faulty(name).without_fetching_the_loss().record().findings[0].kind == FAULTY[name][0]


def test_symptoms_follow_their_cause_and_repeats_are_grouped():
    cause, symptom = faulty("large weights").record(trials=0).findings
    assert kinds([cause, symptom]) == ["initial_weights", "saturated_units"]
    assert (cause.op, symptom.op) == ("fc0/w", "Tanh")
    assert "fc1/w" in cause.details[0] and "Tanh_1" in symptom.details[0]


def test_symptoms_fold_under_the_cause_whose_fix_works():
    (cause,) = faulty("large weights").record().findings
    assert cause.kind == "initial_weights" and cause.trial.after < cause.trial.before / 2
    assert any("symptom" in each and "Tanh is saturated" in each for each in cause.details)


@pytest.mark.parametrize(("step", "after"), [(0, []), (15, ["squashed_logits"])])
def test_only_the_steps_before_a_nan_are_judged(step, after):
    script = faulty("softmax twice")
    script.xs[step, 0, 0] = np.nan
    assert kinds(script.record().findings) == ["nonfinite", *after]


def test_a_single_step_is_not_judged():
    recording = faulty("softmax twice", steps=1).record()
    assert recording.findings == []
    assert "not checked" in card_of(held(recording)).summary


@pytest.mark.parametrize("name", ["eight sigmoids", "negative biases", "one class", "tiny rate"])
def test_four_replays_and_the_statistics_of_fetches_are_enough(name, monkeypatch):
    recording, replayed, trace = faulty(name).record(), [], ReplayedRun.trace
    archive, runs = held(recording).store.archive, list(held(recording).runs)
    archive.take(runs)
    archive.thin(runs)
    monkeypatch.setattr(ReplayedRun, "trace", lambda run: replayed.append(run) or trace(run))
    assert kinds(recording.findings) == kinds(recording.findings) == [FAULTY[name][0]]
    assert [run.step for run in replayed] == [0, STEPS // 2, STEPS - 2, STEPS - 1]


def test_runs_without_values_are_passed_over():
    recording = faulty("round", steps=200).record(memory_budget=200_000)
    (finding,) = recording.findings
    assert (finding.kind, finding.step) == ("no_gradient", 0)  # the first step is a survivor
    with pytest.raises(LookupError, match="memory budget"):
        recording.runs[2].tensor("loss")
    recording = faulty("round").record(memory_budget=0)
    assert recording.findings == []
    assert any("not checked for silent faults" in caveat for caveat in recording.caveats)


def test_a_growing_recording_is_judged_anew():
    script = faulty("tiny rate")
    with nbtfdbg.record() as recording, tf.Session() as session:
        session.run(tf.global_variables_initializer())
        found = []
        for _ in range(10):
            session.run(script.calls[0], {x: arrays[0] for x, arrays in script.feeds.items()})
            found.append(len(recording.findings))
    assert found == [0] * 9 + [1]


def test_an_imported_graph_needs_no_collections_or_lines():
    script = faulty("moving mean")
    graph_def, names = tf.get_default_graph().as_graph_def(), [x.name for x in script.calls[0]]
    script.feeds = {x.name: arrays for x, arrays in script.feeds.items()}
    start = tf.global_variables_initializer().control_inputs
    tf.reset_default_graph()
    tf.import_graph_def(graph_def, name="")
    with nbtfdbg.record() as recording, tf.Session() as session:
        session.run([op.name for op in start])
        for step in range(STEPS):
            session.run(names, {x: arrays[step] for x, arrays in script.feeds.items()})
    assert [(f.kind, f.op) for f in recording.findings] == [("update_never_runs", "keep_up")]


@pytest.mark.parametrize(
    ("ignore", "left"),
    [
        ("saturated_units", ["fc0/w"]),
        (["initial_weights", "Tanh:0"], ["Tanh_1"]),
        (["fc0", "saturated_units"], ["fc1/w"]),
    ],
)
def test_findings_are_ignored_by_kind_op_or_scope(ignore, left):
    recording = faulty("large weights").record(ignore=ignore, trials=0)
    assert [finding.op for finding in recording.findings] == left
    (caveat,) = recording.caveats
    assert caveat.startswith("Findings were ignored")


def test_the_steps_after_an_ignored_nan_are_judged():
    script = Script()
    script.xs[0, 0, 0] = np.nan
    features = tf.cast(tf.cast(script.x, tf.int32) % 5, tf.float32)
    script.fit(script.entropy(tf.nn.softmax(script.logits(features))))
    assert kinds(script.record(trials=0).findings) == ["nonfinite"]
    assert "squashed_logits" in kinds(script.record(ignore="x", trials=0).findings)


def test_steps_that_an_ignored_nan_spoiled_are_not_healthy():
    script = Script()
    script.xs[1, 0, 0] = np.nan
    recording = script.classify().record(ignore="x")
    assert recording.status == "PARTLY CHECKED"
    assert "kept 22 more runs from the check for silent faults" in recording.caveats[0]


def test_steps_with_an_ignored_infinite_loss_are_not_healthy():
    script = Script()
    loss = script.entropy(script.logits(script.hidden()))
    script.fit(loss - tf.log(tf.stop_gradient(0 * loss), name="penalty"))
    recording = script.record(ignore="penalty")
    assert (recording.status, recording.findings) == ("PARTLY CHECKED", [])
    assert "kept 23 more runs" in recording.caveats[0]


def test_a_loop_with_handwritten_gradients_is_told_why_it_was_not_judged():
    script = Script()
    w = script.weights((8, 1))
    errors = script.x @ w - script.targets
    script.loop(w.assign_sub(0.001 * tf.matmul(script.x, errors, transpose_a=True)))
    assert "3 training steps with automatic gradients" in card_of(held(script.record())).summary


def test_what_cannot_be_ignored_is_pointed_out():
    script = Script().classify()
    assert "'dead_unit'" in script.record(ignore="dead_unit").caveats[0]
    with pytest.raises(TypeError, match="ignore takes"):
        script.record(ignore=[3])


def test_the_model_is_worked_out_from_the_graph(own_rules):
    seen = []  # the evidence, whose traces keep the model's values usable
    nbtfdbg.silent_rule("keeps_evidence")(seen.append)
    script = Script()
    tf.Variable(0.0, trainable=False, name="fixed")
    loss = script.entropy(script.logits(script.hidden(act=tf.tanh)))
    assert script.fit(loss, SGD(0.25)).record().findings == []
    model = seen[0].model
    layers = [(v.name, x.unit_axis, x.fan_in, x.is_hidden) for v, x in model.layers.items()]
    assert layers == [("fc0/w", -1, 8, True), ("out/w", -1, 16, False)]
    assert [value.name for value in model.inputs] == ["x:0"]
    assert [op.name for op in model.activations] == ["Tanh"]
    (output,) = model.outputs
    assert (output.loss_kind, output.sign) == (LossKind.SPARSE_SOFTMAX, 1)
    assert (output.predictions.array.shape, output.labels.name) == ((32, 4), "y:0")
    assert {v.name for v in model.trainable} == {"fc0/w", "fc0/b", "out/w", "out/b"}
    rates = {variable: each.learning_rate for variable, each in model.optimizers.items()}
    assert rates == dict.fromkeys(model.trainable, 0.25)
    assert [variable.name for variable in model.frozen] == ["fixed"]


def test_rules_take_the_optimizer_from_the_model(monkeypatch):
    def told(sample):
        model = model_of(sample)
        optimizer = Optimizer(sample.run.graph.get_operation_by_name("train"), 0.125, (), (), True)
        return model._replace(optimizers=dict.fromkeys(model.optimizers, optimizer))

    monkeypatch.setattr("nbtfdbg.diagnosis.training.keras_model.model_of", told)
    finding = faulty("huge rate").record().findings[0]
    assert finding.op == "train"
    assert finding.fix == "Lower the learning rate from 0.125 tenfold or more."


@pytest.mark.parametrize(("name", "expected"), [("cost", "cost:0"), ("total", "accuracy:0")])
def test_the_plotted_loss_is_a_scalar_named_like_one_or_else_the_first(name, expected):
    script = Script(steps=1)
    losses = tf.square(script.x, name="losses")
    fetches = [losses, tf.reduce_max(losses, name="accuracy"), tf.reduce_sum(losses, name=name)]
    assert loss_of(held(script.loop(fetches).record()).runs[-1].series).name == expected


@pytest.mark.parametrize(("steps", "found"), [(9, []), (10, ["schedule_never_advances"])])
def test_a_mistake_that_needs_a_trend_waits_for_ten_steps(steps, found):
    assert kinds(faulty("step not counted", steps=steps).record().findings) == found


def test_a_keras_user_is_told_what_to_change_in_keras():
    keras = pytest.importorskip("keras", reason="Keras is not installed")
    script = Script()
    layers = [keras.layers.Dense(n, "relu", kernel_initializer="zeros") for n in (16, 1)]
    model = keras.Sequential([keras.Input((8,)), *layers])
    model.compile("sgd", "mse")
    with nbtfdbg.record() as recording:
        model.fit(script.xs.reshape(-1, 8), script.ts.reshape(-1, 1), shuffle=False, verbose=0)
    (finding,) = (each for each in recording.findings if each.kind == "identical_units")
    assert 'kernel_initializer="glorot_uniform"' in finding.fix


def test_a_user_adds_a_rule(own_rules, guarded):
    @nbtfdbg.silent_rule("wide_inputs")
    def wide_inputs(evidence):
        assert len(evidence.losses) == STEPS and evidence.graph is tf.get_default_graph()
        yield "x", f"{evidence.values('x:0')[-1].shape} on {evidence.steps[-1]}", "Narrow them."

    @nbtfdbg.silent_rule("broken")
    def broken(evidence):
        return evidence.values("missing")

    recording = Script().classify(optimizer=SGD(0.3)).record()
    (finding,) = recording.findings
    assert (finding.kind, finding.op, finding.message) == ("wide_inputs", "x", "(32, 8) on 23")
    assert "broken could not be applied" in recording.caveats[0]
    with pytest.raises(ValueError, match="kind of its own"):
        nbtfdbg.silent_rule(broken)


def test_a_users_rule_replaces_a_built_in_one_that_is_imported_later(own_rules):
    own = nbtfdbg.silent_rule("dead_units")(lambda evidence: None)
    importlib.reload(units)
    assert RULES["dead_units"].check is own
    with pytest.raises(ValueError, match="kind of its own"):
        nbtfdbg.silent_rule("risk")


def test_a_rule_that_lacks_values_is_named(own_rules):
    @nbtfdbg.silent_rule("needy")
    def needy(evidence):
        raise NotKeptError("its batches were not kept")

    (caveat,) = Script().classify().record().caveats
    assert caveat == "The rule needy could not be applied: its batches were not kept."


def test_the_card_tells_a_silent_fault_or_what_was_checked():
    card = card_of(held(faulty("round").record()))
    assert card_text.render(card).startswith("SILENT FAULT from step 0 of 24: No gradient")
    assert "--ignore no_gradient" in card_html.render(card)
    tf.reset_default_graph()
    summary = card_of(held(Script().classify().record())).summary
    assert f"{len(RULES)} rules" in summary and "24 steps" in summary
