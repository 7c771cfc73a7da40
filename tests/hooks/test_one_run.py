"""The rules of `SessionWrapper`."""

import pytest
from support.hooks import Noting, raising, stop

import nbtfdbg
from nbtfdbg import SessionWrapper, tf
from nbtfdbg.hooks import SessionRunArgs


@pytest.fixture
def session():
    x = tf.placeholder_with_default(1.0, [], name="x")
    tf.add(x, 1.0, name="plus")
    tf.identity((count := tf.Variable(0)).assign_add(1), name="bump")
    session = tf.Session()
    session.run(count.initializer)
    return session


def count_of(session):
    return session.run(tf.global_variables()[0])


def test_order_context_and_results(session):
    log = []
    low = Noting("low", log, SessionRunArgs({"a": ["plus:0", "bump"]}), priority=-1)
    first, second = Noting("first", log), Noting("second", log, SessionRunArgs("bump:0"))
    high = Noting("high", log, priority=5)
    wrapper, feeds = SessionWrapper(session, [low, first, second, high]), {"x:0": 2}
    assert wrapper.run(("bump:0", ["bump:0", "bump"]), feeds) == (1, [1, None])
    order = ["high", "first", "second", "low"]
    assert log == [f"{name}.{call}" for call in ("before", "after") for name in order]
    assert [hook.values[0].results for hook in (low, first, second)] == [{"a": [3, None]}, None, 1]
    assert low.values[0].run_metadata is high.values[0].run_metadata
    (context,) = {hook.contexts[0] for hook in (low, first, second, high)}
    assert context.original_args == (("bump:0", ["bump:0", "bump"]), feeds, None)
    assert context.session is session and count_of(session) == 1


def test_hooks_change_from_the_next_run_and_get_no_other_calls(session):
    log = []
    late = Noting("late", log)

    def swap(_):
        wrapper.add_hooks([late])
        wrapper.remove_hooks([early, Noting("unknown", log)])

    early = Noting("early", log, before=swap)
    with SessionWrapper(session, [early]) as wrapper:
        wrapper.run("plus")
        wrapper.run("plus")
    assert log == ["early.before", "early.after", "late.before", "late.after"]


def test_disabling_is_a_switch_that_reaches_inner_wrappers(session):
    log = []
    wrapper = SessionWrapper(SessionWrapper(session, [Noting("in", log)]), [Noting("out", log)])
    wrapper.disable_hooks()
    wrapper.disable_hooks()
    assert wrapper.run("plus:0") == 2 and not log
    wrapper.enable_hooks()
    wrapper.run("plus:0")
    assert log == ["out.before", "in.before", "in.after", "out.after"]


def test_a_stop_is_advice_and_cancels_nothing(session):
    log, inner = [], SessionWrapper(session)
    wrapper = SessionWrapper(inner, [Noting("a", log, before=stop), Noting("b", log)])
    assert wrapper.run("bump:0") == 1 and len(log) == 4
    assert wrapper.should_stop() and inner.should_stop() and wrapper.run("bump:0") == 2
    wrapper.reset_should_stop()
    assert not wrapper.should_stop()
    inner.check_stop = lambda: True
    assert wrapper.should_stop()


@pytest.mark.parametrize(("callback", "calls"), [("before", 2), ("after", 5)])
def test_an_error_skips_the_other_callbacks_and_loses_the_stop(session, callback, calls):
    log = []
    failing = Noting("b", log, **{callback: raising(KeyError())})
    wrapper = SessionWrapper(session, [Noting("a", log, before=stop), failing, Noting("c", log)])
    with pytest.raises(KeyError):
        wrapper.run("bump")
    assert len(log) == calls and not wrapper.should_stop()


def test_closing(session, monkeypatch):
    closes, log = [], []
    wrapper = SessionWrapper(session, [Noting("a", log)])
    assert (wrapper.session, wrapper.graph, wrapper.target) == (session, session.graph, "")
    session.close()
    assert not wrapper.closed
    monkeypatch.setattr(session, "close", lambda: closes.append(1) or 1 / 0)
    wrapper.close()
    wrapper.close()
    wrapper.reset_should_stop()
    assert wrapper.closed and wrapper.should_stop() and closes == [1]
    with pytest.raises(RuntimeError, match="closed"):
        wrapper.run("plus")
    assert not log


def test_two_hooks_may_not_feed_one_tensor(session):
    hooks = [Noting(name, [], SessionRunArgs(None, {"x:0": 2})) for name in "ab"]
    with pytest.raises(RuntimeError, match="x:0"):
        SessionWrapper(session, hooks).run("bump")
    assert count_of(session) == 0


def test_options_are_merged_into_a_copy(session):
    def options(watched, **fields):
        watches = {"debug_tensor_watch_opts": [{"node_name": name} for name in watched]}
        return tf.RunOptions(debug_options=watches, **fields)

    flags = {"output_partition_graphs": True, "report_tensor_allocations_upon_oom": True}
    own = options(
        "a", trace_level=1, inter_op_thread_pool=2, experimental={"collective_graph_key": 4}
    )
    added = [
        options("b", trace_level=3, timeout_in_ms=9, experimental={"collective_graph_key": 8}),
        options("c", inter_op_thread_pool=1, timeout_in_ms=5, **flags),
    ]
    hooks, before = [Noting("", [], SessionRunArgs(None, None, each)) for each in added], str(own)
    SessionWrapper(session, hooks).run("plus", options=own)
    assert str(own) == before
    assert hooks[0].values[0].options == options(
        "abc",
        trace_level=3,
        timeout_in_ms=9,
        inter_op_thread_pool=2,
        experimental={"collective_graph_key": 4},
        **flags,
    )


def test_only_options_turn_tracing_on(session):
    wrapper = SessionWrapper(session)
    assert wrapper.run_with_metadata("plus:0") == (2, tf.RunMetadata())
    value, metadata = wrapper.run_with_metadata("plus:0", {"x:0": 4}, tf.RunOptions(trace_level=3))
    assert value == 5 and metadata.step_stats.dev_stats[0].node_stats[-1].node_name == "plus"


def test_a_hook_class_is_not_a_hook(session):
    with pytest.raises(TypeError, match="instance of a hook"):
        SessionWrapper(session, [nbtfdbg.Hook])


def test_a_recording_counts_the_callers_steps_whatever_hooks_add(session):
    hooks = [Noting("", []), Noting("", [])]
    wrapper = SessionWrapper(SessionWrapper(session, hooks[:1]), hooks[1:])
    root = tf.sqrt(session.graph.get_tensor_by_name("x:0"), name="root")
    with nbtfdbg.record() as recording:
        for step in range(6):
            hooks[0].args = SessionRunArgs(root) if step % 2 else None
            hooks[1].args = SessionRunArgs("plus:0") if step % 3 == 2 else None
            wrapper.run("bump:0", {"x:0": 4 - step})
    assert [run.step for run in recording.runs] == list(range(6))
    assert [(finding.op, finding.step) for finding in recording.findings] == [("root", 5)]
