"""Risks on the embedded runtime. `tests/engines/` has them on TensorFlow and Keras."""

import json
import re
import runpy
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from support.risky_programs import OBJECTIVES, expected, trained

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.diagnosis.risks import proving, search
from nbtfdbg.graph import registry
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.kernels import functions
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common.elementwise import UNARY, define
from nbtfdbg.ops.common.hazards import Hazard
from nbtfdbg.runs.handles import held
from nbtfdbg.views.report import as_json, page

ROWS = np.random.default_rng(0).uniform(1, 2, (40, 4, 3)).astype("float32")


def recorded(fetches, feeds, steps=6, **options):
    """`feeds` gives those of a step."""
    with tf.Session() as session, nbtfdbg.record(**options) as recording:
        session.run(tf.global_variables_initializer())
        for step in range(steps):
            session.run(fetches, feeds(step))
    return recording


def of_rows(function, **options):
    x = tf.placeholder(tf.float32, [None, 3], name="x")
    return recorded(tf.reduce_sum(function(x)), lambda step: {x: ROWS[step]}, **options)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_risk_is_on_its_line_with_a_witness_and_its_guarded_twin_has_none(name):
    recording, (line, words) = trained("embedded", name), expected(name)
    first = recording.risks[0]
    assert (first.kind, first.source.lineno, recording.status) == ("risk", line, "HEALTHY")
    assert words in first.message and first.fix
    for risk in recording.risks:
        assert risk.witness.nonfinite and risk.witness.step == risk.step
        assert all(np.isfinite(array).all() for array in risk.witness.feeds.values())
    guarded = trained("embedded", name, guard=True)
    assert guarded.risks == [] and guarded.caveats == []


@pytest.mark.parametrize("name", ["log_of_softmax", "masked_mean", "variational", "angle"])
def test_a_loss_that_is_not_fetched_has_the_risks_of_its_gradient(name):
    first = trained("embedded", name, fetches_loss=False).risks[0]
    assert (first.source.lineno, expected(name)[1] in first.message) == (expected(name)[0], True)


@pytest.mark.parametrize("name", ["log_of_softmax", "where_after_dividing", "angle", "focal"])
def test_a_program_has_no_risk_once_its_edit_is_made(name, tmp_path):
    (risk,) = trained("embedded", name).risks
    assert "hardly move" in risk.confirmation
    (tmp_path / "edited.py").write_text(risk.edit.text)
    assert runpy.run_path(str(tmp_path / "edited.py"))["trained"]("embedded", name).risks == []


def test_an_epsilon_on_a_draw_is_no_edit_but_a_risk_at_the_other_end():
    assert trained("embedded", "gumbel_noise").risks[0].edit is None
    noise = tf.log(-tf.log(tf.random_uniform([4], seed=1) + 1e-5))
    (risk,) = recorded(noise, lambda step: {}).risks
    assert "draws just under 1" in risk.message


def test_each_shared_fault_is_foreseen(shared):
    command = [sys.executable, shared / "accept/risks.py", shared / "faults"]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert re.fullmatch(r"(\d+) of \1 faults foreseen\n", output)


def test_only_who_asks_for_risks_waits_for_them_and_only_once():
    with mock.patch.object(search, "ReplayedStep", wraps=search.ReplayedStep) as step:
        recording = of_rows(tf.log)
        recording.assert_healthy()
        assert (recording.status, recording.findings, recording.notes) == ("HEALTHY", [], [])
        assert repr(recording) and not step.called
        assert len(recording.risks) == 1 and "1 risk (" in str(recording) and step.call_count == 1


def test_assert_healthy_warns_of_a_search_that_failed(guarded, tmp_path):
    recording = of_rows(tf.log)
    with mock.patch.object(search, "Ranges", side_effect=MemoryError):
        recording.save(tmp_path / "saved")
    for each in recording, nbtfdbg.open(tmp_path / "saved"):
        each.assert_healthy()
        with pytest.warns(RuntimeWarning, match="not searched for risks"):
            each.assert_healthy(risks=True)


def test_the_steps_after_an_ignored_fault_are_searched():
    x = tf.placeholder(tf.float32, [None, 3], name="x")
    metric = tf.sqrt(x[0, 0] - 0.5, name="metric")
    fetches = tf.reduce_sum(tf.log(x)), metric
    recording = recorded(fetches, lambda n: {x: ROWS[n] * (1 if n else 0.1)}, ignore="metric")
    assert "Log" in [each.op_type for each in recording.risks]


def test_an_interrupted_search_is_made_again():
    recording = of_rows(tf.log)
    with mock.patch.object(proving, "faults_in", side_effect=KeyboardInterrupt):
        with pytest.raises(KeyboardInterrupt):
            recording.risks  # noqa: B018
        assert recording.status == "HEALTHY"
    assert [risk.op for risk in recording.risks] == ["Log"]


def test_a_search_that_fails_or_runs_out_of_work_says_so_and_changes_no_status(guarded):
    with mock.patch.object(search, "suspects_in", side_effect=ValueError("a slip")):
        broken = of_rows(tf.log)
        assert broken.risks == [] and "not searched for risks" in broken.caveats[0]
    with mock.patch.multiple(proving, _WORK=0, _FEWEST_REPLAYS=0):
        starved = of_rows(tf.rsqrt)
        assert starved.risks == [] and "before it had cleared Rsqrt" in starved.caveats[0]
    assert broken.status == starved.status == "HEALTHY"


def test_a_new_op_needs_only_its_definition():
    hazard = Hazard(lambda x: x <= 0.5, "{0} is too small", Fix("check_domain"))
    with mock.patch.dict(registry._DEFINITIONS):
        define("LogOfExcess", UNARY, lambda x: functions.log(x - 0.5), hazards=[hazard])
        (risk,) = of_rows(lambda x: apply("LogOfExcess", x)).risks
        assert risk.op_type == "LogOfExcess" and "is too small" in risk.details[-1]
        assert of_rows(lambda x: apply("LogOfExcess", x + 0.6)).risks == []


def test_data_keeps_its_sign_and_settings_their_values():
    x, keep = tf.placeholder(tf.float32, [None, 3]), tf.placeholder(tf.float32, [])
    spread = tf.placeholder(tf.float32, [3])
    total = tf.reduce_sum(tf.log1p(x) + tf.sqrt(x) / keep / spread)
    assert recorded(total, lambda n: {x: ROWS[n], keep: 0.5, spread: ROWS[0, 0]}).risks == []


def test_weights_grow_also_where_the_data_is_a_constant():
    logits = tf.matmul(tf.constant(ROWS[0]), tf.Variable(ROWS[1, :3]))
    loss = -tf.reduce_mean(tf.log(tf.nn.softmax(logits))[:, 0])
    (risk,) = recorded([loss, tf.train.AdamOptimizer().minimize(loss)], lambda step: {}).risks
    assert "once the logits" in risk.message


def test_a_mask_that_is_fed_as_infinities_may_cover_a_row():
    x, mask = (tf.placeholder(tf.float32, [4, 3], name=name) for name in ("x", "mask"))
    closed = np.tile([0, 0, -np.inf], (4, 1))
    (risk,) = recorded(tf.nn.softmax(x + mask), lambda n: {x: ROWS[n], mask: closed}).risks
    assert "if an example in mask:0 is all -inf" in risk.message


def test_a_margin_that_closes_has_the_step_on_which_it_is_gone():
    width = tf.Variable(1.0, name="width")
    loss = width / 2
    fetches = [loss, tf.log(width), tf.train.GradientDescentOptimizer(0.02).minimize(loss)]
    (risk,) = recorded(fetches, lambda step: {}, steps=20).risks
    steps = int(re.search(r"that takes about (\d+) more steps", risk.details[0])[1])
    arrival = recorded(fetches, lambda step: {}, steps=120).findings[0].step
    assert "`width`" in risk.message and arrival - 1 <= risk.step + steps <= 1.2 * arrival


def test_noise_has_a_margin_and_no_date():
    (risk,) = of_rows(tf.log, steps=40).risks
    assert re.fullmatch(r"Now the least of x:0 is 1[.\d]*, and the op fails at 0.", risk.details[0])


@pytest.mark.parametrize("factor, added, has_risk", [(1.02, 0, True), (1, 20, False)])
def test_a_variable_that_compounds_overflows_and_one_that_adds_up_does_not(factor, added, has_risk):
    total = tf.Variable(1000.0, name="total")
    risks = recorded(total.assign(total * factor + added), lambda step: {}, steps=20).risks
    assert len(risks) == has_risk
    for risk in risks:  # log(3.4e38 / 1486) / log(1.02) is 4,111
        assert "grows by 2% a step" in risk.details[0] and "about 4,100 more" in risk.details[0]
        assert risk.witness.nonfinite and risk.growth.tensor == "total:0"


def test_an_op_that_has_failed_is_no_risk_and_a_failed_card_shows_none():
    x = tf.placeholder(tf.float32, [None, 3], name="x")
    failing = tf.log(x[:, 0])
    other = 1 / x[:, 1]
    recording = recorded([failing, other], lambda n: {x: ROWS[n] * [n < 4, 1, 1]})
    assert [(risk.op, risk.step) for risk in recording.risks] == [(other.op.name, 3)]
    assert recording.status == "FAILED" and "risk (" not in str(recording)
    assert "would make +Inf" in page(held(recording), "run")


@pytest.mark.parametrize("ignore", ["risk", "Log"])
def test_ignore_applies(ignore):
    recording = of_rows(tf.log, ignore=ignore)
    assert recording.risks == [] and recording.caveats == []
    recording.assert_healthy(risks=True)


def test_a_test_and_a_command_can_fail_on_risks(tmp_path):
    with pytest.raises(AssertionError, match=r"(?s)RISK at step 5 of 6: Log would .*Try"):
        of_rows(tf.log).assert_healthy(risks=True)
    script = tmp_path / "train.py"
    script.write_text(
        "from nbtfdbg import tf\nx = tf.placeholder(tf.float32, [2])\n"
        "tf.Session().run(tf.log(x), {x: [1, 2]})\n"
    )
    for options, status, words in ([], 0, "1 risk ("), (["--fail-on-risks"], 3, "RISK at"):
        command = [sys.executable, "-m", "nbtfdbg", "run", *options, script]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == status and words in result.stdout


@pytest.mark.parametrize("name", ["log_of_softmax", "root_of_each_error", "attention"])
def test_a_file_the_json_and_the_report_keep_risks_and_witnesses(name, tmp_path):
    recording = trained("embedded", name)
    recording.save(tmp_path / "run.nbtfdbg")
    opened = nbtfdbg.open(tmp_path / "run.nbtfdbg")
    (risk,), (kept,) = recording.risks, opened.risks
    assert (kept.message, kept.fix, kept.step) == (risk.message, risk.fix, risk.step)
    assert kept.witness.nonfinite == risk.witness.nonfinite
    (listed,) = json.loads(as_json(held(opened)))["risks"]
    assert listed["source"]["line"] == risk.source.lineno
    assert listed["witness"]["condition"] in risk.message
    assert re.search(r"1 risk \(<span[^>]*>risky_programs.py", page(held(opened), "run"))


def test_a_risk_exports_its_witness(tmp_path):
    script = trained("embedded", "masked_mean").risks[0].export(tmp_path / "risk.py")
    (mask,) = (x for x in np.load(script.with_suffix(".npz")).values() if set(x.flat) <= {0, 1})
    assert not mask.any(axis=-1).all()


def test_a_loaded_model_needs_one_run(tmp_path):
    counts = tf.placeholder(tf.float32, [None, 3], name="counts")
    shares = tf.divide(counts, tf.reduce_sum(counts, 1, keepdims=True), name="shares")
    scores = tf.log(tf.nn.softmax(tf.matmul(counts, tf.constant(ROWS[0, :3]))), name="scores")
    with tf.Session() as session:
        outputs = {"shares": shares, "scores": scores}
        tf.saved_model.simple_save(session, str(tmp_path / "model"), {"counts": counts}, outputs)
    model = nbtfdbg.load(tmp_path / "model")
    with nbtfdbg.record() as recording:
        model.signatures["serving_default"](counts=ROWS[1])
    assert [risk.op for risk in recording.risks] == ["shares", "scores"]
