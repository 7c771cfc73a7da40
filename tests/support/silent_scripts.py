"""Small training scripts: for each silent fault, one that has it and healthy near twins."""
# ruff: noqa: E501 (the tables have one script a line)

import numpy as np

import nbtfdbg
from nbtfdbg import tf

SGD, Adam = tf.train.GradientDescentOptimizer, tf.train.AdamOptimizer
STEPS, BATCH, FEATURES, CLASSES = 24, 32, 8, 4


class Script:
    """Data with class labels `y` and real `targets`, and the parts of a model."""

    def __init__(self, seed=0, steps=STEPS):
        self.rng, self.steps, self.feeds = np.random.default_rng(seed), steps, {}
        self.xs = self.rng.normal(size=(steps, BATCH, FEATURES)).astype("float32")
        self.ys = (self.xs @ self.rng.normal(size=(FEATURES, CLASSES))).argmax(-1).astype("int32")
        self.ts = (self.xs @ self.rng.normal(0, 0.4, (FEATURES, 1))).astype("float32")
        self.x, self.y = self.fed(self.xs, "x"), self.fed(self.ys, "y")
        self.targets = self.fed(self.ts, "targets")
        tf.set_random_seed(seed)

    def fed(self, arrays, name):
        arrays = arrays.astype("float32") if arrays.dtype == np.float64 else arrays
        placeholder = tf.placeholder(arrays.dtype, arrays.shape[1:], name=name)
        self.feeds[placeholder] = arrays
        return placeholder

    def weights(self, shape, name="w", gain=1.0, dtype="float32", fill=None):
        drawn = self.rng.normal(0, gain * shape[0] ** -0.5, shape)
        return tf.Variable(
            (drawn if fill is None else np.full(shape, fill)).astype(dtype), name=name
        )

    def dense(self, h, units, name, bias=0.0, **options):
        dtype = h.dtype.name
        with tf.name_scope(name):
            w = self.weights((int(h.shape[-1]), units), dtype=dtype, **options)
            return h @ w + tf.Variable(np.full(units, bias, dtype), name="b")

    def hidden(self, x=None, act=tf.nn.relu, depth=1, **options):
        h = self.x if x is None else x
        for i in range(depth):
            h = act(self.dense(h, 16, f"fc{i}", **options))
        return h

    def logits(self, h=None, units=CLASSES, **options):
        return self.dense(self.hidden() if h is None else h, units, "out", **options)

    def entropy(self, logits=None):
        logits = tf.cast(self.logits() if logits is None else logits, tf.float32)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=self.y, logits=logits)
        return tf.reduce_mean(losses, name="loss")

    def classify(self, h=None, optimizer=None, **options):
        return self.fit(self.entropy(self.logits(h)), optimizer, **options)

    def squares(self, predictions, targets=None):
        errors = predictions - (self.targets if targets is None else targets)
        return tf.reduce_mean(tf.square(errors), name="loss")

    def fit(self, loss, optimizer=None, also=(), **options):
        train = (optimizer or Adam(0.03)).minimize(tf.reduce_mean(loss), name="train", **options)
        return self.loop([loss, train, *also])

    def loop(self, *calls):
        self.calls = calls
        return self

    def without_fetching_the_loss(self):
        (fetches,) = self.calls
        return self.loop(fetches[1:])

    def record(self, **options):
        with nbtfdbg.record(**options) as recording, tf.Session() as session:
            session.run(tf.global_variables_initializer())
            for step in range(self.steps):
                for fetches in self.calls:
                    session.run(fetches, {x: arrays[step] for x, arrays in self.feeds.items()})
        return recording


def skipping(s, floor):
    """As loss scaling does, it makes no update from a gradient that is not finite."""
    loss = s.entropy(s.logits(tf.sqrt(tf.square(s.hidden()) + floor)))
    weights = tf.trainable_variables()
    gradients = tf.gradients(loss, weights)
    is_finite = tf.reduce_all([tf.reduce_all(tf.is_finite(each)) for each in gradients])
    safe = [tf.where(is_finite, each, tf.zeros_like(each)) for each in gradients]
    return s.loop([loss, SGD(0.5).apply_gradients(zip(safe, weights), name="train")])


def soft_entropy(s, labels, logits=None):
    logits = s.logits() if logits is None else logits
    return s.fit(tf.nn.softmax_cross_entropy_with_logits_v2(labels, logits))


def binary(s, squash=tf.identity, labels=lambda y: y):
    y = s.fed(labels(s.ts > 0).astype("float32"), "yes")
    logits = squash(s.logits(units=1))
    return s.fit(tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels=y, logits=logits)))


def written_entropy(s, probabilities, sign=-1.0):
    logs = tf.log(tf.clip_by_value(probabilities, 1e-7, 1.0))
    total = tf.reduce_mean(tf.reduce_sum(tf.one_hot(s.y, CLASSES) * logs, 1))
    return s.fit(-total if sign < 0 else total)


def straight_through(x):
    return x + tf.stop_gradient(tf.round(x) - x)


def batch_norm(s, runs_updates, evaluates=True):
    h = s.dense(s.x, 16, "fc")
    mean, variance = tf.nn.moments(h, [0])
    moving = tf.Variable(np.zeros(16, "float32"), trainable=False, name="moving")
    update = tf.assign_sub(moving, 0.1 * (moving - mean), name="keep_up")
    tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, update)
    normed = tf.nn.relu((h - mean) * tf.rsqrt(variance + 1e-3))
    return s.classify(normed, also=[update] * runs_updates + [h - moving] * evaluates)


def averaged_weights(s, runs_updates):
    loss, w = s.entropy(), tf.trainable_variables()[0]
    average = tf.train.ExponentialMovingAverage(0.9)
    update = average.apply([w])
    return s.fit(loss, also=[s.x @ average.average(w)] + [update] * runs_updates)


def target_network(s, runs_updates):
    q, online = s.logits(units=1), tf.trainable_variables()
    future = s.logits(units=1)
    copies = list(map(tf.assign, tf.trainable_variables()[len(online) :], online))
    s.fit(s.squares(q, s.targets + 0.5 * tf.stop_gradient(future)))
    return s.loop(*s.calls, *[copies] * runs_updates)


def rate_assigned_in_loop(s):
    rate = tf.Variable(0.3, trainable=False)
    for epoch in range(3):
        rate.assign(rate * 0.9**epoch, name="lower")
    return s.classify(optimizer=SGD(rate))


def gan(s, wasserstein=False):
    fake = s.dense(s.hidden(tf.random_normal([BATCH, 4])), FEATURES, "generator")
    makers = tf.trainable_variables()
    judges = [s.weights((FEATURES, 16)), s.weights((16, 1))]
    real, faked = (tf.nn.leaky_relu(v @ judges[0]) @ judges[1] for v in (s.x + 2, fake))

    def error(logits, label):
        if wasserstein:
            return tf.reduce_mean(logits) * (1 - 2 * label)
        labels = tf.ones_like(logits) * label
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits))

    games = [(error(real, 1) + error(faked, 0), judges), (error(faked, 1), makers)]
    return s.loop(*([loss, Adam(0.02).minimize(loss, var_list=v)] for loss, v in games))


def scheduled(s, rate, counts=True):
    step = tf.train.get_or_create_global_step()
    return s.classify(optimizer=SGD(rate(step)), global_step=step if counts else None)


def decay(step):
    return tf.train.exponential_decay(0.3, step, 100, 0.5, staircase=True)


def by_hand(s, loss, rate):
    """Momentum as plain arithmetic, with no optimizer op."""
    weights, updates = tf.trainable_variables(), []
    gradients = tf.gradients(loss, weights)
    slots = [tf.Variable(tf.zeros(w.shape), trainable=False) for w in weights]
    with tf.control_dependencies(gradients):
        for w, gradient, m in zip(weights, gradients, slots):
            with tf.control_dependencies([m.assign_add(0.5 * (gradient - m), read_value=False)]):
                updates.append(w.assign_sub(rate * m.read_value(), read_value=False))
    return s.loop([loss, tf.group(updates)])


def accumulated(s):
    loss, weights = s.entropy(), tf.trainable_variables()
    sums = [tf.Variable(tf.zeros(w.shape), trainable=False) for w in weights]
    add = [total.assign_add(g) for total, g in zip(sums, tf.gradients(loss, weights))]
    apply = SGD(0.2).apply_gradients(zip(sums, weights))
    return s.loop([loss, add], apply, [total.assign(tf.zeros_like(total)) for total in sums])


def recurrent(s, gain, act=tf.tanh, length=30, in_loop=False):
    w, u = s.weights((16, 16), "recurrent", gain), s.weights((FEATURES, 16))
    h = act(s.x @ u)
    if in_loop:
        _, h = tf.while_loop(lambda i, h: i < length, lambda i, h: (i + 1, act(h @ w)), (0, h))
    for _ in range(0 if in_loop else length):
        h = act(h @ w)
    return s.classify(h, SGD(0.1 if gain <= 1 else 0.01))


def unscaled(s, scale, optimizer, act=tf.tanh):
    return s.classify(s.hidden(s.fed(s.xs * scale, "raw"), act), optimizer)


def pixels(s, prepare):
    raw = s.fed((s.xs * 40 + 128).clip(0, 255).astype("uint8"), "pixels")
    return s.classify(s.hidden(prepare(raw)))


def half(s, rate):
    h = s.hidden(tf.cast(s.x, tf.float16))
    return s.classify(h, SGD(rate))


def penalised(s, coefficient):
    loss = s.entropy()
    penalty = tf.add_n([tf.nn.l2_loss(w) for w in tf.trainable_variables()])
    return s.fit(loss + tf.multiply(coefficient, penalty, name="penalty"), SGD(0.2))


def frozen(s, scope):
    loss = s.entropy(s.logits(s.hidden(depth=2)))
    return s.fit(loss, var_list=tf.trainable_variables(scope))


def pairwise(s, reduce):
    return s.fit(reduce(s.logits(units=1) - tf.squeeze(s.targets)))


def ranking(s):
    scores, grades = s.logits(units=1), tf.squeeze(s.targets)
    better = tf.cast(s.targets > grades, tf.float32)
    return s.fit(tf.reduce_mean(better * tf.nn.relu(1 - scores + tf.squeeze(scores))))


def gaussian(s):
    mean, log_scale = tf.split(s.logits(units=2), 2, 1)
    return s.fit(tf.square((mean - s.targets * 0.01) / tf.exp(log_scale)) / 2 + log_scale)


def attack(s):
    shift = tf.Variable(tf.zeros([BATCH, FEATURES]))
    return s.fit(-s.entropy(s.logits(s.hidden(s.x + shift))), Adam(0.3), var_list=[shift])


def forgotten(s):
    loss = s.entropy()
    Adam().minimize(loss, name="train")
    return s.loop(loss)


def initialised_in_loop(s):
    s.classify()
    return s.loop(tf.global_variables_initializer(), *s.calls)


def converged(s):
    design = s.xs.reshape(-1, FEATURES)
    best = np.linalg.lstsq(design, s.ts.ravel(), rcond=None)[0][:, None].astype("float32")
    return s.fit(s.squares(s.x @ tf.Variable(best)), SGD(0.01))


def counter(s, start):
    seen = tf.Variable(start, trainable=False)
    return s.classify(also=[tf.assign_add(seen, 1.0, name="count")])


def embeddings(s, fill):
    ids = s.fed(s.ys, "ids")
    left, right = (tf.gather(s.weights((CLASSES, 6), n, fill=fill), ids) for n in ("left", "right"))
    return s.fit(s.squares(tf.reduce_sum(left * right, 1), tf.cast(s.y, tf.float32)), Adam(0.1))


def one_column(s):
    return tf.squeeze(s.logits(units=1))


# Name: (kind, the start of the blamed op's name, script)
FAULTY = {
    "column minus row": ("unintended_broadcast", "sub", lambda s: s.fit(s.squares(one_column(s)))),
    "example weights as a column": ("unintended_broadcast", "mul", lambda s: s.fit(tf.square(one_column(s) - s.targets[:, 0]) * s.fed(np.abs(s.ts), "weight"))),
    "accuracy of all pairs": ("unintended_broadcast", "Equal", lambda s: s.classify(also=[tf.reduce_mean(tf.cast(tf.equal(tf.argmax(s.x, 1, output_type=tf.int32), s.fed(s.ys[..., None], "column")), tf.float32))])),
    "softmax twice": ("squashed_logits", "Softmax", lambda s: s.fit(s.entropy(tf.nn.softmax(s.logits())))),
    "sigmoid twice": ("squashed_logits", "Sigmoid", lambda s: binary(s, tf.sigmoid)),
    "relu on logits": ("squashed_logits", "Relu_1", lambda s: s.fit(s.entropy(tf.nn.relu(s.logits(bias=-1.0))))),
    "log of logits": ("logits_as_probabilities", "clip", lambda s: written_entropy(s, s.logits())),
    "softmax of one": ("softmax_axis", "Softmax", lambda s: s.fit(s.squares(tf.nn.softmax(s.logits(units=1))))),
    "softmax over the batch": ("softmax_axis", "Softmax", lambda s: written_entropy(s, tf.nn.softmax(s.logits(), 0))),
    "several labels": ("bad_labels", "softmax_cross", lambda s: soft_entropy(s, s.fed((s.xs[..., :CLASSES] > 0) * 1.0, "tags"))),
    "labels from 1": ("bad_labels", "one_hot", lambda s: soft_entropy(s, tf.one_hot(s.y + 1, CLASSES))),
    "labels of -1": ("bad_labels", "logistic", lambda s: binary(s, labels=lambda y: 2.0 * y - 1)),
    "labels swapped": ("bad_labels", "softmax_cross", lambda s: soft_entropy(s, s.logits(), tf.one_hot(s.y, CLASSES))),
    "one class": ("constant_labels", "yes", lambda s: binary(s, labels=np.zeros_like)),
    "sigmoid for prices": ("unreachable_targets", "Sigmoid", lambda s: s.fit(s.squares(tf.sigmoid(s.logits(units=1)), s.targets * 5))),
    "negated loss": ("loss_maximised", "Neg", lambda s: s.fit(-s.entropy())),
    "minus forgotten": ("loss_maximised", "Mean", lambda s: written_entropy(s, tf.nn.softmax(s.logits()), 1)),
    "gradient added": ("loss_maximised", "Assign", lambda s: by_hand(s, s.entropy(), -0.1)),
    "no minimum": ("unbounded_loss", "Neg", lambda s: s.fit(-tf.square(s.logits()), Adam(0.05))),
    "integer pixels": ("truncated_to_zero", "floordiv", lambda s: pixels(s, lambda raw: tf.cast(tf.cast(raw, tf.int32) // 255, tf.float32))),
    "cast to int": ("truncated_to_zero", "Cast", lambda s: s.classify(s.hidden(tf.cast(tf.cast(s.x / 4, tf.int32), tf.float32)))),
    "integer factor": ("truncated_to_zero", "floordiv", lambda s: s.fit(s.entropy() * tf.cast(1 // tf.shape(s.x)[0], tf.float32))),
    "centred bytes": ("integer_overflow", "sub", lambda s: pixels(s, lambda raw: tf.cast(raw - 128, tf.float32) / 128)),
    "half-precision weights": ("update_lost", "train/", lambda s: half(s, 1e-4)),
    "full counter": ("update_lost", "count", lambda s: counter(s, 2.0**24)),
    "rate for keep_prob": ("excessive_dropout", "dropout", lambda s: s.classify(tf.nn.dropout(s.hidden(), rate=0.9))),
    "keep_prob near 0": ("excessive_dropout", "dropout", lambda s: s.classify(tf.nn.dropout(s.hidden(), keep_prob=1e-6))),
    "round": ("no_gradient", "Round", lambda s: s.classify(tf.round(s.hidden(act=tf.sigmoid)))),
    "sign": ("no_gradient", "Sign", lambda s: s.classify(s.hidden(act=tf.sign))),
    "threshold": ("no_gradient", "Greater", lambda s: s.classify(s.hidden(act=lambda z: tf.cast(z > 0, tf.float32)))),
    "only a bias is trained": ("untrained_variables", "train/", lambda s: frozen(s, "out/b")),
    "moving mean": ("update_never_runs", "keep_up", lambda s: batch_norm(s, False)),
    "moving mean, not yet read": ("update_never_runs", "keep_up", lambda s: batch_norm(s, False, False)),
    "averaged weights": ("update_never_runs", "Exponential", lambda s: averaged_weights(s, False)),
    "target network": ("update_never_runs", "Assign", lambda s: target_network(s, False)),
    "assignment never run": ("update_never_runs", "lower", rate_assigned_in_loop),
    "training op not fetched": ("training_never_runs", "train/", forgotten),
    "step not counted": ("schedule_never_advances", "global_step", lambda s: scheduled(s, decay, False)),
    "initializer in the loop": ("weights_reset", "fc0/w", initialised_in_loop),
    "negative biases": ("dead_units", "Relu", lambda s: s.classify(s.hidden(bias=-6.0))),
    "offset tanh": ("saturated_units", "Tanh", lambda s: s.classify(s.hidden(act=tf.tanh, bias=8.0), SGD(0.1))),
    "zero weights": ("identical_units", "fc0/w", lambda s: s.fit(s.entropy(s.logits(s.hidden(fill=0), fill=0)))),
    "equal weights": ("identical_units", "fc0/w", lambda s: s.fit(s.entropy(s.logits(s.hidden(act=tf.tanh, fill=0.1), fill=0.1)))),
    "zero tables": ("identical_units", "left", lambda s: embeddings(s, 0)),
    "eight sigmoids": ("vanishing_gradient", "Sigmoid", lambda s: s.classify(s.hidden(act=tf.sigmoid, depth=8), SGD(0.2))),
    "sigmoids, updated by hand": ("vanishing_gradient", "Sigmoid", lambda s: by_hand(s, s.entropy(s.logits(s.hidden(act=tf.sigmoid, depth=8))), 0.2)),
    "sigmoids in a loop": ("vanishing_gradient", "while/Sigmoid", lambda s: recurrent(s, 1, tf.sigmoid, 12, True)),
    "chaotic recurrence": ("exploding_gradient", "matmul", lambda s: recurrent(s, 3.5, length=60)),
    "every update skipped": ("skipped_updates", "Sqrt", lambda s: skipping(s, 0.0)),
    "clipped whole": ("zero_gradient", "clip", lambda s: s.classify(tf.clip_by_value(s.hidden(act=tf.tanh), 2, 3))),
    "huge rate": ("learning_rate_too_high", "train/", lambda s: s.classify(s.hidden(act=tf.tanh), SGD(30.0))),
    "tiny rate": ("learning_rate_too_low", "train/", lambda s: s.classify(optimizer=SGD(1e-7))),
    "rate of zero": ("learning_rate_too_low", "Assign", lambda s: by_hand(s, s.entropy(), 0.0)),
    "heavy decay": ("penalty_dominates", "penalty", lambda s: penalised(s, 1.0)),
    "one row repeated": ("constant_input", "same", lambda s: s.classify(s.hidden(s.fed(s.xs[:, [0] * BATCH], "same")))),
    "raw inputs": ("unscaled_input", "raw", lambda s: unscaled(s, 300, SGD(0.05))),
    "scaled twice": ("unscaled_input", "raw", lambda s: unscaled(s, 1e-4, SGD(0.2))),
    "large weights": ("initial_weights", "fc", lambda s: s.classify(s.hidden(act=tf.tanh, depth=2, gain=12), SGD(0.05))),
    "small weights": ("initial_weights", "fc", lambda s: s.classify(s.hidden(depth=4, gain=0.04), SGD(0.2))),
}  # fmt: skip

# Name: (the kind that it is a near twin for, script)
HEALTHY = {
    "matching shapes": ("unintended_broadcast", lambda s: s.fit(s.squares(s.logits(units=1)))),
    "nearest neighbours": ("unintended_broadcast", lambda s: pairwise(s, lambda d: tf.reduce_min(tf.square(d), 0))),
    "pairwise hinge": ("unintended_broadcast", ranking),
    "logits": ("squashed_logits", binary),
    "log_softmax as logits": ("squashed_logits", lambda s: s.fit(s.entropy(tf.nn.log_softmax(s.logits())))),
    "capped logits": ("squashed_logits", lambda s: s.fit(s.entropy(10 * tf.tanh(s.logits() / 10)))),
    "clipped probabilities": ("logits_as_probabilities", lambda s: written_entropy(s, tf.nn.softmax(s.logits()))),
    "attention over the batch": ("softmax_axis", lambda s: s.classify(s.hidden() * (1 + tf.nn.softmax(s.dense(s.x, 1, "gate"), 0)))),
    "smoothed labels": ("bad_labels", lambda s: soft_entropy(s, tf.one_hot(s.y, CLASSES) * 0.9 + 0.025)),
    "padding labels": ("bad_labels", lambda s: soft_entropy(s, tf.one_hot(s.y - 1, CLASSES))),
    "rare class": ("constant_labels", lambda s: binary(s, labels=lambda y: y * (np.arange(STEPS) == 5)[:, None, None])),
    "noisy shares": ("unreachable_targets", lambda s: s.fit(s.squares(tf.sigmoid(s.logits(units=1)), s.targets * 0.25 + 0.5))),
    "gan": ("loss_maximised", gan),
    "attack on a fixed model": ("loss_maximised", attack),
    "likelihood climbed": ("loss_maximised", lambda s: by_hand(s, -s.entropy(), -0.3)),
    "negative likelihood": ("unbounded_loss", gaussian),
    "wasserstein gan": ("unbounded_loss", lambda s: gan(s, True)),
    "epoch from the step": ("truncated_to_zero", lambda s: scheduled(s, lambda step: 0.3 * 0.5 ** tf.cast(step // 100, tf.float32))),
    "quantised pixels": ("truncated_to_zero", lambda s: pixels(s, lambda raw: tf.cast(tf.cast(raw, tf.int32) // 32 - 4, tf.float32))),
    "cast first": ("integer_overflow", lambda s: pixels(s, lambda raw: (tf.cast(raw, tf.float32) - 128) / 40)),
    "half precision that learns": ("update_lost", lambda s: half(s, 0.3)),
    "counter": ("update_lost", lambda s: counter(s, 0.0)),
    "dropout": ("excessive_dropout", lambda s: s.classify(tf.nn.dropout(s.hidden(), rate=0.5))),
    "straight through": ("no_gradient", lambda s: s.classify(straight_through(s.hidden(act=tf.sigmoid)))),
    "fixed features": ("no_gradient", lambda s: s.classify(tf.stop_gradient(s.hidden()))),
    "teacher's classes": ("no_gradient", lambda s: soft_entropy(s, tf.one_hot(tf.argmax(s.dense(s.x, CLASSES, "teacher"), 1), CLASSES))),
    "frozen layers": ("untrained_variables", lambda s: frozen(s, "out")),
    "moving mean": ("update_never_runs", lambda s: batch_norm(s, True)),
    "averaged weights": ("update_never_runs", lambda s: averaged_weights(s, True)),
    "target network": ("update_never_runs", lambda s: target_network(s, True)),
    "inference": ("training_never_runs", lambda s: s.loop(s.classify().x @ tf.trainable_variables()[0])),
    "evaluation": ("training_never_runs", lambda s: s.loop(s.entropy())),
    "accumulated gradients": ("training_never_runs", accumulated),
    "decay": ("schedule_never_advances", lambda s: scheduled(s, decay)),
    "initialised once": ("weights_reset", lambda s: s.classify()),
    "sparse relu": ("dead_units", lambda s: s.classify(s.hidden(bias=-1.5))),
    "open gates": ("saturated_units", lambda s: s.classify(s.hidden() * s.hidden(act=tf.sigmoid, bias=8.0))),
    "zero output layer": ("identical_units", lambda s: s.fit(s.entropy(s.logits(fill=0)))),
    "zero layer before a random one": ("identical_units", lambda s: s.classify(s.hidden(act=tf.tanh, fill=0))),
    "random tables": ("identical_units", lambda s: embeddings(s, None)),
    "deep tanh": ("vanishing_gradient", lambda s: s.classify(s.hidden(act=tf.tanh, depth=8), SGD(0.1))),
    "two sigmoids": ("vanishing_gradient", lambda s: s.classify(s.hidden(act=tf.sigmoid, depth=2), SGD(0.5))),
    "calm recurrence": ("exploding_gradient", lambda s: recurrent(s, 1, length=8, in_loop=True)),
    "no update skipped": ("skipped_updates", lambda s: skipping(s, 1e-3)),
    "term not yet weighted": ("zero_gradient", lambda s: s.fit(s.entropy() + 0.0 * s.squares(s.dense(s.x, 1, "side")))),
    "bold rate": ("learning_rate_too_high", lambda s: s.classify(optimizer=Adam(0.2))),
    "loss scale": ("learning_rate_too_high", lambda s: by_hand(s, s.entropy() * 1024, 0.3 / 1024)),
    "careful rate": ("learning_rate_too_low", lambda s: s.classify(optimizer=Adam(1e-5))),
    "warm-up": ("learning_rate_too_low", lambda s: scheduled(s, lambda step: 1e-7 * tf.cast(step, tf.float32))),
    "converged": ("learning_rate_too_low", converged),
    "light decay": ("penalty_dominates", lambda s: penalised(s, 1e-3)),
    "bias and one-hot columns": ("constant_input", lambda s: s.classify(s.hidden(tf.concat([s.x, tf.ones([BATCH, 1]), tf.one_hot(s.y, 40)], 1)))),
    "scaled in the graph": ("unscaled_input", lambda s: s.classify(s.hidden(s.fed(s.xs * 300, "raw") / 300))),
    "small weights with Adam": ("initial_weights", lambda s: s.classify(s.hidden(depth=2, gain=0.04))),
    "labels that are noise": ("loss_not_falling", lambda s: s.classify(s.hidden(tf.random_normal([BATCH, 8])))),
}  # fmt: skip
