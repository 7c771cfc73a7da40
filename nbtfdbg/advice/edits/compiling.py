"""`NewLoss`, `NewMetric` and `CompileAgain`: what `compile` is given."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from nbtfdbg.advice.edits import calls
from nbtfdbg.advice.edits.calls import Changes, NotHereError, argument, keyword_of, putting
from nbtfdbg.advice.edits.intents import CompileAgain, NewLoss, NewMetric
from nbtfdbg.advice.edits.names import beside, called, in_keras, named
from nbtfdbg.advice.edits.places import Place, UserProgram, replaced
from nbtfdbg.advice.edits.syntax import UnsureError
from nbtfdbg.graph.source import Stack

_ABBREVIATIONS = {
    "mse": "mean_squared_error",
    "mae": "mean_absolute_error",
    "kld": "kl_divergence",
    "mape": "mean_absolute_percentage_error",
    "msle": "mean_squared_logarithmic_error",
    "bce": "binary_crossentropy",
}
_LOSSES = {
    *_ABBREVIATIONS.values(),
    *("categorical_crossentropy", "sparse_categorical_crossentropy", "poisson", "huber"),
    *("binary_focal_crossentropy", "categorical_focal_crossentropy", "log_cosh"),
    *("hinge", "squared_hinge", "categorical_hinge", "cosine_similarity"),
}
_TRAINING = {"fit", "fit_generator", "train_on_batch"}


def _function_name(name: str) -> str:
    """Of a loss or a metric that may be named by its class, or by an abbreviation."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
    return _ABBREVIATIONS.get(words, words)


def _class_name(name: str) -> str:
    return _function_name(name).title().replace("_", "").replace("Kl", "KL")


def _entries(value: Place) -> Iterator[Place]:
    """What stands in a list or dict of losses or metrics, however deep."""
    seen = value.seen()
    match seen.node:
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Dict(values=items):
            if value.origin() != seen:
                raise UnsureError
            for each in items:
                yield from _entries(seen.at(each))
        case _:
            yield value


def _kind_of(value: Place) -> str:
    """The function name of a loss or metric that is given as a name, a function or an object."""
    given = value.constant()
    name = given if isinstance(given, str) else called(value.seen()) or named(value)
    return _function_name(name or "")


def rewrite_loss(program: UserProgram, intent: NewLoss) -> Changes:
    return calls.at_the_one(program, intent.stack, lambda place: _loss(place, intent))


def _loss(call: Place, intent: NewLoss) -> Changes:
    node, function = calls.call_at(call), called(call) or ""
    if function == "compile":
        given = argument(call, "loss", position=1)
        losses = list(_entries(given)) if given else []
        if intent.name is None:
            losses = [each for each in losses if _kind_of(each).endswith("crossentropy")]
        if len(losses) != 1:
            raise UnsureError
        return _given_loss(losses[0], intent)
    if _function_name(function) in _LOSSES:
        return _loss_call(call, intent)
    if _function_name(called(call.at(node.func).seen()) or "") in _LOSSES:
        return _given_loss(call.at(node.func), intent)  # a call of the loss object
    raise NotHereError


def _given_loss(value: Place, intent: NewLoss) -> Changes:
    if (old := _kind_of(value)) not in _LOSSES:
        raise UnsureError
    if isinstance(value.seen().node, ast.Call):
        return calls.within(value, lambda made: _loss_call(made, intent))
    name = intent.name or old

    def text(place: Place) -> tuple[str, Changes]:
        if not intent.from_logits:
            return place.literal(name), []
        spelled, imports = in_keras(place, f"losses.{_class_name(name)}")
        return f"{spelled}(from_logits=True)", imports

    return putting(value, text)


def _loss_call(call: Place, intent: NewLoss) -> Changes:
    """It makes a loss object, or computes a loss from labels and predictions."""
    node, old = calls.call_at(call), called(call) or ""
    is_class = old[0].isupper() and not old.isupper()
    position, new = 0 if is_class else 2, _function_name(intent.name or old)
    logits = argument(call, "from_logits", position=position) if "ntropy" in old else None
    if new == _function_name(old):
        if intent.from_logits or (logits and not keyword_of(call, "from_logits")):
            return calls.setting(call, "from_logits", intent.from_logits, position)
        return calls.removing(call, [logits.node]) if logits else []
    # What else is given to one loss may mean nothing to another.
    common = ("from_logits", "y_true", "y_pred", "name", "reduction")
    if len(node.args) > position or any(each.arg not in common for each in node.keywords):
        raise UnsureError
    name, changes = beside(call.at(node.func), _class_name(new) if is_class else new, "losses")
    changes.append(call.at(node.func).becomes(name))
    if intent.from_logits:
        return changes + calls.setting(call, "from_logits", True)
    return changes + calls.removing(call, [logits.node] if logits else [])


def rewrite_metric(program: UserProgram, intent: NewMetric) -> Changes:
    return calls.at_the_one(program, intent.stack, lambda place: _metric(place, intent))


def _metric(call: Place, intent: NewMetric) -> Changes:
    """It keeps its name, by which callbacks and the history know it."""
    node, old = calls.call_at(call), _function_name(intent.old)
    if called(call) == intent.old:
        name, changes = beside(call.at(node.func), intent.new, "metrics")
        if not argument(call, "name", position=0):
            changes += calls.adding(call, "name", call.literal(old))
        return [call.at(node.func).becomes(name), *changes]
    if called(call) != "compile":
        raise NotHereError
    lists = filter(None, (argument(call, name) for name in ("metrics", "weighted_metrics")))
    found = [each for given in lists for each in _entries(given) if _kind_of(each) == old]
    if len(found) != 1:
        raise UnsureError
    if isinstance(found[0].seen().node, ast.Call):
        return calls.within(found[0], lambda made: _metric(made, intent))

    def text(place: Place) -> tuple[str, Changes]:
        spelled, imports = in_keras(place, f"metrics.{intent.new}")
        return f"{spelled}(name={place.literal(old)})", imports

    if found[0].constant() == "accuracy":  # for which Keras chooses a class by the shapes
        raise UnsureError
    return putting(found[0], text)


def rewrite_compiling(program: UserProgram, intent: CompileAgain) -> Changes:
    compiling = _only_call(program, intent.compiled_at, {"compile"})
    training = _only_call(program, intent.stack, _TRAINING)
    source, statement = training.source, training.source.statement_of(training.node)
    # Compiling on each pass of a loop would throw the optimizer's state away each time.
    for around in source.ancestors(statement):
        if not isinstance(around, ast.stmt) or around is source.scope_of(statement):
            break
        if isinstance(around, ast.For | ast.While):
            if "trainable" in source.segment(around):
                break
            statement = around
    start = source.start(statement)
    if (indent := source.indent_before(start)) is None:
        raise UnsureError
    text = _compiling_anew(compiling, training)
    was = compiling.source.file.lines[compiling.node.lineno - 1]
    text = text.replace("\n" + was[: len(was) - len(was.lstrip())], "\n" + indent)
    return [training.replacing(start - len(indent), start - len(indent), f"{indent}{text}\n")]


def _only_call(program: UserProgram, stack: Stack, names: set[str]) -> Place:
    for places in program.places_at(stack):
        if len(found := [each for each in places if called(each) in names]) == 1:
            return found[0]
    raise UnsureError


def _compiling_anew(compiling: Place, training: Place) -> str:
    """With an optimizer of its own, since one that has been used knows only the old weights."""
    changes, old, new = [], calls.call_at(compiling).func, calls.call_at(training).func
    if not isinstance(old, ast.Attribute) or not isinstance(new, ast.Attribute):
        raise UnsureError
    scopes = [each.source.scope_of(each.node) for each in (compiling, training)]
    is_in_helper = scopes[0] not in (scopes[1], compiling.source.tree)
    model = training.at(new.value) if is_in_helper else compiling.at(old.value)
    changes.append(compiling.at(old.value).becomes(model.text))
    node = calls.call_at(compiling)
    optimizer = argument(compiling, "optimizer", position=0)
    for given in map(compiling.at, (*node.args, *(each.value for each in node.keywords))):
        made = given.seen() if given == optimizer else given
        if given == optimizer and not isinstance(made.node, ast.Call | ast.Constant):
            raise UnsureError
        changes.append(given.becomes(calls.copied(made, training, [])))
    return replaced(compiling.text, changes, compiling.source.start(node))
