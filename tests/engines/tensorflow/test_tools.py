"""Wrappers, hooks, the dumper, the tracer and `op_selector` on real TensorFlow."""

import contextlib
import gc
import json
from types import SimpleNamespace

import numpy as np
import pytest

import nbtfdbg
from nbtfdbg import hooks, op_selector
from nbtfdbg.magics.dumps import dumping_to
from nbtfdbg.runs.handles import held
from nbtfdbg.runtime.observer import unwatched

BATCHES = np.random.default_rng(0).uniform(1, 2, (6, 4, 3)).astype(np.float32)
BATCHES[4, 2, 0] = -1


@pytest.fixture(autouse=True)
def _collected():
    """A traced graph keeps the patches for as long as it lives."""
    yield
    gc.collect()


@contextlib.contextmanager
def model(tf, use_resource=True, from_iterator=False):
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, [4, 3], name="x")
        if from_iterator:
            rows = tf.data.Dataset.from_tensor_slices(BATCHES)
            x = tf.data.make_one_shot_iterator(rows).get_next()
        w = tf.Variable(np.ones((3, 2), np.float32), use_resource=use_resource, name="w")
        product = tf.matmul(tf.sqrt(x, name="root"), w, name="product")
        hidden = tf.identity(tf.nn.dropout(product, rate=0.25, seed=1), name="hidden")
        loss = tf.reduce_mean(hidden * hidden, name="loss")
        step = tf.train.get_or_create_global_step()
        train = tf.train.GradientDescentOptimizer(0.01).minimize(loss, step)
        init = tf.global_variables_initializer()
        yield SimpleNamespace(**locals())


def started(m):
    session = m.tf.Session()
    session.run(m.init)
    return session


def training(m, session, count=6):
    return [session.run([m.hidden, m.train], {m.x: batch})[0] for batch in BATCHES[:count]]


NESTINGS = {
    "wrapper": lambda m, root, others: nbtfdbg.DumpingDebugWrapperSession(
        nbtfdbg.SessionWrapper(started(m), others), root
    ),
    "wrapper inside": lambda m, root, others: nbtfdbg.SessionWrapper(
        nbtfdbg.DumpingDebugWrapperSession(started(m), root), others
    ),
    "our monitored": lambda m, root, others: nbtfdbg.MonitoredSession(
        hooks=[nbtfdbg.DumpingDebugHook(root), *others]
    ),
    "their creator": lambda m, root, others: nbtfdbg.MonitoredSession(
        m.tf.train.ChiefSessionCreator(), [nbtfdbg.DumpingDebugHook(root), *others]
    ),
    "their monitored": lambda m, root, others: m.tf.train.MonitoredSession(
        hooks=[nbtfdbg.DumpingDebugHook(root), *others]
    ),
    "around theirs": lambda m, root, others: nbtfdbg.DumpingDebugWrapperSession(
        m.tf.train.MonitoredSession(hooks=others), root
    ),
}


@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize("nesting", NESTINGS)
def test_dumps_in_any_nesting(real_tf, tmp_path, capsys, nesting, is_recorded):
    with model(real_tf, use_resource=is_recorded) as m:
        with started(m) as session:
            plain = training(m, session)
        logger = hooks.LossLogger(loss=m.loss, trigger=hooks.StepHookTrigger(2), trigger_at_end=0)
        with nbtfdbg.record() if is_recorded else contextlib.nullcontext() as recording:
            session = NESTINGS[nesting](m, tmp_path, [logger])
            seen = training(m, session)
            session.close()
    assert np.array(seen).tobytes() == np.array(plain).tobytes()
    assert capsys.readouterr().out.count("loss = ") == 3
    dump = nbtfdbg.open(tmp_path)
    np.testing.assert_allclose(dump.runs[3].tensor("hidden"), plain[3], 1e-6)
    for each in (dump, recording) if is_recorded else (dump,):
        (finding,) = each.findings
        assert (finding.op, finding.step) == ("root", 4)
        assert finding.source.filename.endswith("test_tools.py") and "root" in finding.source.text
    if is_recorded:
        assert (
            held(recording).runs[-6:] == held(finding.run).series.runs[:]
        )  # no read of the step among them


def test_patches_go_when_the_wrapped_session_closes(real_tf, tmp_path):
    before = real_tf.Session._do_run
    with model(real_tf) as m, nbtfdbg.SessionWrapper(started(m)):
        with nbtfdbg.record():
            pass
        assert real_tf.Session._do_run is not before
    assert real_tf.Session._do_run is before


def test_eval_saving_and_errors_in_a_wrappers_block(real_tf, tmp_path):
    with model(real_tf) as m:
        checked, saver = real_tf.check_numerics(m.loss, "loss"), real_tf.train.Saver()
        session = nbtfdbg.DumpingDebugWrapperSession(started(m), tmp_path / "dump")
    with session:
        value = m.product.eval({m.x: BATCHES[0]})
        assert isinstance(checked.eval({m.x: BATCHES[4]}), real_tf.errors.InvalidArgumentError)
        assert real_tf.train.checkpoint_exists(saver.save(session, str(tmp_path / "model")))
    session.close()
    assert real_tf.get_default_session() is None
    dump = nbtfdbg.open(tmp_path / "dump")
    np.testing.assert_allclose(dump.runs[0].tensor("product"), value, 1e-6)
    assert dump.runs[1].error.op.name == checked.op.name


def test_the_end_of_the_data_is_dumped_as_that(real_tf, tmp_path):
    hook, monitored = nbtfdbg.DumpingDebugHook(tmp_path), real_tf.train.MonitoredSession
    with model(real_tf, from_iterator=True) as m, monitored(hooks=[hook]) as session:
        while not session.should_stop():
            session.run(m.train)
    runs = nbtfdbg.open(tmp_path).runs
    assert len(runs) == 7 and type(runs[6].error).__name__ == "OutOfRangeError"
    np.testing.assert_allclose(runs[2].tensor("root"), np.sqrt(BATCHES[2]), 1e-6)


def test_a_replay_that_cannot_be_exact_warns(real_tf, tmp_path):
    tf = real_tf
    with tf.Graph().as_default():
        noise = tf.cond(tf.constant(True), lambda: tf.random_uniform([]), lambda: 0.0)
        with tf.Session() as session, pytest.warns(RuntimeWarning, match="RandomUniform"):
            nbtfdbg.DumpingDebugWrapperSession(session, tmp_path).run(noise)


@pytest.mark.parametrize("theirs", [False, True])
def test_stopping_at_the_first_fault(real_tf, theirs):
    guard = nbtfdbg.StopOnFaultHook()
    monitored = real_tf.train.MonitoredSession if theirs else nbtfdbg.MonitoredSession
    with model(real_tf, from_iterator=True) as m, monitored(hooks=[guard]) as session:
        while not session.should_stop():
            session.run(m.train)
    assert (guard.finding.op, guard.finding.step, len(guard.recording.runs)) == ("root", 4, 5)


def test_stock_hooks_save_resume_and_stop(real_tf, tmp_path):
    for last in (2, 4):
        with model(real_tf) as m:
            real_tf.summary.scalar("loss", m.loss)
            stock = [hooks.StopAtStepHook(num_steps=2), hooks.NanTensorHook(m.loss)]
            stock.append(hooks.TimelineHook(tmp_path, trigger=hooks.StepHookTrigger(1)))
            with hooks.MonitoredTrainingSession(checkpoint_dir=tmp_path, hooks=stock) as session:
                while not session.should_stop():
                    session.run(m.train, {m.x: BATCHES[0]})
            assert not m.graph.finalized
        assert real_tf.train.latest_checkpoint(str(tmp_path)).endswith(f"-{last}")
    events = json.loads((tmp_path / "trace3.json").read_text())["traceEvents"]
    assert any("MatMul" in event["name"] for event in events)
    assert "product" in (tmp_path / "graph.pbtxt").read_text()


def test_a_hidden_write_is_noticed_and_not_recorded(real_tf):
    with model(real_tf) as m, started(m) as session:
        double = m.w.assign(m.w * 2)
        with nbtfdbg.record() as recording:
            session.run(m.product, {m.x: BATCHES[0]})
            with unwatched():
                session.run(double)
            after = session.run(m.product, {m.x: BATCHES[0]})
    assert len(recording.runs) == 2
    np.testing.assert_allclose(recording.runs[1].tensor("product"), after, 1e-6)


def test_callables_are_recorded_and_partial_runs_admitted(real_tf):
    with model(real_tf, from_iterator=True) as m, started(m) as session:
        step, double = session.make_callable([m.loss, m.train]), m.w * 2
        with nbtfdbg.record() as recording:
            losses = [step()[0] for _ in range(5)]
            assert not any("partial_run" in caveat for caveat in recording.caveats)
            session.partial_run(session.partial_run_setup([double], []), double)
    assert recording.runs[3].stats("loss").mean == losses[3]
    assert (recording.findings[0].op, recording.findings[0].step) == ("root", 4)
    assert any("partial_run" in caveat for caveat in recording.caveats)


def test_a_callable_from_options_is_admitted(real_tf):
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    with model(real_tf) as m, started(m) as session, nbtfdbg.record() as recording:
        read = session._make_callable_from_options(CallableOptions(fetch=[(m.w * 2).name]))
        assert read()[0][0, 0] == 2
        del read
    assert any("CallableOptions" in caveat for caveat in recording.caveats)


@pytest.mark.parametrize("mode", ["norm", "summary"])
def test_tracing_a_graph_that_goes_on_growing(real_tf, tmp_path, mode):
    tracer = nbtfdbg.TensorTracer(trace_mode=mode, trace_dir=tmp_path, signatures="norm")
    with model(real_tf) as m, started(m) as session:
        loss = tracer.trace_cpu(m.graph, m.loss, m.train)
        products = [session.run([m.product, loss, m.train], {m.x: x})[0] for x in BATCHES[:2]]
        products.append(session.run([m.product, loss * 2], {m.x: BATCHES[2]})[0])
        session.run(m.loss, {m.x: BATCHES[3]})
    trace = tracer.read_trace()
    np.testing.assert_allclose(
        trace["product:0"].ravel(), list(map(np.linalg.norm, products)), 1e-5
    )
    assert list(trace.steps) == [0, 1, 2]


def test_tracing_and_dumping_a_function(tf, tmp_path):
    w = tf.Variable(np.ones((3, 2), np.float32))

    @tf.function
    def step(x):
        product = tf.matmul(tf.sqrt(x, name="root"), w, name="product")
        w.assign(w * 0.5)
        return product

    tracer = nbtfdbg.TensorTracer(trace_mode="norm")
    with tracer.collect() as traces, dumping_to(tmp_path, None, None):
        products = [step(batch).numpy() for batch in BATCHES]
    np.testing.assert_allclose(traces[0]["product:0"], list(map(np.linalg.norm, products)), 1e-5)
    assert w.numpy()[0, 0] == 0.5**6
    finding = nbtfdbg.open(tmp_path).findings[0]
    assert (finding.op, finding.step) == ("root", 4)
    with pytest.raises(TypeError, match="collect"):
        tracer.trace_cpu(step, [])


def test_dumping_and_tracing_keras(keras, tmp_path):
    network = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, name="only")], name="net")
    network.compile("adam", "mse")
    x = BATCHES.reshape(-1, 3).copy()
    x[13, 1] = np.nan
    tracer = nbtfdbg.TensorTracer(trace_mode="nan-inf")
    with tracer.collect() as traces, dumping_to(tmp_path, None, None), nbtfdbg.record() as live:
        network.fit(x, x[:, :1], batch_size=6, shuffle=False, verbose=0)
    assert list(traces[0]["net/only/MatMul:0"]) == [0, 0, 1, 1]
    assert nbtfdbg.open(tmp_path).findings[0].step == live.findings[0].step == 2


def test_selecting_ops_of_functions_and_sessions(tf, real_tf):
    function = tf.function(lambda x: tf.sqrt(x, name="root"))
    with pytest.raises(TypeError, match="get_concrete_function"):
        op_selector.select_ops(function)
    signed = tf.function(function.python_function, input_signature=[tf.TensorSpec([])])
    with model(real_tf):
        session = real_tf.Session()
    with session:
        for holder in (signed, signed.get_concrete_function(), session):
            (root,) = op_selector.select_ops(holder, type="Sqrt")
            assert op_selector.get_backward_walk_ops(root)[1].type == "Placeholder"
            assert op_selector.get_unique_graph(holder) is root.graph
