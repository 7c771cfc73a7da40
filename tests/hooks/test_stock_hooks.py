import json
import types

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import MonitoredSession, SessionWrapper, hooks, tf
from nbtfdbg.hooks import StepHookTrigger, StopCriteria, Stopper, stoppers, triggers


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(triggers, "time", clock)
    monkeypatch.setattr(stoppers, "time", clock)
    return clock


@pytest.fixture
def train(clock):
    """Runs a step a second, whose loss is the value fed, until told to stop. Gives the count."""
    x = tf.placeholder(tf.float32, [], name="x")
    tf.losses.add_loss(tf.identity(x, "loss"))
    tf.summary.scalar("fed", x)
    step = tf.train.get_or_create_global_step()
    advance = step.assign_add(1)

    def train(*given, values=range(7), start=0, wrap=False):
        scaffold = tf.train.Scaffold(init_fn=lambda _, session: step.load(start, session))
        session = MonitoredSession(tf.train.ChiefSessionCreator(scaffold), () if wrap else given)
        with SessionWrapper(session, given) if wrap else session as session:
            for count, value in enumerate(values):
                if session.should_stop():
                    return count
                clock.now += 1
                session.run(advance, {x: value})
        return len(values)

    return train


def scalars(folder):
    events = [e for path in folder.glob("events*") for e in tf.train.summary_iterator(path)]
    return [(e.step, v.tag, v.simple_value) for e in events for v in e.summary.value]


def fired(trigger, steps, clock):
    found = []
    for step in steps:
        clock.now += 1
        if trigger.should_trigger_for_step(step):
            found.append((step, trigger.update_last_trigger(step)))
    return found


def test_triggers(clock):
    by_step = StepHookTrigger(3, start_step=4)
    copy = by_step.copy()
    assert fired(by_step, [0, 3, 5, 6, 6, 8, 10, 12], clock) == [(6, None), (10, (3, 4))]
    assert (by_step.last_trigger_step(), copy.last_trigger_step()) == (10, None)
    by_step.reset()
    assert by_step.last_trigger_step() is None
    by_time = hooks.TimeHookTrigger(2, start_step=1)
    assert fired(by_time, [0, 1, 2, 3, 3, 3, 3], clock) == [(1, None), (3, (2, 2))]
    assert [step for step, _ in fired(StepHookTrigger(0), [5, 5, 6], clock)] == [5, 6]
    assert fired(hooks.NoHookTrigger(), range(3), clock) == []
    for kind in StepHookTrigger, hooks.TimeHookTrigger, hooks.SecondOrStepTimer:
        with pytest.raises(ValueError, match="zero or more"):
            kind(-1)


class Sampling(hooks.TriggeredHook):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.seen = []

    def fetches(self, graph):
        return "loss:0"

    def on_first_trigger(self, run_context):
        self.seen.append("first")

    def on_trigger(self, step, elapsed, run_values, session):
        self.seen.append((step, elapsed and elapsed.steps, run_values.results))


def test_a_triggered_hook(train):
    shared = StepHookTrigger(3)
    on_last, default, no_end = Sampling(shared), Sampling(), Sampling(StepHookTrigger(4), False)
    train(on_last, default, no_end)
    assert on_last.seen == ["first", (0, None, 0), (3, 3, 3), (6, 3, 6)]
    assert default.seen == ["first", (0, None, 0), (7, 7, 6)]
    assert no_end.seen == ["first", (0, None, 0), (4, 4, 4)]
    assert shared.last_trigger_step() is None


def test_stock_hooks_need_no_monitored_session_and_add_no_runs_to_a_recording(train):
    sampling = Sampling(StepHookTrigger(2))
    with nbtfdbg.record() as recording:
        assert train(sampling, hooks.StopAtStepHook(num_steps=4), start=1, wrap=True) == 4
    assert sampling.seen == ["first", (2, None, 1), (4, 2, 3)]
    assert [run.step for run in recording.runs[-4:]] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "hook", [Sampling(), Stopper(StopCriteria())], ids=["triggered", "stopper"]
)
def test_the_lack_of_a_global_step_shows_at_once(hook):
    with pytest.raises(RuntimeError, match="needs a global step"):
        MonitoredSession(hooks=[hook])


def test_nan_checker(train, caplog):
    values = [1, np.inf, np.nan, 1]
    with pytest.raises(hooks.NanLossDuringTrainingError, match="loss holds NaN"):
        train(hooks.NaNChecker(["loss"]), values=values)
    assert train(hooks.NaNChecker(["loss:0"], fail_on_nan=False), values=values) == 3
    assert "loss:0 holds NaN" in caplog.text


@pytest.mark.parametrize(
    ("criteria", "count"),
    [
        (StopCriteria.steps(3), 3),
        (StopCriteria(12, restart_counting=False), 2),
        (StopCriteria.none(), 12),
        (StopCriteria(max_seconds=4), 4),
        (StopCriteria(abs_loss_change_tol=0.5, max_step_below_tol=2), 8),
        (StopCriteria(rel_loss_change_tol=0.02, max_step_below_tol=1), 3),
    ],
)
def test_stop_criteria(train, criteria, count):
    losses = [100, 99, 98.9, 98.8, 50, 49.9, 49.8, 49.7, 40, 30, 20, 10]
    assert train(Stopper(criteria), values=losses, start=10) == count


def test_stopping_by_epochs():
    epoch = tf.Variable(5, collections=[tf.GraphKeys.GLOBAL_EPOCH, tf.GraphKeys.GLOBAL_VARIABLES])
    advance = epoch.assign_add(1)
    with MonitoredSession(hooks=[Stopper(StopCriteria(None, max_epochs=2))]) as session:
        assert [(session.run(advance), session.should_stop()) for _ in "ab"] == [(6, 0), (7, 1)]


def test_tensor_logger(train, capsys):
    train(hooks.TensorLogger({"a": "x", "b": "loss:0"}), values=[4, 5])
    train(hooks.TensorLogger(["x"], formatter=lambda values: f"<{values['x']}>"), values=[6])
    assert capsys.readouterr().out == "a = 4.0, b = 4.0\na = 5.0, b = 5.0 (1.000 s)\n<6.0>\n"


def test_loss_and_rate_loggers(train, capsys, tmp_path):
    train(hooks.LossLogger(summary_dir=tmp_path / "loss"), values=[4, 5])
    train(hooks.LossLogger(formatter=lambda *given: str(given), loss="x:0"), values=[6])
    train(hooks.StepRateLogger(summary_dir=tmp_path / "rate"), values=range(11))
    assert capsys.readouterr().out.splitlines() == [
        "step = 0, loss = 4",
        "step = 1, loss = 5 (1.000 s)",
        "(None, 0, 6.0)",
        "Steps/Sec: 1",
    ]
    assert scalars(tmp_path / "loss") == [(0, "Loss", 4), (1, "Loss", 5)]
    assert scalars(tmp_path / "rate") == [(10, "Steps/Sec", 1)]
    with pytest.raises(ValueError, match="summary_dir"):
        hooks.LossLogger(log=False)


def test_timeline_hook(train, tmp_path):
    train(hooks.TimelineHook(tmp_path / "new", pretty_json=True, trigger=StepHookTrigger(4)))
    paths = sorted((tmp_path / "new").iterdir())
    assert [path.name for path in paths] == ["trace0.json", "trace4.json"]
    names = {event["name"] for event in json.loads(paths[1].read_text())["traceEvents"]}
    assert "AssignAddVariableOp" in names and "\n" in paths[1].read_text()


def test_summary_saver(train, tmp_path):
    train(hooks.SummarySaver(tmp_path, StepHookTrigger(4)))
    assert scalars(tmp_path) == [(0, "fed", 0), (4, "fed", 4), (7, "fed", 6)]


def test_checkpoint_saver(train, tmp_path):
    hook = hooks.CheckpointSaver(tmp_path, StepHookTrigger(4), checkpoint_base_name="m")
    train(hook)
    assert {path.stem for path in tmp_path.glob("*.index")} == {"m-1", "m-5", "m-7"}
    assert hook.priority == 1000 and "global_step" in (tmp_path / "graph.pbtxt").read_text()
    with pytest.raises(RuntimeError, match="0 savers"), tf.Graph().as_default():
        session, step = tf.Session(), tf.train.get_or_create_global_step()
        session.run(step.initializer)
        SessionWrapper(session, [hooks.CheckpointSaver(tmp_path)]).run(step)


def test_tf_train_suggests_the_hooks():
    with pytest.raises(AttributeError, match=r"tf\.train\.StopAtStepHook"):
        tf.train.StopAtStepsHook  # noqa: B018
