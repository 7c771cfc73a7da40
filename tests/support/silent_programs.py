"""For each rule on silent faults, a Keras model that has it, trained by `fit` or by a tape."""
# ruff: noqa: E501 (the table has one program a line)

from types import SimpleNamespace

import numpy as np

import nbtfdbg

BATCH, FEATURES, CLASSES = 32, 8, 4
SHORT, LONG = 20, 64  # steps. Only after the second can a trial make a finding.


class Program:
    """Data with class labels `y` and real `targets`, and the parts of a model."""

    def __init__(self, tf, keras, steps):
        self.tf, self.keras, self.layers, self.steps = tf, keras, keras.layers, steps
        keras.utils.set_random_seed(0)
        self.rng = rng = np.random.default_rng(0)
        self.x = rng.normal(size=(steps * BATCH, FEATURES)).astype("float32")
        self.y = (self.x @ rng.normal(size=(FEATURES, CLASSES))).argmax(-1)
        self.targets = (self.x @ rng.normal(0, 0.4, (FEATURES, 1))).astype("float32")
        self.yes = (self.targets > 0).astype("float32")
        self.entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def dense(self, activation="relu", depth=1, units=16, **options):
        return [self.layers.Dense(units, activation, **options) for _ in range(depth)]

    def op(self, function):
        return self.layers.Lambda(function, output_shape=lambda shape: shape)

    def sgd(self, rate, **options):
        return self.keras.optimizers.SGD(rate, **options)

    def filled(self, value):
        return self.keras.initializers.Constant(value)

    def classify(self, body=None, x=None, y=None, **options):
        layers = [*(self.dense() if body is None else body), self.layers.Dense(CLASSES)]
        return self.train(
            layers, self.y if y is None else y, options.pop("loss", self.entropy), x, **options
        )

    def head(self, activation, units, labels, loss, **options):
        loss = self.keras.losses.get(loss) if isinstance(loss, str) else loss
        return self.train(
            [*self.dense(), *self.dense(activation, 1, units)], labels, loss, **options
        )

    def train(self, layers, y, loss, x=None, optimizer=None, **options):
        """`apply` stands in for the optimizer, and `between` is called before each step."""
        x = self.x if x is None else x
        self.model = self.keras.Sequential(
            [self.keras.Input(x.shape[1:], dtype=x.dtype.name), *layers]
        )
        defaults = {
            "apply": None,
            "between": None,
            "valid": None,
            "training": True,
            "fit": {},
            "compile": {},
        }
        self.plan = SimpleNamespace(x=x, y=y, loss=loss, **defaults | options)
        self.optimizer = optimizer or self.keras.optimizers.Adam(0.02)
        return self

    def step(self, data):
        tf, plan, weights = self.tf, self.plan, self.model.trainable_variables
        with tf.GradientTape() as tape:
            predictions = self.model(data[0], training=plan.training)
            loss = tf.reduce_mean(plan.loss(data[1], predictions)) + sum(self.model.losses)
        pairs = list(zip(tape.gradient(loss, weights), weights))
        (plan.apply or self.optimizer.apply_gradients)(
            [pair for pair in pairs if pair[0] is not None]
        )
        return {"loss": loss}

    def by_fit(self):
        plan, model = self.plan, self.model
        if plan.apply or not plan.training:

            class Own(self.keras.Model):
                call, train_step = staticmethod(lambda x: self.model(x)), staticmethod(self.step)

            model = Own()
            model.inner = self.model
        model.compile(self.optimizer, plan.loss, **plan.compile)
        callbacks = [
            self.keras.callbacks.LambdaCallback(
                on_train_batch_begin=lambda *_, **__: plan.between()
            )
        ]
        options = {
            "batch_size": BATCH,
            "shuffle": False,
            "verbose": 0,
            "validation_data": plan.valid,
        }
        model.fit(
            plan.x, plan.y, **options | {"callbacks": callbacks if plan.between else []} | plan.fit
        )

    def by_tape(self, wrap=lambda step: step):
        plan, step, constant = self.plan, wrap(self.step), self.tf.constant
        for start in range(0, len(plan.x), BATCH):
            if plan.between:
                plan.between()
            step((constant(plan.x[start : start + BATCH]), constant(plan.y[start : start + BATCH])))
        if plan.valid:
            x, y = map(constant, plan.valid)
            float(self.tf.reduce_mean(plan.loss(y, self.model(x))))

    def record(self, way, **options):
        with nbtfdbg.record(**options) as recording:
            ways = {
                "fit": self.by_fit,
                "eager": self.by_tape,
                "function": lambda: self.by_tape(self.tf.function),
            }
            ways[way]()
        return recording


def descend(rate):
    return lambda pairs: [weight.assign_sub(rate() * gradient) for gradient, weight in pairs]


def never_counted(p):
    count = p.tf.Variable(0)
    return p.classify(apply=descend(lambda: 0.3 * 0.9 ** p.tf.cast(count, "float32")))


def skipping(p):
    def apply(pairs):
        is_finite = p.tf.reduce_all([p.tf.reduce_all(p.tf.math.is_finite(g)) for g, _ in pairs])
        descend(lambda: 0.3)([(p.tf.where(is_finite, g, 0.0), weight) for g, weight in pairs])

    return p.classify([*p.dense(), p.op(lambda h: p.tf.sqrt(p.tf.square(h)))], apply=apply)


def set_back(p):
    p.classify(between=lambda: p.model.set_weights(start))
    start = p.model.get_weights()
    return p


def lost_count(p):
    seen = p.tf.Variable(2.0**24)
    return p.classify(apply=lambda pairs: (descend(lambda: 0.3)(pairs), seen.assign_add(1.0)))


def chaotic(p):
    """No layer's weights are large enough to be blamed."""
    weights = p.keras.initializers.Orthogonal(3.9, seed=0)
    return p.classify(p.dense("tanh", 24, kernel_initializer=weights), optimizer=p.sgd(1e-6))


def with_sentinels(p):
    return p.classify(x=np.where(p.rng.random(p.x.shape) < 0.03, -9999, p.x).astype("float32"))


def rings(p, body):
    return p.classify(body, x=p.x[:, :2], y=(np.square(p.x[:, :2]).sum(1) > 1.4).astype(int))


def tokens(p, words, padding):
    x = np.concatenate([words, np.zeros((len(words), padding), int)], 1)
    return x.astype("int32")


def padded(p):
    body = [
        p.layers.Embedding(50, 4),
        p.layers.SimpleRNN(8, recurrent_initializer=p.keras.initializers.Orthogonal(0.1)),
    ]
    return p.classify(body, tokens(p, np.repeat(p.y[:, None] + 1, 2, 1), 8), optimizer=p.sgd(0.3))


def unknown(p):
    body = [p.layers.Embedding(50, 4), p.layers.GlobalAveragePooling1D()]
    return p.classify(body, tokens(p, np.ones((len(p.x), 8), int), 0))


def sorted_by_class(p):
    order = np.argsort(p.y, kind="stable")
    return p.classify(x=p.x[order], y=p.y[order], optimizer=p.sgd(0.3, momentum=0.9))


def twice_seen(p, labels):
    return p.classify(x=np.tile(p.x[:160], (p.steps // 5, 1)), y=labels)


def decayed(p):
    schedule = p.keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.3)
    return p.classify(optimizer=p.sgd(schedule))


def slow_averages(p):
    norm = p.layers.BatchNormalization(momentum=0.9999)
    return p.classify([norm, *p.dense()], x=p.x + 5, valid=(p.x[:64] + 5, p.y[:64]))


def of_two_classes(p):
    return p.classify(y=p.y % 2, valid=(p.x[:200], p.y[:200]))


def renumbered(p):
    return p.classify(valid=(p.x[:200], (p.y[:200] + 1) % CLASSES))


def pretrained_on(p, scale):
    """A frozen base, whose normalisation has the statistics of features of that size."""
    base = [p.layers.Dense(16, use_bias=False, trainable=False), p.layers.BatchNormalization(trainable=False), p.layers.Activation("tanh")]  # fmt: skip
    p.classify(base, p.x * 100)
    base[1].moving_variance.assign((scale * p.x @ base[0].get_weights()[0]).var(0))
    return p


# By the kind of finding that each must give first.
SHORT_PROGRAMS = {
    "unintended_broadcast": lambda p: p.head(None, 1, p.targets, lambda y, z: p.tf.square(y - z[:, 0])),
    "squashed_logits": lambda p: p.head(None, CLASSES, p.y, lambda y, z: p.tf.nn.sparse_softmax_cross_entropy_with_logits(p.tf.reshape(p.tf.cast(y, "int32"), [-1]), p.tf.nn.softmax(z))),
    "logits_as_probabilities": lambda p: p.head(None, CLASSES, p.y, "sparse_categorical_crossentropy"),
    "softmax_axis": lambda p: p.head("softmax", 1, p.yes, "binary_crossentropy"),
    "bad_labels": lambda p: p.head("sigmoid", 1, 2 * p.yes - 1, "binary_crossentropy"),
    "constant_labels": lambda p: p.head("sigmoid", 1, 0 * p.yes, "binary_crossentropy"),
    "unreachable_targets": lambda p: p.head("sigmoid", 1, 5 * p.targets, "mse"),
    "loss_maximised": lambda p: p.classify(loss=lambda y, z: -p.entropy(y, z)),
    "unbounded_loss": lambda p: p.classify(loss=lambda y, z: -p.tf.square(z), optimizer=p.keras.optimizers.Adam(0.1)),
    "truncated_to_zero": lambda p: p.classify([p.op(lambda x: p.tf.cast(p.tf.cast(x / 4, "int32"), "float32")), *p.dense()]),
    "integer_overflow": lambda p: p.classify([p.op(lambda x: p.tf.cast(p.tf.cast(p.tf.abs(x) * 50, "int32") * 2**29, "float32") / 2**31), *p.dense()]),
    "update_lost": lost_count,
    "excessive_dropout": lambda p: p.classify([*p.dense(), p.layers.Dropout(0.99)]),
    "no_gradient": lambda p: p.classify([*p.dense(), p.op(p.tf.sign)]),
    "untrained_variables": lambda p: p.classify(apply=lambda pairs: descend(lambda: 0.3)(pairs[-1:])),
    "training_never_runs": lambda p: p.classify(apply=lambda pairs: None),
    "schedule_never_advances": never_counted,
    "weights_reset": set_back,
    "dead_units": lambda p: p.classify(p.dense(bias_initializer=p.filled(-6))),
    "saturated_units": lambda p: p.classify(p.dense("tanh", bias_initializer=p.filled(8)), optimizer=p.sgd(0.1)),
    "identical_units": lambda p: p.train(p.dense("tanh", kernel_initializer="ones") + p.dense(None, 1, CLASSES, kernel_initializer="ones"), p.y, p.entropy),
    "vanishing_gradient": lambda p: p.classify(p.dense("sigmoid", 8), optimizer=p.sgd(0.2)),
    "exploding_gradient": chaotic,
    "skipped_updates": skipping,
    "zero_gradient": lambda p: p.classify([*p.dense("tanh"), p.op(lambda h: p.tf.clip_by_value(h, 2, 3))]),
    "learning_rate_too_high": lambda p: p.classify(p.dense("tanh"), optimizer=p.sgd(60.0)),
    "learning_rate_too_low": lambda p: p.classify(optimizer=p.sgd(1e-7)),
    "penalty_dominates": lambda p: p.classify(p.dense(kernel_regularizer=p.keras.regularizers.L2(1.0)), optimizer=p.sgd(0.2)),
    "constant_input": lambda p: p.classify(x=np.ones_like(p.x)),
    "unscaled_input": lambda p: p.classify(p.dense("tanh"), p.x * 300, optimizer=p.sgd(0.05)),
    "initial_weights": lambda p: p.classify(p.dense("tanh", 2, kernel_initializer=p.keras.initializers.RandomNormal(0, 4)), optimizer=p.sgd(0.05)),
    "output_mismatch": lambda p: p.head("softmax", CLASSES, (p.x[:, :CLASSES] > 0).astype("float32"), "binary_crossentropy"),
    "conflicting_labels": lambda p: twice_seen(p, p.y),
    "unknown_tokens": unknown,
    "scaled_differently": lambda p: p.classify(valid=(p.x[:200] * 3 + 4, p.y[:200])),
    "missing_classes": of_two_classes,
    "inference_mode": slow_averages,
    "overfitting": renumbered,
    "signal_lost": lambda p: p.classify([*p.dense(), p.op(lambda h: p.tf.tile(p.tf.reduce_mean(h, 0, keepdims=True), [BATCH, 1]))]),
    "normalised_to_nothing": lambda p: p.classify([p.layers.LayerNormalization(), p.layers.Flatten(), *p.dense()], p.x[..., None]),
    "missing_preprocessing": lambda p: pretrained_on(p, 25_000),
    "never_in_training_mode": lambda p: p.classify([*p.dense(), p.layers.BatchNormalization()], training=None),
}  # fmt: skip

LONG_PROGRAMS = {
    "sorted_examples": sorted_by_class,
    "outliers": with_sentinels,
    "unmasked_padding": padded,
    "unscaled_targets": lambda p: p.head(None, 1, p.targets * 300 + 5000, "mse"),
    "hidden_activation": lambda p: rings(p, p.dense(None, 2)),
    "harmful_layer": lambda p: p.classify([p.layers.GaussianNoise(0.99), *p.dense()], p.x / 10),
    "optimizer_setting": lambda p: p.classify(optimizer=p.sgd(0.3, clipvalue=1e-5)),
    "learning_rate_schedule": decayed,
}  # fmt: skip
