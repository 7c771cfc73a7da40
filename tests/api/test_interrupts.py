"""Ctrl-C at any moment, or twice in a row, leaves a recording whole."""

import gc

import numpy as np
import pytest
from support.interrupts import sweep

import nbtfdbg
from nbtfdbg import tf
from nbtfdbg.runs.handles import held
from nbtfdbg.runtime.observer import watchers

# Python swallows an interrupt that comes in a finalizer.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


class Model:
    """A zero in its data spoils its weights."""

    def __init__(self, width=2):
        self.width = width
        self.x = tf.placeholder(tf.float32, [width], name="x")
        self.w = tf.Variable(np.ones(width, np.float32), name="w")
        self.loss = tf.reduce_sum(self.w * tf.log(self.x, name="logs"), name="loss")
        self.train = tf.train.GradientDescentOptimizer(0.1).minimize(self.loss)
        self.session = tf.Session()

    def start(self):
        self.session.run(self.w.initializer)

    def step(self, value):
        self.session.run([self.loss, self.train], {self.x: np.full(self.width, value)})

    def recorded(self, values):
        self.start()
        with nbtfdbg.record() as recording:
            for value in values:
                self.step(value)
        return recording


def told(recording):
    return [(finding.op, finding.step) for finding in recording.findings]


def assert_whole(recording, findings, path):
    assert told(recording) == findings
    assert [run.index for run in recording.runs] == list(range(len(recording.runs)))
    assert [run.step for run in recording.runs] == list(range(len(recording.runs)))
    recording.save(path)
    opened = nbtfdbg.open(path)
    assert (told(opened), opened.status) == (findings, recording.status)
    assert str(opened).startswith(recording.status)
    # Nothing of ours is left switched on: denormal numbers count, and NumPy warns.
    assert np.float32(1e-38) / np.float32(10) > 0 and np.geterr()["divide"] == "warn"


def test_in_a_run_after_the_fault(tmp_path):
    model = Model()

    def trial(interrupter):
        model.start()
        with nbtfdbg.record() as recording:
            model.step(2), model.step(0)
            interrupter.run(lambda: model.step(3))
            model.step(4)
        assert_whole(recording, [("logs", 1)], tmp_path / "run")
        assert recording.runs[-1].feeds["x:0"][0] == 4

    sweep(trial, 30)


def test_in_the_faulty_run(tmp_path):
    model = Model()

    def trial(interrupter):
        model.start()
        with nbtfdbg.record() as recording:
            model.step(2)
            interrupter.run(lambda: model.step(0))
            model.step(3)
        is_spoiled = not np.isfinite(model.session.run(model.w)).all()
        assert_whole(recording, [("logs", 1)] if is_spoiled else [], tmp_path / "run")

    sweep(trial, 40)


def test_while_the_budget_drops_and_archives_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("nbtfdbg.runs.memory._LEAST_FOR_STATISTICS", 0)
    monkeypatch.setattr("nbtfdbg.runs.archive.CHUNK", 4)
    model = Model(width=1024)

    def trial(interrupter):
        model.start()
        with nbtfdbg.record(memory_budget=40_000) as recording:
            for value in (2, 3, 0):
                model.step(value)
            interrupter.run(lambda: [model.step(value) for value in range(4, 14)])
            for value in range(14, 34):
                model.step(value)
        assert_whole(recording, [("logs", 2)], tmp_path / "run")
        assert recording.findings[0].run.tensor("x")[0] == 0
        store = held(recording).store
        assert store.archive.end and store.memory.dropped_runs
        counted, store._is_torn = store.memory.value_bytes, True
        store.catch_up()
        assert store.memory.value_bytes == counted

    sweep(trial, 25)


def test_as_the_recording_begins_and_ends(tmp_path):
    model = Model()

    def trial(interrupter):
        model.start()
        interrupter.run(lambda: model.recorded([]))
        assert watchers == []
        assert_whole(model.recorded([2, 0]), [("logs", 1)], tmp_path / "run")

    sweep(trial, 20)


@pytest.mark.parametrize("values", [[2, 3, 4, 0, 5], [2, 3, 4, 5]])
def test_in_the_verdict(values):
    model = Model()
    expected = str(model.recorded(values))

    def trial(interrupter):
        recording = model.recorded(values)
        interrupter.run(lambda: recording.findings)
        assert str(recording) == expected

    sweep(trial, 30)


def test_in_a_save(tmp_path):
    recording, path = Model().recorded([2, 0]), tmp_path / "run"
    recording.save(path)

    def trial(interrupter):
        interrupter.run(lambda: recording.save(path))
        assert told(nbtfdbg.open(path)) == [("logs", 1)]
        assert_whole(recording, [("logs", 1)], path)

    sweep(trial, 30)
    gc.collect()  # a zip file that was left half open complains, and should do so here
