"""The objectives whose risks lean most on what an engine gives: its feeds, draws and shapes."""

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
