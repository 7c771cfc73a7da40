"""`NewNumber`: a learning rate, a momentum, a dropout rate, a penalty or a scale."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator
from dataclasses import replace

from nbtfdbg.advice.edits import calls
from nbtfdbg.advice.edits.calls import Changes, NotHereError, argument, keyword_of, putting, within
from nbtfdbg.advice.edits.intents import NewNumber
from nbtfdbg.advice.edits.names import called, in_keras, is_graph_mode, is_keras
from nbtfdbg.advice.edits.places import Place, UserProgram
from nbtfdbg.advice.edits.syntax import UnsureError
from nbtfdbg.graph.wording import significant

_OPTIMIZERS = {
    name.lower(): name
    for name in (
        *("SGD", "RMSprop", "Adam", "AdamW", "Adadelta", "Adagrad", "Adamax", "Adafactor"),
        *("Nadam", "Ftrl", "Lion", "Lamb", "Muon"),
    )
}
_STEPPING = {"minimize", "apply_gradients", "compute_gradients", "apply"}
_WRAPPERS = {"LossScaleOptimizer", "MixedPrecisionLossScaleOptimizer", "CrossShardOptimizer"}
# The arguments of a schedule that are rates, by position. The first sets its height.
_SCHEDULE = re.compile(r".*Decay(Restarts)?|.*_decay(_restarts)?|piecewise_constant")
_RATES = {"initial_learning_rate": 0, "learning_rate": 0, "warmup_target": None}
_MORE_RATES = {"PolynomialDecay": 2, "polynomial_decay": 3}  # `end_learning_rate`
_DEFAULT_END_RATE = 1e-4
# Where a function takes each number, if not only by keyword.
_POSITIONS = {
    "momentum": {
        "BatchNormalization": 1,
        "batch_normalization": 2,
        "SGD": 1,
        "RMSprop": 2,
        "MomentumOptimizer": 1,
        "RMSPropOptimizer": 2,
    },
    "rate": {
        **dict.fromkeys(("Dropout", "GaussianDropout", "AlphaDropout"), 0),
        **dict.fromkeys(("SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D"), 0),
        "dropout": 1,
    },
    "scale": {"Rescaling": 0},
}
_SYNONYMS = {"rate": ("dropout",), "momentum": ("decay",)}
_REGULARIZERS = {
    **dict.fromkeys(("L1", "l1"), ("l1",)),
    **dict.fromkeys(("L2", "l2"), ("l2",)),
    **dict.fromkeys(("L1L2", "l1_l2"), ("l1", "l2")),
    **dict.fromkeys(("l1_regularizer", "l2_regularizer"), ("scale",)),
}
_DEFAULT_PENALTY = 0.01


def number_text(number: float, digits: int = 6) -> str:
    """As people write it, without the digits that float32 adds."""
    if not math.isfinite(number):
        raise UnsureError
    return re.sub(r"e\+?(-?)0*", r"e\1", repr(significant(number, digits)))


def rewrite(program: UserProgram, intent: NewNumber) -> Changes:
    def at(place: Place) -> Changes:
        if not isinstance(place.node, ast.Call):
            return _factor(place, intent)
        if intent.name == "penalty":
            return _penalty(place, intent)
        if intent.name == "learning_rate" or _is_about_optimizer(place):
            return _in_optimizer(place, intent)
        return _in_call(place, intent)

    if intent.name == "penalty":
        # The op may be the `l2_loss`, whose sum is multiplied further on.
        try:
            return calls.at_the_one(program, intent.stack, at)
        except UnsureError:
            return _coefficient(program, intent)
    return calls.at_the_one(program, intent.stack, at)


def _is_close(number: float | None, other: float) -> bool:
    return number is not None and math.isclose(number, other, rel_tol=1e-5, abs_tol=1e-30)


def _put(value: Place, new: float) -> Changes:
    def text(place: Place) -> tuple[str, Changes]:
        match place.node:
            case ast.BinOp(op=ast.Div(), left=one) if 0 < new < 1 and place.at(one).number() == 1:
                if len(divisor := number_text(1 / new)) < len(number_text(new)):
                    return f"{place.at(one).text} / {divisor.removesuffix('.0')}", []
        return number_text(new), []

    return putting(value, text)


def _change(value: Place, old: float, new: float) -> Changes:
    """A number in any of the forms in which it is given to a function."""
    if (number := value.number()) is not None:
        if not _is_close(number, old):
            raise NotHereError
        return _put(value, new)
    made = value.seen()
    match made.node:
        case ast.Call() if called(made) in ("placeholder", "placeholder_with_default"):
            return _fed(made, old, new)
        case ast.Call(args=[inner, *_]) if called(made) in ("Variable", "constant", "float"):
            return within(value, lambda call: _change(call.at(inner), old, new))
        case ast.BinOp(op=ast.Sub(), left=one, right=other) if made.at(one).number() == 1:
            return _change(made.at(other), 1 - old, 1 - new)
    if _is_setting(made):
        return _put(value, new)
    raise UnsureError


def _is_setting(place: Place) -> bool:
    """Such as `args.lr` or `config["lr"]`. What a call gives may be a schedule, or a tensor."""
    node = place.node
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Constant):
            return False
        node = node.value
    is_named = node is not place.node and isinstance(node, ast.Name) and node.id != "self"
    return is_named and not re.search("sched|decay", place.text.lower().replace("weight_decay", ""))


def _fed(placeholder: Place, old: float, new: float) -> Changes:
    """Wherever it is fed that number, and so not where an evaluation feeds another."""
    source, changes = placeholder.source, []
    start = replace(placeholder, hops=())
    for feeds in (each for each in source.nodes if isinstance(each, ast.Dict)):
        for key, value in zip(feeds.keys, feeds.values):
            is_ours = key is not None and start.at(key).seen().node is placeholder.node
            if is_ours and _is_close(start.at(value).number(), old):
                changes += _put(start.at(value), new)
    default = argument(start, "input", position=0)
    if called(start) == "placeholder_with_default" and default and _is_close(default.number(), old):
        changes += _put(default, new)
    if not changes:
        raise UnsureError
    return changes


def _in_call(call: Place, intent: NewNumber) -> Changes:
    name, function = intent.name, called(call) or ""
    position = _POSITIONS.get(name, {}).get(function)
    if name == "rate":
        kept = argument(call, "keep_prob", "output_keep_prob", "input_keep_prob")
        if kept is None and function == "dropout" and _takes_keep_prob(call):
            kept = argument(call, position=1)
        if kept is not None:
            return _change(kept, 1 - intent.old, 1 - intent.new)
    value = argument(call, name, position=position)
    if value := value or (None if position else argument(call, *_SYNONYMS.get(name, ()))):
        return _change(value, intent.old, intent.new)
    if position is None:
        raise NotHereError
    return calls.adding(call, name, number_text(intent.new))


def _takes_keep_prob(call: Place) -> bool:
    """In TensorFlow 1, the second argument of `nn.dropout` is that, and elsewhere the rate."""
    function = call.at(calls.call_at(call).func)
    is_old = is_graph_mode(call) or ".v1." in function.text
    is_layer = is_keras(function) or ("layers." in function.text and "contrib" not in function.text)
    return is_old and not is_layer


def _is_about_optimizer(call: Place) -> bool:
    return called(call) in {"compile", *_STEPPING}


def _in_optimizer(call: Place, intent: NewNumber) -> Changes:
    """`call` makes an optimizer, wraps one, compiles with one or takes a step with one."""
    node, function = calls.call_at(call), called(call) or ""
    if function in _STEPPING and isinstance(node.func, ast.Attribute):
        return _in_given_optimizer(call.at(node.func.value), intent)
    if function == "compile" or function in _WRAPPERS:
        if given := argument(call, "optimizer", "inner_optimizer", position=0):
            return _in_given_optimizer(given, intent)
        text, imports = _new_optimizer(call, "rmsprop", intent)
        return [*calls.adding(call, "optimizer", text), *imports]
    is_stock = function in _OPTIMIZERS.values() or function.endswith("Optimizer")
    if intent.name != "learning_rate":
        return _in_call(call, intent)
    if (keyword := keyword_of(call, "lr")) and is_stock and not keyword_of(call, intent.name):
        # Keras 2.11 and later ignore `lr=`, so the rate that ran may not be the one that is there.
        start = call.source.start(keyword)
        renamed = call.replacing(start, start + len("lr"), intent.name)
        return [renamed, *_put(call.at(keyword.value), intent.new)]
    rate = argument(call, intent.name, "lr", position=0 if is_stock else None)
    if rate is None and is_stock:
        return calls.adding(call, intent.name, number_text(intent.new))
    if rate is None or _SCHEDULE.fullmatch(function):
        raise NotHereError
    if _SCHEDULE.fullmatch(called(rate.seen()) or ""):
        return within(rate, lambda schedule: _scaled(schedule, intent))
    return _change(rate, intent.old, intent.new)


def _in_given_optimizer(given: Place, intent: NewNumber) -> Changes:
    if isinstance(name := given.constant(), str):
        return putting(given, lambda place: _new_optimizer(place, name, intent))
    # Whatever else uses the variable uses this very optimizer, so no use needs a copy.
    made = replace(given.seen(), hops=())
    if not isinstance(made.node, ast.Call):
        raise UnsureError
    return _in_optimizer(made, intent)


def _new_optimizer(place: Place, name: str, intent: NewNumber) -> tuple[str, Changes]:
    if name.lower() not in _OPTIMIZERS:
        raise UnsureError
    text, imports = in_keras(place, f"optimizers.{_OPTIMIZERS[name.lower()]}")
    return f"{text}({intent.name}={number_text(intent.new)})", imports


def _scaled(schedule: Place, intent: NewNumber) -> Changes:
    """The whole schedule, times the factor that was tried."""
    function, changes = called(schedule) or "", []
    if not intent.old:
        raise UnsureError
    factor = intent.new / intent.old
    rates = [argument(schedule, name, position=position) for name, position in _RATES.items()]
    if "iecewise" in function:
        values = argument(schedule, "values", position=1 if function[0] == "P" else 2)
        if values is None or not isinstance(listed := values.seen().node, ast.List | ast.Tuple):
            raise UnsureError
        rates = [values.seen().at(each) for each in listed.elts]
    elif function in _MORE_RATES:
        rates.append(argument(schedule, "end_learning_rate", position=_MORE_RATES[function]))
        if rates[-1] is None:
            end = number_text(_DEFAULT_END_RATE * factor)
            changes += calls.adding(schedule, "end_learning_rate", end)
    for rate in dict.fromkeys(filter(None, rates)):
        if (number := rate.number()) is None:
            raise UnsureError
        changes += _put(rate, number * factor) if number else []
    return changes


def _penalty(call: Place, intent: NewNumber) -> Changes:
    """Each of a layer's regularizers that has the old factor."""
    changes = []
    for keyword in calls.call_at(call).keywords:
        if (keyword.arg or "").endswith("regularizer"):
            try:
                changes += _regularizer(call.at(keyword.value), intent)
            except NotHereError:
                continue
    if not changes:
        raise NotHereError
    return changes


def _regularizer(value: Place, intent: NewNumber) -> Changes:
    def new(place: Place, names: tuple[str, ...]) -> tuple[str, Changes]:
        text, imports = in_keras(place, f"regularizers.{''.join(names).upper()}")
        return f"{text}({', '.join(f'{n}={number_text(intent.new)}' for n in names)})", imports

    name = value.constant()
    if name is None or (isinstance(name, str) and not _is_close(_DEFAULT_PENALTY, intent.old)):
        raise NotHereError
    if isinstance(name, str) and name in _REGULARIZERS:
        return putting(value, lambda place: new(place, _REGULARIZERS[name]))
    if called(value.seen()) not in _REGULARIZERS:
        raise UnsureError
    return within(value, lambda made: _factors(made, intent))


def _factors(made: Place, intent: NewNumber) -> Changes:
    names, changes = _REGULARIZERS[called(made) or ""], []
    for position, name in enumerate(names):
        keywords = (name, "l") if len(names) == 1 else (name,)
        factor = argument(made, *keywords, position=position)
        if factor is None and len(names) == 1 and _is_close(_DEFAULT_PENALTY, intent.old):
            changes += calls.adding(made, name, number_text(intent.new))
        elif factor is not None and (len(names) == 1 or _is_close(factor.number(), intent.old)):
            changes += _change(factor, intent.old, intent.new)
    if not changes:
        raise NotHereError
    return changes


def _coefficient(program: UserProgram, intent: NewNumber) -> Changes:
    """The number by which what was computed at the intent's line is multiplied later on."""
    found = []
    for places in list(program.places_at(intent.stack))[:1]:
        computed = {each.node for each in places if called(each) == "l2_loss"}
        for start in places[:1]:
            for product in (start.at(n) for n in start.source.nodes if isinstance(n, ast.BinOp)):
                for factor, other in _factors_of(product):
                    if _is_close(factor.number(), intent.old) and computed & set(_parts(other)):
                        found.append(factor)
    if len(found) != 1:
        raise UnsureError
    return _put(found[0], intent.new)


def _parts(place: Place) -> Iterator[ast.AST]:
    """The nodes of an expression, and of those that gave its variables their values."""
    for node in ast.walk(place.node):
        yield node
        if isinstance(node, ast.Name):
            for earlier in place.at(node).trail()[1:2]:
                yield from _parts(earlier)


def _factors_of(place: Place) -> list[tuple[Place, Place]]:
    match place.node:
        case ast.BinOp(op=ast.Mult(), left=left, right=right):
            return [(place.at(left), place.at(right)), (place.at(right), place.at(left))]
        case ast.AugAssign(op=ast.Mult(), target=target, value=value):
            return [(place.at(value), place.at(target))]
    return []


def _factor(place: Place, intent: NewNumber) -> Changes:
    """A penalty times a number, or divided by one."""
    if intent.name != "penalty":
        raise NotHereError
    for factor, other in _factors_of(place):
        if _is_close(factor.number(), intent.old) and other.number() is None:
            return _put(factor, intent.new)
    match place.node:
        case (
            ast.BinOp(op=ast.Div(), left=a, right=b)
            | ast.AugAssign(op=ast.Div(), target=a, value=b)
        ):
            divisor, other = place.at(b), place.at(a)
            if (
                intent.old
                and _is_close(divisor.number(), 1 / intent.old)
                and other.number() is None
            ):
                if not intent.new:
                    raise UnsureError
                return _put(divisor, 1 / intent.new)
    raise NotHereError
