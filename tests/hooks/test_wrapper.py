import pytest

import nbtfdbg
from nbtfdbg import Hook, SessionWrapper, tf
from nbtfdbg.hooks import SessionRunArgs
from nbtfdbg.runtime.observer import Observer
from nbtfdbg.runtime.options import observed


class Asking(Hook):
    def __init__(self, args, stop=False):
        self.args, self.stop, self.seen = args, stop, []

    def before_run(self, run_context):
        return self.args

    def after_run(self, run_context, run_values):
        self.seen.append(run_values)
        if self.stop:
            run_context.request_stop()


@pytest.fixture
def session():
    with tf.Session(graph=tf.Graph()) as session:
        x = tf.placeholder(tf.float32, [], name="x")
        tf.add(x, 1.0, name="plus")
        tf.multiply(x, 3.0, name="times")
        yield session


def test_nested_wrappers_make_one_recorded_run(session):
    inner, outer = Asking(SessionRunArgs("times:0"), stop=True), Asking(None)
    wrapper = SessionWrapper(SessionWrapper(session, [inner, inner]), [outer])
    with nbtfdbg.record() as recording:
        assert wrapper.run({"a": "plus:0"}, {"x:0": 2}) == {"a": 3}
    assert len(recording.runs) == 1
    assert [values.results for values in inner.seen + outer.seen] == [6, None]
    assert wrapper.should_stop()
    wrapper.reset_should_stop()
    assert not wrapper.should_stop()


def test_watchers_reach_the_executor_through_wrappers_and_hooks(session):
    seen = []

    class Names(Observer):
        wants_values = True

        def after_op(self, op, iteration, outputs):
            seen.append(op.name)

    hook = Asking(SessionRunArgs(None, options=observed(tf.RunOptions(timeout_in_ms=7), Names)))
    options = tf.RunOptions(trace_level=1)
    wrapper = SessionWrapper(SessionWrapper(session, [hook]), [Hook()])
    wrapper.run("plus:0", {"x:0": 2}, observed(options, Names))
    assert seen.count("plus") == 2
    assert hook.seen[0].options == tf.RunOptions(trace_level=1, timeout_in_ms=7)
    assert options == tf.RunOptions(trace_level=1)


def test_a_tensor_fed_by_a_hook_and_the_caller_is_refused(session):
    feeds = {session.graph.get_tensor_by_name("x:0"): 2}
    wrapper = SessionWrapper(session, [Asking(SessionRunArgs(None, feeds))])
    assert wrapper.run("plus:0") == 3
    with pytest.raises(RuntimeError, match="x:0 is fed"):
        wrapper.run("plus:0", {"x:0": 2})
