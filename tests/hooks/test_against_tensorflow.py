"""Each program here is written for TensorFlow, and must do the same on both engines."""

import logging
import re

import numpy as np
import pytest

from nbtfdbg import tf as our_tf


def step_reads(tf):
    """TensorFlow's hooks read the step in the run, and race with its increment unless it waits."""
    if tf is our_tf:
        return []
    from tensorflow.python.training import training_util

    return [training_util._get_or_create_global_step_read()]


def model(tf):
    x = tf.placeholder(tf.float32, [], name="x")
    w = tf.Variable(8.0, name="w")
    loss = tf.square(w - x, name="loss")
    step = tf.train.get_or_create_global_step()
    with tf.control_dependencies(step_reads(tf)):
        return x, loss, tf.train.GradientDescentOptimizer(0.25).minimize(loss, step)


def own_hook(tf, folder):
    log = []

    class EarlyStopping(tf.train.SessionRunHook):
        def __init__(self):
            super().__init__()
            self._timer = tf.train.SecondOrStepTimer(every_steps=2)
            self._calls = 0

        def begin(self):
            self._step = tf.train.get_global_step()
            self._loss = tf.get_default_graph().get_tensor_by_name("loss:0") * 2
            log.append("begin")

        def after_create_session(self, session, coord):
            log.append(("created", session.run(self._step), coord.should_stop()))
            log.append((session.graph.finalized, len(tf.get_collection(tf.GraphKeys.SAVERS))))

        def before_run(self, run_context):
            self._calls += 1
            log.append(("before", run_context.original_args.fetches.name))
            if self._calls == 3:
                raise tf.errors.AbortedError(None, None, "lost")
            options = tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE)
            return tf.train.SessionRunArgs({"loss": [self._loss]}, {"x:0": 0.0}, options=options)

        def after_run(self, run_context, run_values):
            step = run_context.session.run(self._step)
            if self._timer.should_trigger_for_step(step):
                log.append(("steps", self._timer.update_last_triggered_step(step)[1]))
            traced = len(run_values.run_metadata.step_stats.dev_stats) > 0
            log.append((run_values.results, run_values.options.trace_level, traced))
            if run_values.results["loss"][0] < 1:
                run_context.request_stop()

        def end(self, session):
            log.append(("end", session.run(self._step), self._timer.last_triggered_step()))

    _, _, train = model(tf)
    with tf.train.MonitoredTrainingSession(hooks=[EarlyStopping()]) as session:
        while not session.should_stop():
            log.append(session.run(train))
        with pytest.raises(RuntimeError):
            session.run(train)
    return log


def ways_out(tf, folder):
    x, loss, train = model(tf)
    log = []
    for error in tf.errors.OutOfRangeError(None, None, ""), StopIteration(), KeyError():
        final = tf.train.FinalOpsHook(loss, {x: 1.0})
        try:
            with tf.train.MonitoredSession(hooks=[final, tf.train.FeedFnHook(lambda: {x: 0})]) as s:
                log.append(
                    s.run_step_fn(lambda step_context: step_context.run_with_hooks([loss, train]))
                )
                raise error
        except KeyError:
            log.append("raised")
        log.append((final.final_ops_values, s.should_stop()))
    with tf.train.SingularMonitoredSession() as session:
        log.append(session.raw_session().run(loss, {x: 0}))
        session.run_step_fn(lambda step_context: step_context.request_stop())
        log.append("not reached")
    return log


def stopping(tf, folder):
    x, loss, train = model(tf)
    log = []
    for hook in (
        tf.train.StopAtStepHook(num_steps=2),
        tf.train.StopAtStepHook(last_step=3),
        tf.train.NanTensorHook(loss, fail_on_nan_loss=False),
        tf.train.NanTensorHook(loss),
    ):
        values = iter([0, 0, 0, 0, np.nan, 0])
        try:
            with tf.train.MonitoredSession(hooks=[hook]) as session:
                while not session.should_stop():
                    session.run(train, {x: next(values)})
        except tf.train.NanLossDuringTrainingError:
            log.append("raised")
        log.append(len(list(values)))
    return log


def logging_tensors(tf, folder):
    x, loss, train = model(tf)
    lines, logger = [], tf.get_logger()
    handler, level = logging.Handler(), logger.level
    handler.emit = lambda record: lines.append(re.sub(r" \(.*\)", "", record.getMessage()))
    hooks = [
        tf.train.LoggingTensorHook({"loss": loss, "in": "x"}, every_n_iter=2),
        tf.train.LoggingTensorHook(["w/Read/ReadVariableOp:0"], at_end=True),
        tf.train.LoggingTensorHook([loss], 3, formatter=lambda values: f"loss = {values[loss]}!"),
    ]
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with tf.train.MonitoredSession(hooks=hooks) as session:
            for _ in range(5):
                session.run(train, {x: 0})
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    return [line for line in lines if " = " in line]


def saving_and_resuming(tf, folder):
    x, loss, train = model(tf)
    tf.summary.scalar("error", loss)
    log = []

    class Listener(tf.train.CheckpointSaverListener):
        def after_save(self, session, global_step_value):
            log.append(("saved", global_step_value))
            return global_step_value >= 12

        def end(self, session, global_step_value):
            log.append(("end", global_step_value))

    saver, other = tf.train.Saver(), str(folder / "other")
    for last_step in 7, 20:
        hooks = [
            tf.train.StopAtStepHook(last_step=last_step),
            tf.train.ProfilerHook(save_steps=4, output_dir=str(folder)),
            tf.train.CheckpointSaverHook(other, save_steps=5, saver=saver, listeners=[Listener()]),
        ]
        with tf.train.MonitoredTrainingSession(
            checkpoint_dir=str(folder),
            hooks=hooks,
            save_checkpoint_steps=2,
            save_summaries_steps=3,
            log_step_count_steps=4,
        ) as session:
            while not session.should_stop():
                log.append(session.run([loss, train], {x: 0})[0])
    tf.summary.FileWriterCache.clear()
    (path,) = folder.glob("events*")
    events = list(our_tf.train.summary_iterator(path))
    log += [(e.step, v.simple_value) for e in events for v in e.summary.value if v.tag == "error"]
    log += [e.step for e in events for v in e.summary.value if v.tag == "global_step/sec"]
    log += [e.tagged_run_metadata.tag for e in events if e.HasField("tagged_run_metadata")]
    return log + sorted(
        p.name for p in folder.iterdir() if p.suffix in (".index", ".json", ".pbtxt")
    )


@pytest.mark.parametrize(
    "program", [own_hook, ways_out, stopping, logging_tensors, saving_and_resuming]
)
def test_only_the_import_differs(real_tf, tmp_path, program):
    logs = []
    for tf in our_tf, real_tf:
        with tf.Graph().as_default():
            logs.append(program(tf, tmp_path / tf.__name__))
    assert logs[0] == logs[1] and len(logs[0]) > 4
