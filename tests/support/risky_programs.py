"""Objectives that can make NaN, each with a guarded twin, and a way to train one on each engine.

An objective takes a `Model` and whether to guard. The line to blame ends in a remark that has some
words of the right condition.
"""

import inspect
import re

import numpy as np

import nbtfdbg

BATCH, WIDTH, LENGTH, CLASSES = 12, 6, 5, 4
OBJECTIVES = {}


def objective(function):
    OBJECTIVES[function.__name__] = function
    return function


def expected(name):
    """The line, and the words."""
    lines, first = inspect.getsourcelines(OBJECTIVES[name])
    marks = ((n, re.search(r"# risk: (.*)", line)) for n, line in enumerate(lines, first))
    return next((number, mark[1]) for number, mark in marks if mark)


def batch(rng):
    x = rng.normal(size=(BATCH, WIDTH)).astype("float32")
    label = x[:, :CLASSES].argmax(axis=1).astype("int32")
    mask = (np.arange(LENGTH) < rng.integers(1, LENGTH + 1, (BATCH, 1))).astype("float32")
    return {
        "x": x,
        "other": rng.normal(size=x.shape).astype("float32"),
        "y": (x[:, :1] + rng.normal(0, 0.5, (BATCH, 1))).astype("float32"),
        "label": label,
        "classes": np.eye(CLASSES, dtype="float32")[label],
        "flag": (np.arange(BATCH) % 3 == 0).astype("float32")[rng.permutation(BATCH), None],
        "mask": mask,
        "sizes": (rng.uniform(1, 9, mask.shape) * mask).astype("float32"),
        "amount": rng.uniform(1, 9, (BATCH, 1)).astype("float32"),
    }


class Model:
    """The batch's arrays are its attributes. Variables are made when they are first named."""

    def __init__(self, tf):
        self.tf, self.variables, self._rng = tf, {}, np.random.default_rng(0)

    def variable(self, name, initial):
        if name not in self.variables:
            self.variables[name] = self.tf.Variable(np.float32(initial), name=name)
        return self.variables[name]

    def dense(self, x, units, name="out"):
        fan_in = int(x.shape[-1])
        w = self.variable(f"{name}_w", self._rng.normal(0, fan_in**-0.5, (fan_in, units)))
        return self.tf.matmul(x, w) + self.variable(f"{name}_b", np.zeros(units))

    def net(self, units, x=None):
        return self.dense(self.tf.tanh(self.dense(self.x if x is None else x, 8, "hidden")), units)


@objective
def log_of_softmax(tf, m, guard):
    logits = m.net(CLASSES)
    if guard:
        return -m.classes * tf.nn.log_softmax(logits)
    return -m.classes * tf.math.log(tf.nn.softmax(logits))  # risk: logits


@objective
def epsilon_lost_next_to_one(tf, m, guard):
    margin = 1e-6 if guard else 1e-10
    p = tf.clip_by_value(tf.sigmoid(m.net(1)), margin, 1 - margin)
    positive = m.flag * tf.math.log(p)
    return -positive - (1 - m.flag) * tf.math.log(1 - p)  # risk: times as large


@objective
def root_of_each_error(tf, m, guard):
    squares = tf.reduce_mean(tf.square(m.y - m.net(1)), axis=1)
    return tf.sqrt(tf.maximum(squares, 1e-7 if guard else 0.0) + guard * 1e-7)  # risk: exactly


@objective
def masked_mean(tf, m, guard):
    total, count = tf.reduce_sum(m.net(LENGTH) * m.mask, 1), tf.reduce_sum(m.mask, 1)
    return tf.square(total / (tf.maximum(count, 1.0) if guard else count))  # risk: an e


@objective
def where_after_dividing(tf, m, guard):
    total, count = tf.reduce_sum(m.net(LENGTH) * m.mask, 1), tf.reduce_sum(m.mask, 1)
    divisor = tf.where(count > 0, count, tf.ones_like(count)) if guard else count
    return tf.square(tf.where(count > 0, total / divisor, tf.zeros_like(total)))  # risk: an e


@objective
def log_of_masked_sizes(tf, m, guard):
    sizes = tf.where(m.mask > 0, m.sizes, tf.ones_like(m.sizes)) if guard else m.sizes
    logs = tf.math.log(sizes)  # risk: is 0
    return tf.square(m.net(LENGTH) - tf.where(m.mask > 0, logs, tf.zeros_like(logs)))


@objective
def cosine_similarity(tf, m, guard):
    a, b = (m.dense(each, 4) for each in (m.x, m.other))
    if guard:
        return tf.nn.l2_normalize(a, 1) * tf.nn.l2_normalize(b, 1)
    return tf.reduce_sum(a * b, 1) / (tf.norm(a, axis=1) * tf.norm(b, axis=1))  # risk: zeros


@objective
def angle(tf, m, guard):
    a, b = (tf.nn.l2_normalize(m.net(4, each), 1) for each in (m.x, m.other))
    limit = 1 - 1e-6 if guard else 1.0
    return tf.acos(tf.clip_by_value(tf.reduce_sum(a * b, 1), -limit, limit))  # risk: same


@objective
def variational(tf, m, guard):
    log_variance = m.net(3)
    if guard:
        log_variance = tf.clip_by_value(log_variance, -10.0, 10.0)
    return tf.exp(log_variance) - log_variance  # risk: times as large


@objective
def attention(tf, m, guard):
    closed = tf.fill(tf.shape(m.mask), -1e9 if guard else -np.inf)
    weights = tf.nn.softmax(tf.where(m.mask > 0, m.net(LENGTH), closed))  # risk: an e
    return weights * m.other[:, :LENGTH]


@objective
def half_precision_sum(tf, m, guard):
    squares = tf.square(tf.cast(m.net(200) - 2 * m.y, tf.float16))
    total = tf.reduce_sum(tf.cast(squares, tf.float32) if guard else squares)  # risk: as large
    return tf.cast(total, tf.float32) / 2400


@objective
def half_precision_epsilon(tf, m, guard):
    p = tf.cast(tf.nn.softmax(m.net(CLASSES)), tf.float16)
    logs = tf.math.log(p + (1e-3 if guard else 1e-8))  # risk: times as large
    return -m.classes * tf.cast(logs, tf.float32)


@objective
def mean_of_positives(tf, m, guard):
    chosen = tf.boolean_mask(tf.square(m.net(1) - m.y)[:, 0], m.flag[:, 0] > 0)
    if guard:
        return tf.reduce_sum(chosen) / tf.maximum(tf.reduce_sum(m.flag), 1.0)
    return tf.reduce_mean(chosen)  # risk: a whole batch


@objective
def standardised_returns(tf, m, guard):
    spread = tf.math.reduce_std(m.amount) + (1e-6 if guard else 0.0)
    return tf.square(m.net(1) - (m.amount - tf.reduce_mean(m.amount)) / spread)  # risk: equal


@objective
def learned_scale(tf, m, guard):
    scale = m.variable("scale", 1.0)
    scale = tf.exp(scale) if guard else scale
    return tf.square((m.net(1) - m.y) / scale) / 2 + tf.math.log(scale)  # risk: lower


@objective
def softplus_scale(tf, m, guard):
    scale = tf.nn.softplus(m.net(1)) + (1e-3 if guard else 0.0)
    return tf.square(m.y / scale) / 2 + tf.math.log(scale)  # risk: times as large


@objective
def gumbel_noise(tf, m, guard):
    uniform = tf.random.uniform([BATCH, CLASSES], 1e-9 if guard else 0.0, 1.0)
    noise = -tf.math.log(-tf.math.log(uniform))  # risk: draws exactly 0
    return -m.classes * tf.nn.log_softmax(m.net(CLASSES) + noise)


@objective
def relative_error(tf, m, guard):
    amount = tf.maximum(m.amount, 1e-3) if guard else m.amount
    return tf.abs(m.net(1) - m.amount) / amount  # risk: is 0


@objective
def class_centres(tf, m, guard):
    sums = tf.math.unsorted_segment_sum(m.net(2), m.label % 2, 2)
    counts = tf.math.unsorted_segment_sum(tf.ones([BATCH, 1]), m.label % 2, 2)
    return tf.square(sums / (counts + (1.0 if guard else 0.0)))  # risk: a whole batch


@objective
def softmax_by_hand(tf, m, guard):
    logits = m.net(CLASSES)
    shifted = logits - tf.reduce_max(logits, 1, keepdims=True) if guard else logits
    powers = tf.exp(shifted)  # risk: times as large
    return tf.math.log(tf.reduce_sum(powers, 1)) - tf.reduce_sum(m.classes * shifted, 1)


@objective
def focal(tf, m, guard):
    logits = m.net(1) * (2 * m.flag - 1)
    miss = 1 - tf.sigmoid(logits) + (1e-6 if guard else 0.0)
    return -tf.pow(miss, 0.5) * tf.math.log_sigmoid(logits)  # risk: times as large


def trained(engine, name, guard=False, steps=6, tensorflow=None, **options):
    """`engine` is "embedded", or with `tensorflow`, "session", "function" or "eager"."""
    rng = np.random.default_rng(1)
    batches = [batch(rng) for _ in range(steps)]
    train = _in_session if engine in ("embedded", "session") else _with_tape
    if engine == "embedded":
        from nbtfdbg import tf
    else:
        tf = tensorflow.compat.v1 if engine == "session" else tensorflow
    return train(tf, lambda m: OBJECTIVES[name](tf, m, guard), batches, engine, **options)


def _in_session(tf, losses, batches, engine, fetches_loss=True, **options):
    with tf.Graph().as_default():
        m = Model(tf)
        fed = {k: tf.placeholder(x.dtype, x.shape, name=k) for k, x in batches[0].items()}
        vars(m).update(fed)
        loss = tf.reduce_mean(losses(m), name="loss")
        train = tf.train.AdamOptimizer(0.01).minimize(loss)
        with tf.Session() as session, nbtfdbg.record(**options) as recording:
            session.run(tf.global_variables_initializer())
            for each in batches:
                session.run(
                    [loss, train] if fetches_loss else train, {fed[k]: x for k, x in each.items()}
                )
    return recording


def _with_tape(tf, losses, batches, engine, **options):
    m = Model(tf)

    def step(arrays):
        vars(m).update(arrays)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(losses(m))
        weights = list(m.variables.values())
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        return loss

    tensors = [{k: tf.constant(x) for k, x in each.items()} for each in batches]
    vars(m).update(tensors[0])
    losses(m)
    optimizer = tf.keras.optimizers.SGD(0.02)
    optimizer.build(list(m.variables.values()))
    step = tf.function(step, autograph=False) if engine == "function" else step
    with nbtfdbg.record(**options) as recording:
        for each in tensors:
            float(step(each))
    return recording
