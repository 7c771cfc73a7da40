"""A loop that runs very long, or until it is interrupted, stays within the recording's memory."""

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.runs import memory
from nbtfdbg.runs.handles import held
from nbtfdbg.runtime.observer import GRAPH_WATCHERS, Observer
from nbtfdbg.views.queries.places import first_place

PASSES = 3000


@pytest.fixture
def little_room(monkeypatch):
    """With it, a budget of 1 MB has room for some dozens of passes."""
    monkeypatch.setattr(memory, "_LEAST_FOR_STATISTICS", 0)


class Interrupter(Observer):
    """Stands for Ctrl-C in a loop. A timer's could come in a finalizer, where Python drops it."""

    wants_statistics = True

    def statistics(self, tables):
        if any(table.iteration == (100,) for table in tables):
            raise KeyboardInterrupt


def summing_roots(limit, negative_at):
    def body(i, total):
        root = tf.sqrt(1.0 - 2.0 * tf.cast(tf.equal(i, negative_at), tf.float32), name="root")
        return i + 1, tf.add(total, root, name="total")

    return tf.while_loop(lambda i, _: i < limit, body, [0, 0.0], name="loop")[1]


def test_a_long_loop_keeps_its_first_and_last_passes(little_room, tmp_path):
    limit, calls = tf.placeholder(tf.int32, []), tf.Variable(0)
    fetches, session = [summing_roots(limit, -1), calls.assign_add(1)], tf.Session()
    session.run(calls.initializer)
    with nbtfdbg.record(memory_budget=10**6) as live:
        assert [session.run(fetches, {limit: n})[0] for n in (2, PASSES, 3)] == [2, PASSES, 3]
    live.save(tmp_path / "saved.nbtfdbg")
    for recording in live, nbtfdbg.open(tmp_path / "saved.nbtfdbg"):
        before, long, after = recording.runs
        assert sum(map(memory.table_bytes, held(long).tables)) < 10**5
        assert [long.stats("loop/total", at).max for at in (0, 5, -1)] == [1, 6, PASSES]
        assert long.stats(fetches[0]).max == PASSES
        with pytest.raises(KeyError, match="middle passes are not kept"):
            long.stats("loop/total", PASSES // 2)
        with pytest.raises(LookupError, match="larger memory_budget"):
            long.tensor(fetches[0])
        assert [run.tensor(fetches[1]) for run in (before, after)] == [1, 3]
        assert recording.findings == []
        assert ["too long for the memory budget in 1 " in c for c in recording.caveats] == [True]


def test_a_nan_late_in_a_long_loop_is_named_with_its_pass(little_room):
    total = summing_roots(PASSES, 2000)
    with nbtfdbg.record(memory_budget=10**6) as recording:
        tf.Session().run(total)
    (finding,) = recording.findings
    assert (finding.op, finding.iteration) == ("loop/root", (2000,))
    assert "larger memory_budget" in finding.fix


def test_an_interrupt_leaves_the_session_and_the_recording_usable():
    limit = tf.placeholder(tf.int32, [])
    total, session = summing_roots(limit, -1), tf.Session()
    tf.add_to_collection(GRAPH_WATCHERS, Interrupter)
    with nbtfdbg.record() as recording:
        session.run(total, {limit: 2})
        with pytest.raises(KeyboardInterrupt):
            session.run(total, {limit: 10**7})
        assert first_place(held(recording)).run is held(recording.runs[0])
        assert session.run(total, {limit: 3}) == 3
    assert recording.findings == []
    with pytest.raises(LookupError, match="was interrupted"):
        recording.runs[1].tensor(total)
    assert recording.runs[2].tensor(total) == 3
    assert np.float32(1e-20) * np.float32(1e-20) > 0  # denormals are no longer flushed
