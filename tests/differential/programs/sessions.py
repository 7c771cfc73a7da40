"""`tf.compat.v1` sessions."""

import contextlib

import numpy as np
import tensorflow as tf
from differential.program import Fault, program
from differential.programs.common import (
    INEXACT,
    floats,
    jitter_in_a_loop,
    regression,
    throughout,
    words,
)

v1 = tf.compat.v1


@contextlib.contextmanager
def graph_and_session():
    with tf.Graph().as_default(), v1.Session() as session:
        v1.set_random_seed(1)
        yield session


class Regression:
    def __init__(self, optimizer, hidden=tf.tanh, use_resource=True):
        self.x, self.y = v1.placeholder(tf.float32, [None, 3]), v1.placeholder(tf.float32)
        self.w = v1.Variable(floats(1)[:3], use_resource=use_resource)
        self.loss = tf.reduce_mean((hidden(self.x @ self.w) - self.y) ** 2)
        # Or the update could come before the loss has read an old-style variable.
        with tf.control_dependencies([self.loss]):
            self.update = optimizer.minimize(self.loss, v1.train.get_or_create_global_step())
        self.fetches = [self.loss, self.update]
        self.feeds = dict(zip((self.x, self.y), regression()))


def descent():
    return v1.train.GradientDescentOptimizer(0.1)


@contextlib.contextmanager
def training(trial, optimizer=descent, **options):
    with graph_and_session() as session:
        model = Regression(optimizer(), **options)
        session.run(v1.global_variables_initializer())
        yield session, model
        trial.keep(session.run(v1.global_variables()))


def train(trial, *optimizer, **options):
    with training(trial, *optimizer, **options) as (session, model):
        throughout(trial, lambda: session.run(model.fetches, model.feeds))


@program
def adam(trial):
    train(trial, v1.train.AdamOptimizer)


@program
def reference_variables(trial):
    train(trial, lambda: v1.train.MomentumOptimizer(0.1, 0.9), use_resource=False)


@program
def seeded_dropout(trial):
    train(trial, hidden=lambda x: tf.nn.dropout(x, 0.3))


@program
def while_loop(trial):
    def thrice(x):
        return tf.while_loop(lambda n, x: n < 3, lambda n, x: (n + 1, tf.tanh(x)), (0, x))[1]

    train(trial, hidden=thrice)


@program
def switch_and_merge(trial):
    def branch(x):
        return tf.cond(tf.reduce_sum(x) > 0, lambda: tf.tanh(x), lambda: tf.sin(x))

    v1.disable_control_flow_v2()
    try:
        train(trial, hidden=branch)
    finally:
        v1.enable_control_flow_v2()


@program
def made_and_closed_while_recording(trial):
    with trial.record(), training(trial) as (session, model):
        trial.keep([session.run(model.fetches, model.feeds) for _ in range(3)])


@program
def other_ways_to_run(trial):
    with training(trial) as (session, model):
        step = session.make_callable(model.fetches, list(model.feeds))
        options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)

        def each():
            metadata = v1.RunMetadata()
            return [
                step(*model.feeds.values()),
                model.update.run(model.feeds),
                session.run({"w": model.w, "x": (model.x.name,)}, model.feeds, options, metadata),
                len(metadata.step_stats.dev_stats),
                model.loss.eval(model.feeds),
                len(session.graph.get_operations()),
            ]

        throughout(trial, each)


@program
def saver(trial):
    with training(trial) as (session, model):
        keeper = v1.train.Saver()
        with trial.record():
            session.run(model.fetches, model.feeds)
            path = keeper.save(session, str(trial.folder / "model"))
            session.run(model.fetches, model.feeds)
            keeper.restore(session, path)
            trial.keep(session.run(model.fetches, model.feeds))


@program
def monitored_session(trial):
    """Its graph is finalized, so nothing can be added to it."""
    with tf.Graph().as_default():
        model, hooks = Regression(descent()), [v1.train.StopAtStepHook(3)]
        with trial.record(), v1.train.MonitoredSession(hooks=hooks) as session:
            while not session.should_stop():
                trial.keep(session.run(model.fetches, model.feeds))


@program
def iterator_and_table(trial):
    with graph_and_session() as session:
        word = v1.data.make_one_shot_iterator(
            tf.data.Dataset.from_tensor_slices(words())
        ).get_next()
        pairs = tf.lookup.KeyValueTensorInitializer(["ant", "bee"], [1.0, 2.0])
        add_up = (total := v1.Variable(0.0)).assign_add(
            v1.lookup.StaticHashTable(pairs, 0.5).lookup(word)
        )
        session.run([total.initializer, v1.tables_initializer()])
        throughout(trial, lambda: session.run([word, add_up]))


@program(caveat=INEXACT)
def random_op_in_a_loop(trial):
    train(trial, hidden=jitter_in_a_loop)


@program
def variable_that_starts_at_inf(trial):
    with graph_and_session() as session, trial.record():
        best, loss = v1.Variable(np.inf), v1.placeholder(tf.float32, [])
        track = best.assign(tf.minimum(best, loss))
        session.run(best.initializer)
        trial.keep([session.run(track, {loss: value}) for value in (2.0, 3.0, 1.0)])


@program(finding=Fault("nonfinite", "Placeholder", step=1, rows=(4,)))
def nan_in_a_feed(trial):
    with training(trial) as (session, model), trial.record():
        session.run(model.fetches, model.feeds)
        model.feeds[model.x][4, 1] = np.nan
        trial.keep(session.run(model.fetches, model.feeds))


@program(finding=Fault("error"))
def missing_feed(trial):
    with training(trial) as (session, model), trial.record():
        with trial.catching(tf.errors.InvalidArgumentError):
            session.run(model.fetches)
        trial.keep(session.run(model.fetches, model.feeds))
