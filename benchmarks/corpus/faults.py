"""Kinds of fault, each a function from a program's source to the changes that plant it.

A function gives no change if the program has no place for its fault. It draws the strength from
`rng`. Its `words` are those of which a right account of the fault has one.
"""

import ast
import random
from typing import NamedTuple

from corpus.source import Source, argument, assigned, name_of

KINDS = {}

OPTIMIZERS = ["Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "Ftrl", "Lion", "Nadam"]
OPTIMIZERS += ["RMSprop", "SGD"]
SESSION_OPTIMIZERS = ["Adagrad", "Adam", "GradientDescent", "Momentum", "RMSProp"]
BY_STRING = {"adam": ("Adam", 0.001), "rmsprop": ("RMSprop", 0.001), "sgd": ("SGD", 0.01)}
HIDDEN_ACTIVATIONS = ("elu", "gelu", "relu", "selu", "sigmoid", "silu", "softplus", "tanh")

RATE = ("learning rate", "learning_rate", "step size")
INITIAL = ("initiali", "initial weight", "initial value", "start at", "starts at", "start as")
SCALE = ("scal", "normali", "standardi")
COLUMNS = "y, y_val = y.reshape(-1, 1), y_val.reshape(-1, 1)"
SENTINEL = ("sentinel", "outlier", "missing", "999")


class Plant(NamedTuple):
    kind: str
    text: str
    lines: list[int]  # at which a verdict may point
    words: tuple[str, ...]


def plant(kind, text, seed):
    """The program with a fault of this kind, or None if it has no place for one."""
    make, words = KINDS[kind]
    source = Source(text)
    changes = make(source, random.Random(f"{kind} {seed}")) or []
    if all(change.text is None for change in changes):
        return None
    return Plant(kind, *source.changed(changes), words)


def fault(*words):
    def register(make):
        KINDS[make.__name__] = make, words
        return make

    return register


# The optimizer


def _with_rates(source, rewrite):
    """`rewrite` gives the code that takes the place of each rate."""
    makers = [*OPTIMIZERS, *(f"{name}Optimizer" for name in SESSION_OPTIMIZERS)]
    makers += ["ExponentialDecay", "exponential_decay"]
    if source.calls("LearningRateScheduler"):  # which overrules the optimizer's own rate
        return []
    rates = [argument(call, "learning_rate", 0) for call in source.calls(*makers)]
    rates += source.arguments("warmup_target") + source.arguments("optimizer")
    rates += [statement.value for statement in source.assignments("learning_rate")]
    changes = []
    for rate in rates:
        if isinstance(rate, ast.Constant):
            name, value = BY_STRING.get(rate.value, (None, rate.value))
            code = f"keras.optimizers.{name}({rewrite(value)})" if name else rewrite(value)
            changes += [source.replace(rate, code), *source.point(source.uses(rate))]
    return changes


@fault(*RATE)
def rate_too_high(source, rng):
    factor = rng.choice([100, 300, 1000])
    return _with_rates(source, lambda rate: repr(float(f"{rate * factor:.2g}")))


@fault(*RATE)
def rate_too_low(source, rng):
    factor = rng.choice([1e-3, 1e-4, 1e-5])
    return _with_rates(source, lambda rate: f"{rate * factor:.2g}")


@fault(*RATE, "schedule", "decay")
def instant_decay(source, rng):
    for call in source.calls("ExponentialDecay", "exponential_decay"):
        steps = call.args[2 if source.is_session else 1]
        return [source.replace(steps, "1"), *source.point(source.uses(call))]
    if source.is_session or source.calls("CosineDecay", "ReduceLROnPlateau", "assign_sub"):
        return None
    schedule = f"keras.optimizers.schedules.ExponentialDecay({{}}, 1, {rng.choice([0.1, 0.5])})"
    return _with_rates(source, schedule.format)


@fault("weight decay", "weight_decay", "regulari", "penalty")
def strong_weight_decay(source, rng):
    changes, shrinkage = [], rng.choice([0.1, 0.2, 0.5])  # at each step
    for call in source.calls(*OPTIMIZERS):
        if isinstance(rate := name_of(argument(call, "learning_rate", 0)), float):
            changes.append(source.with_arguments(call, weight_decay=f"{shrinkage / rate:.1f}"))
            changes += source.point(source.uses(call))
    return changes


# The last layer and the loss


def _head(source):
    """The last layer of a model with a loss of Keras's, its activation, and the loss."""
    if not (source.layers() and source.losses()):
        return None, None, None
    head = source.layers()[-1]
    return head, name_of(argument(head, "activation")), source.losses()[-1]


def _at_head_or_loss(source, change):
    head, _, loss = _head(source)
    return [change, *source.point([head, loss, *source.uses(loss)])]


@fault("activation", "softmax", "sigmoid", "relu", "tanh")
def wrong_activation(source, rng):
    head, activation, _ = _head(source)
    if head is not None:
        wrong = {"sigmoid": ["softmax"], "softmax": ["relu", "tanh"]}
        choice = rng.choice(wrong.get(activation, ["softmax", "sigmoid", "relu", "tanh"]))
        return _at_head_or_loss(source, source.with_arguments(head, activation=f'"{choice}"'))


@fault("crossentropy", "cross-entropy", "cross entropy", "squared error", "mse", "mae")
def wrong_loss(source, rng):
    head, _, loss = _head(source)
    if head is None or not source.calls("compile"):
        return None
    name = name_of(loss).lower()
    if "sparse" in name:  # a regression loss on class numbers
        change = source.replace(loss, f'"{rng.choice(["mse", "mae"])}"')
        return [*_at_head_or_loss(source, change), _to_data(source, COLUMNS)]
    if "categorical" in name:
        wrong = "mae"
    elif "binary" in name:
        wrong = "categorical_crossentropy"
    else:
        wrong = rng.choice(["binary_crossentropy", "categorical_crossentropy"])
    return _at_head_or_loss(source, source.replace(loss, f'"{wrong}"'))


@fault("logits", "softmax", "sigmoid")
def logits_forgotten(source, rng):
    head, activation, loss = _head(source)
    if head is None or "crossentropy" not in name_of(loss).lower():
        return None
    if activation:
        return _at_head_or_loss(source, source.with_arguments(head, activation=None))
    return _at_head_or_loss(source, source.with_arguments(loss, from_logits=None))


@fault("logits", "softmax", "sigmoid", "twice")
def logits_claimed(source, rng):
    head, activation, loss = _head(source)
    if head is not None and not activation and source.arguments("from_logits"):
        squash = "sigmoid" if "Binary" in name_of(loss) else "softmax"
        return _at_head_or_loss(source, source.with_arguments(head, activation=f'"{squash}"'))
    for call in source.nodes(ast.Call):
        if logits := argument(call, "logits"):
            squash = "sigmoid" if "sigmoid" in name_of(call) else "softmax"
            return [source.replace(logits, f"tf.nn.{squash}(logits)"), *source.point([call])]


@fault("broadcast", "shape")
def broadcast_labels(source, rng):
    for call in source.calls("squeeze") if not source.arguments("logits") else ():  # which refuse
        losses = [s for s in source.nodes(ast.Assign) if assigned(s) == {"loss"}]
        return [source.replace(call, source.code(call.args[0])), *source.point(losses)]


@fault("metric", "early stopping", "earlystopping", "equal")
def stuck_metric(source, rng):
    head, activation, loss = _head(source)
    if head is None or not source.calls("fit") or "sparse" in name_of(loss).lower():
        return None
    fit = source.calls("fit")[-1]
    if argument(fit, "validation_data") or argument(fit, "validation_split"):
        stop = f'"val_accuracy", patience={rng.choice([1, 2, 3])}, restore_best_weights=True'
        metric = "keras.metrics.Accuracy()" if activation else '"accuracy"'
        return [
            source.with_arguments(source.calls("compile")[-1], metrics=f"[{metric}]"),
            source.with_arguments(fit, callbacks=f"[keras.callbacks.EarlyStopping({stop})]"),
        ]


# The layers


def _initialized(source, initializer, filled):
    """`filled` gives the code of a raw variable's value from that of its shape."""
    module = "tf.initializers" if source.is_session else "keras.initializers"
    code = f"{module}.{initializer}"
    changes = [source.with_arguments(layer, kernel_initializer=code) for layer in source.layers()]
    for variable in source.calls("Variable"):
        value = variable.args[0]
        if argument(value, "stddev"):
            changes.append(source.replace(value, filled.format(source.code(value.args[0]))))
    return changes


@fault(*INITIAL, "symmetr")
def zero_weights(source, rng):
    return _initialized(source, "zeros()", "tf.zeros({})")


@fault(*INITIAL, "symmetr", "identical")
def constant_weights(source, rng):
    value = rng.choice([0.1, 0.5, 1.0])
    return _initialized(source, f"constant({value})", f"tf.fill({{}}, {value})")


@fault(*INITIAL)
def huge_weights(source, rng):
    stddev = f"stddev={rng.choice([3.0, 10.0, 50.0])}"
    return _initialized(source, f"random_normal({stddev})", f"tf.random.normal({{}}, {stddev})")


def _with_hidden_activations(source, new):
    code = new and (f"tf.nn.{new}" if source.is_session else f'"{new}"')
    changes = [
        source.with_arguments(layer, activation=code)
        for layer in source.layers()[:-1]
        if name_of(argument(layer, "activation")) in HIDDEN_ACTIVATIONS
    ]
    changes += [source.replace(c.args[0], code or '"linear"') for c in source.calls("Activation")]
    for call in source.calls("relu"):
        inner = source.code(call.args[0])
        changes.append(source.replace(call, f"tf.nn.{new}({inner})" if new else f"({inner})"))
    return changes


@fault("activation", "linear")
def no_activations(source, rng):
    return _with_hidden_activations(source, None)


@fault("softmax")
def hidden_softmax(source, rng):
    return _with_hidden_activations(source, "softmax")


@fault("dropout")
def heavy_dropout(source, rng):
    rate = str(rng.choice([0.95, 0.98, 0.99]))
    if layers := source.calls("Dropout"):
        return [source.replace(layer.args[0], rate) for layer in layers]
    for feed in source.nodes(ast.Dict):
        for key, value in zip(feed.keys, feed.values):
            if name_of(key) == "drop":
                return [source.replace(value, rate), *source.point(source.calls("dropout"))]
    listed = [item for items in source.nodes(ast.List) for item in items.elts]
    for head in source.layers()[-1:]:
        if head in listed and source.calls("fit"):
            return [source.replace(head, f"layers.Dropout({rate}), {source.code(head)}")]


@fault("regulari", "penalty", "l1", "l2", "weight decay")
def strong_penalty(source, rng):
    factor = rng.choice([0.5, 1.0, 5.0])
    for statement in source.nodes(ast.AugAssign):
        if "l2_loss" in source.code(statement):
            return [source.replace(statement.value.left, str(factor))]
    if source.calls("fit") and not source.calls("GradientTape"):  # which would leave it out
        penalty = f"keras.regularizers.{rng.choice(['L1', 'L2'])}({factor})"
        layers = source.layers()
        return [source.with_arguments(a, kernel_regularizer=penalty) for a in layers[:-1] or layers]


@fault("momentum", "moving")
def slow_statistics(source, rng):
    momentum = str(rng.choice([0.999, 0.9997, 0.9999]))
    layers = source.calls("BatchNormalization", "batch_normalization")
    return [source.with_arguments(layer, momentum=momentum) for layer in layers]


@fault("padding", "padded", "mask")
def unmasked_padding(source, rng):
    if source.calls("LSTM", "GRU") and source.calls("Embedding"):
        pad = f"[[0, 0], [0, {rng.choice([60, 100])}]]"
        code = f"x, x_val = (keras.ops.pad(a, {pad}).numpy() for a in (x, x_val))"
        embedding = source.with_arguments(source.calls("Embedding")[0], mask_zero=None)
        return [*_in_data(source, code), embedding, *source.point(source.calls("LSTM", "GRU"))]


# What should change and does not


@fault("frozen", "freez", "trainable")
def frozen_layers(source, rng):
    layers = source.layers()
    is_one_model = len(source.calls(*OPTIMIZERS)) <= 1  # or else all of one might be frozen
    if len(layers) > 1 and is_one_model:
        frozen = rng.choice([layers[:-1], layers[1:]])
        changes = [source.with_arguments(layer, trainable="False") for layer in frozen]
        return changes + source.point(source.calls("fit", "minimize"))


@fault("updated", "never change", "not change", "left out", "var_list", "not trained", "untrained")
def variables_left_out(source, rng):
    last, updates = f"[-{rng.choice([1, 2])}:]", source.calls("minimize")
    if updates:
        changes = [source.with_arguments(updates[0], var_list=f"tf.trainable_variables(){last}")]
    else:
        lists = [s.value for s in source.nodes(ast.Assign) if assigned(s) == {"variables"}]
        owned = [a for a in source.nodes(ast.Attribute) if a.attr.startswith("trainable_")]
        changes = [source.replace(a, f"({source.code(a)}){last}") for a in lists or owned]
    return changes + source.point(source.calls("apply", "apply_gradients", "assign_sub"))


@fault("compile")
def not_compiled_again(source, rng):
    for thaw in source.nodes(ast.Assign):
        if source.code(thaw).endswith(".trainable = True"):
            removal = source.replace(source.calls("compile")[-1], "")
            return [removal, *source.point([thaw, source.calls("fit")[-1]])]


@fault("training=", "training mode", "inference mode", "moving")
def no_training_flag(source, rng):
    if layers := source.calls("BatchNormalization"):
        calls = [c for c in source.nodes(ast.Call) if name_of(argument(c, "training")) is True]
        return [source.with_arguments(call, training=None) for call in calls] + source.point(layers)


@fault("update_ops", "update ops", "moving")
def update_ops_forgotten(source, rng):
    changes = [source.replace(call, "[]") for call in source.calls("get_collection")]
    return changes + source.point(source.calls("batch_normalization", "minimize"))


# The data


def _to_data(source, code):
    """Adds a statement where the data has been made ready."""
    return source.insert_after(source.assignments("x", "y")[-1], code)


def _in_data(source, code):
    return [_to_data(source, code), *source.point(source.steps())]


def _has_classes(source):
    is_scored = source.calls("accuracy", "auc") and not source.calls("symptoms")
    return bool(is_scored and source.assignments("y"))


def _has_measurements(source):
    return bool(source.assignments("x")) and not source.calls("reviews", "sentences", "ratings")


def _has_amounts(source):
    return bool(source.calls("r_squared") and source.assignments("y"))


@fault(*SCALE)
def unscaled_inputs(source, rng):
    if scaling := source.scaling():
        change = source.replace(scaling.value, 'x.astype("float32"), x_val.astype("float32")')
        return [change, *source.point(source.steps())]
    if "Rescaling(1 / 255)" in source.text:
        change = source.replace(source.calls("Rescaling")[0], "layers.Identity()")
        return [change, *source.point(source.steps())]


@fault(*SCALE, "twice", "too small", "tiny")
def scaled_twice(source, rng):
    is_reconstructed = not source.assignments("y")  # and so the task itself would change
    in_model = source.calls("Rescaling") if "Rescaling(1 / 255)" in source.text else []
    if (source.scaling() or in_model) and not is_reconstructed:
        divisor = 255 if source.calls("digits") else rng.choice([255, 1000, 10_000])
        changes = _in_data(source, f"x, x_val = x / {divisor}, x_val / {divisor}")
        return changes + source.point(in_model or [source.scaling()])


@fault(*SCALE, "large", "huge")
def huge_targets(source, rng):
    if _has_amounts(source):
        unit = rng.choice([1000, 10_000, 100_000])
        return _in_data(source, f"y, y_val = (y + 5) * {unit}, (y_val + 5) * {unit}")


@fault("scaled differently", "different scale", "different range", "same scal", "same way")
def validation_scale(source, rng):
    if _has_measurements(source) and source.arguments("validation_data"):
        return _in_data(source, f"x_val = x_val {rng.choice(['* 255', '/ 255', '* 2 - 3'])}")


@fault("shuffl", "misalign", "unrelated", "do not match", "out of step")
def shuffled_labels(source, rng):
    if source.assignments("y"):
        name = rng.choice(["x", "y"])
        return _in_data(source, f"import numpy as np; {name} = np.random.permutation({name})")


SORT = 'x, y = x[y.argsort(kind="stable")], y[y.argsort(kind="stable")]'


@fault("shuffl", "sorted", "order")
def sorted_classes(source, rng):
    if not _has_classes(source):
        return None
    changes = [source.replace(c, source.code(c.func.value)) for c in source.calls("shuffle")]
    if not changes and not source.arguments("validation_split"):
        changes = [source.with_arguments(fit, shuffle="False") for fit in source.calls("fit")]
    return changes and changes + _in_data(source, SORT)


@fault("validation_split", "shuffl", "sorted", "classes")
def sorted_split(source, rng):
    if _has_classes(source) and source.calls("fit") and not source.calls("from_tensor_slices"):
        share, fit = str(rng.choice([0.3, 0.4, 0.5])), source.calls("fit")[-1]
        split = source.with_arguments(fit, validation_data=None, validation_split=share)
        return [split, *_in_data(source, SORT)]


@fault(*SENTINEL)
def input_sentinels(source, rng):
    if _has_measurements(source) and source.assignments("y"):
        every, value = rng.choice([23, 47, 101]), rng.choice([-999, -9999, 99999])
        return _in_data(source, f"x.flat[::{every}] = x_val.flat[::{every}] = {value}")


@fault(*SENTINEL)
def target_sentinels(source, rng):
    if _has_amounts(source):
        every, value = rng.choice([20, 50, 100]), rng.choice([-999, -9999, 99999])
        return _in_data(source, f"y[::{every}] = {value}")
