import threading

import pytest
from support.hooks import Noting, raising, stop

from nbtfdbg import MonitoredSession, tf
from nbtfdbg.hooks import RecoverableSession, SessionCreator


def aborted():
    return tf.errors.AbortedError(None, None, "lost")


class Creator(SessionCreator):
    def __init__(self, *errors):
        self.fail, self.sessions = raising(*errors), []

    def create_session(self):
        self.fail()
        self.sessions.append(tf.Session())
        return self.sessions[-1]


def test_recovery_repeats_the_run_and_the_creation(caplog):
    log, creator, one = [], Creator(aborted(), aborted()), tf.constant(1)
    fail = raising(aborted(), tf.errors.UnavailableError(None, None, ""), KeyError())
    flaky = tf.py_func(lambda: fail() or 2.0, [], tf.float64)
    session = RecoverableSession(creator, [Noting("a", log)])
    with pytest.raises(tf.errors.UnknownError):
        session.run(flaky)
    assert log == ["a.before"] * 3 and session.session is creator.sessions[2]
    assert session.run(flaky) == 2 and caplog.text.count("new session") == 4
    with pytest.raises(RuntimeError, match="closed"):
        creator.sessions[0].run(one)
    session.close()
    with pytest.raises(RuntimeError, match="closed"):
        session.run(one)


def test_errors_in_the_stop_check():
    creator = Creator()
    session = RecoverableSession(creator)
    session.check_stop = raising(aborted(), KeyError())
    assert [session.should_stop() for _ in range(3)] == [False, True, False]
    assert len(creator.sessions) == 2


def test_the_life_of_a_session():
    log, variable, graph = [], tf.Variable(3), tf.get_default_graph()

    def use(session, *_):
        assert type(session) is tf.Session and graph.finalized and session.run(variable) == 3

    low = Noting("low", log, begin=tf.no_op, created=use, end=use)
    session = MonitoredSession(hooks=[low, gone := Noting("gone", log, priority=1)])
    assert log == ["gone.begin", "low.begin", "gone.created", "low.created"]
    session.remove_hooks([gone])
    session.add_hooks([Noting("new", log, priority=1)])
    session.disable_hooks()
    session.close()
    assert log[4:] == ["new.end", "low.end"] and session.should_stop() and not graph.finalized
    for again in session.close, lambda: session.run(variable):
        with pytest.raises(RuntimeError, match="closed"):
            again()


def test_an_error_in_end_is_raised_and_the_session_still_closes():
    log = []
    session = MonitoredSession(hooks=[Noting("a", log, end=raising(KeyError())), Noting("b", log)])
    with pytest.raises(KeyError):
        session.close()
    assert log[-1] == "a.end" and session.closed and not session.graph.finalized


def test_a_stopped_session_refuses_to_run_until_it_is_reset():
    one = tf.constant(1)
    with MonitoredSession(hooks=[Noting("", [], before=stop)]) as session:
        assert session.run(one) == 1
        with pytest.raises(RuntimeError, match="should_stop"):
            session.run(one)
        session.reset_should_stop()
        assert session.run(one) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda hooks: MonitoredSession(None, hooks, should_recover=False),
        tf.train.SingularMonitoredSession,
    ],
)
def test_without_recovery(make):
    one = tf.constant(1)
    with (
        pytest.raises(tf.errors.AbortedError),
        make([Noting("", [], before=raising(aborted()))]) as s,
    ):
        s.run(one)


def test_a_hooks_thread_stops_training_through_the_coordinator():
    threads = []

    def start(session, coord):
        threads.append(threading.Thread(target=coord.wait_for_stop))
        threads[0].start()
        coord.register_thread(threads[0])
        coord.request_stop(KeyError())

    session = MonitoredSession(hooks=[Noting("", [], created=start)])
    assert session.should_stop()
    with pytest.raises(KeyError):
        session.close()
    assert not threads[0].is_alive()


def test_a_scaffold_prepares_the_model():
    start = tf.placeholder(tf.int32, [])
    fed, later = tf.Variable(start), tf.Variable(0)
    local = tf.Variable(7, collections=[tf.GraphKeys.LOCAL_VARIABLES])
    assign = later.assign(fed + 1)
    base = tf.train.Scaffold(init_fn=lambda scaffold, session: session.run(assign))
    scaffold = tf.train.Scaffold(init_feed_dict={start: 4}, copy_from_scaffold=base)
    with tf.train.MonitoredTrainingSession(scaffold=scaffold) as session:
        assert session.run([fed, later, local]) == [4, 5, 7]


def test_a_model_that_is_not_ready_is_refused():
    tf.Variable(1, name="forgotten")
    with pytest.raises(RuntimeError, match="uninitialized: forgotten"):
        tf.train.MonitoredTrainingSession(scaffold=tf.train.Scaffold(init_op=tf.no_op()))
    assert not tf.get_default_graph().finalized
    with pytest.raises(ValueError, match="one process"):
        tf.train.MonitoredTrainingSession(is_chief=False)


def test_a_recovery_resumes_from_the_last_checkpoint(tmp_path):
    step = tf.train.get_or_create_global_step().assign_add(1)
    hook, seen = Noting("", []), []
    with tf.train.MonitoredTrainingSession(
        checkpoint_dir=tmp_path, save_checkpoint_steps=2, hooks=[hook]
    ) as session:
        for number in range(5):
            hook.actions = {"before": raising(aborted())} if number == 3 else {}
            seen.append(session.run(step))
    assert seen == [1, 2, 3, 3, 4]
