"""HEALTHY needs every run checked, and a finding or a note says only what is so."""

import contextlib

import numpy as np
import pytest
from support.models import regression

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.runtime.observer import unwatched


def reopened(recording, folder):
    recording.save(folder / "run.nbtfdbg")
    return nbtfdbg.open(folder / "run.nbtfdbg")


@pytest.mark.parametrize(
    ("values", "error", "status"),
    [
        ([], None, "NO RUNS"),
        ([1], None, "HEALTHY"),
        ([1, 0], None, "FAILED"),
        ([1], KeyError("mine"), "STOPPED"),
        ([1], KeyboardInterrupt(), "INTERRUPTED"),
    ],
)
def test_the_status_and_the_text_are_the_cards_and_are_saved(values, error, status, tmp_path):
    x = tf.placeholder(tf.float32, [])
    logs, session = tf.log(x), tf.Session()
    with contextlib.suppress(type(error)), nbtfdbg.record() as recording:
        for value in values:
            session.run(logs, {x: value})
        if error is not None:
            raise error
    opened = reopened(recording, tmp_path)
    assert (recording.status, opened.status) == (status, status)
    assert str(recording) == recording._repr_mimebundle_()["text/plain"]
    assert str(recording).startswith(status)
    assert str(opened).splitlines()[0] == str(recording).splitlines()[0]


def test_runs_that_compute_nothing_earn_nothing():
    with nbtfdbg.record() as recording:
        tf.Session().run(tf.no_op())
    assert recording.status == "PARTLY CHECKED" and "Nothing was checked" in str(recording)


def test_an_interrupted_run_that_the_program_went_on_from_is_not_checked(tmp_path):
    def press_ctrl_c():
        raise KeyboardInterrupt

    session = tf.Session()
    with nbtfdbg.record() as recording:
        with pytest.raises(KeyboardInterrupt):
            session.run(tf.py_func(press_ctrl_c, [], tf.float32))
        session.run(tf.constant(1.0))
    for each in recording, reopened(recording, tmp_path):
        assert each.status == "PARTLY CHECKED" and "in the 1 of 2 runs" in str(each)
        assert each.caveats == ["Run 0 was interrupted, so not all of it was checked."]


def test_a_loop_whose_steps_cannot_be_replayed_is_partly_checked():
    model = regression(width=512)
    with nbtfdbg.record(memory_budget=0) as recording:
        for step in range(6):
            model.step(step)
    assert recording.status == "PARTLY CHECKED"
    assert "was not checked for silent faults" in recording.caveats[0]
    assert "takes 3 training steps" not in str(recording)


@pytest.mark.parametrize(("number", "op_type"), [(0.0, "Log"), (np.nan, "Const")])
def test_a_fetch_that_needs_no_feed_is_checked_too(number, op_type):
    with nbtfdbg.record() as recording:
        tf.Session().run(tf.reduce_sum(tf.log(tf.constant([1.0, number]))))
    assert ([finding.op_type for finding in recording.findings], recording.notes) == ([op_type], [])


def test_a_variable_spoiled_between_runs_did_not_have_nan_already():
    w, session = tf.Variable(1.0, name="w"), tf.Session()
    session.run(w.initializer)
    with nbtfdbg.record() as recording:
        session.run(w * 2)
        with unwatched():
            session.run(w.assign(np.nan))
        session.run(w * 2)
    (finding,) = recording.findings
    assert (finding.kind, finding.op) == ("nonfinite", "w")
    assert "already" not in finding.message and "outside the steps" in finding.message


def test_a_string_that_is_no_number_is_an_error_finding():
    text = tf.placeholder(tf.string)
    with nbtfdbg.record() as recording, pytest.raises(tf.errors.InvalidArgumentError):
        tf.Session().run(tf.string_to_number(text), {text: ["1.5", "n/a"]})
    (finding,) = recording.findings
    assert (finding.kind, finding.op_type) == ("error", "StringToNumber")
    assert "n/a" in finding.message


def test_an_infinity_that_goes_straight_into_an_update_is_explained():
    w, x = tf.Variable(1.0), tf.placeholder(tf.float32, [])
    session = tf.Session()
    session.run(w.initializer)
    with nbtfdbg.record() as recording:
        session.run(w.assign_add(tf.log(x)), {x: 0})
    assert [finding.op_type for finding in recording.findings] == ["Log"]


def test_a_block_that_raises_is_not_called_a_cell():
    with contextlib.suppress(KeyError), nbtfdbg.record() as recording:
        tf.Session().run(tf.constant(1.0))
        raise KeyError("mine")
    assert "The block raised KeyError" in str(recording)


def test_an_ignored_finding_does_not_hide_its_like():
    w, v = tf.Variable(np.nan, name="w"), tf.Variable(np.nan, name="v")
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    with nbtfdbg.record(ignore="w") as recording:
        session.run(w * 2), session.run(v * 2)
    assert [(each.kind, each.op) for each in recording.findings] == [("nonfinite_at_start", "v")]


def test_an_overflow_is_not_taken_for_the_aftermath_of_an_ignored_nan():
    x, session = tf.placeholder(tf.float32, []), tf.Session()
    with nbtfdbg.record(ignore="root") as recording:
        session.run(tf.sqrt(x, name="root"), {x: -1})
        session.run(tf.square(x, name="square"), {x: 1e31})
    assert [each.op for each in recording.findings] == ["square"]
