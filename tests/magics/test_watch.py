"""`%tfwatch`."""

import weakref

import pytest
from IPython.core.error import UsageError

from nbtfdbg.engines.activation import watches
from nbtfdbg.magics import progress, watch
from nbtfdbg.runs.handles import held
from nbtfdbg.runtime.observer import watchers

MODEL = """\
import numpy as np
x = tf.placeholder(tf.float32, name="x")
loss, sess = tf.reduce_sum(tf.log(x)), tf.Session()
"""
HEALTHY, FAULTY = "sess.run(loss, {x: 2});", "for value in 1, 0, 1: sess.run(loss, {x: value})"


@pytest.fixture
def run(shell, capsys, monkeypatch):
    """Gives all that a cell printed."""

    def run(cell):
        shell.run_cell(cell, store_history=True)
        return "".join(capsys.readouterr())

    monkeypatch.setattr(progress.Progress, "patience", 0)
    monkeypatch.setattr(progress.Progress, "interval", 0)
    assert run("%tfwatch on") == run(MODEL) == ""
    return run


def test_only_a_cell_with_a_finding_shows_a_card_and_each_has_its_own_runs(shell, run):
    with pytest.raises(UsageError, match="No cell"):
        shell.run_line_magic("tfwatch", "last")
    assert run(HEALTHY) == run("") == run("y = 1") == ""
    assert "FAILED" not in run(HEALTHY + "1 / 0")
    for _ in range(2):
        output = run(FAULTY)
        assert output.count("FAILED at step 1 of 3") == 1 and "In[3]:3" in output
        assert "FAILED at step 1: Log" in output and "rec = %tfwatch last" in output
    assert run(HEALTHY) == run("rec = %tfwatch last") == ""
    assert [each.feeds["x:0"] for each in shell.user_ns["rec"].runs] == [1, 0, 1]
    assert run("%tfwatch") == "%tfwatch is on.\n"
    assert run("%tfwatch off") == run(FAULTY) == run("%tfwatch off") == ""
    assert not watchers and not watches() and run("%tfwatch") == "%tfwatch is off.\n"


def test_a_cell_that_runs_no_step_keeps_the_recording_open(run):
    (before,) = watches()
    run("y = 1")
    assert watches() == (before,)


def test_tfrun_records_alone_and_a_captured_cell_still_shows_its_card(shell, run):
    shell.user_ns["watchers"] = watchers
    output = run(f"%%tfrun\nassert len(watchers) == 1\n{FAULTY}")
    assert output.count("FAILED at step 1 of 3") == 1 and "%tfwatch" not in output
    assert "FAILED at step 1 of 3" in run(f"%%capture\n{FAULTY}")
    run("%unload_ext nbtfdbg")
    assert not watchers and run(FAULTY) == ""
    run("%load_ext nbtfdbg")


def test_options_hold_for_every_cell(run):
    run("%tfwatch on --ignore Log")
    assert run(FAULTY) == ""
    run("%tfwatch on --stop")
    for _ in range(2):
        output = run(FAULTY)
        assert "FAILED at step 1 of 2" in output and "The cell raised FaultError" in output
    assert "go with `%tfwatch on`" in run("%tfwatch off --stop")


def test_all_cells_together_keep_to_the_budget(shell, run):
    run("%tfwatch on --memory 16MB")
    stores = []
    for number in range(12):
        stores.append(weakref.ref(watches()[0].store))
        run(f"for n in range(20): sess.run(loss, {{x: np.full(40_000, n + {number % 2})}})")
        alive = [store().memory.value_bytes for store in stores if store() is not None]
        assert sum(alive) <= (1 - watch._SHARE) * 16e6  # the next cell has the rest
    kept = shell.magics_manager.registry["DebuggerMagics"].watcher.kept
    assert [held(each).store for each in kept] == [stores[8](), stores[10]()]
