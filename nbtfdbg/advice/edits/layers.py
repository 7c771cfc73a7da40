"""`NewActivation` and `DefaultInitializers`."""

from __future__ import annotations

import ast
import re

from nbtfdbg.advice.edits import calls
from nbtfdbg.advice.edits.calls import Changes, NotHereError, argument, keyword_of, putting
from nbtfdbg.advice.edits.intents import DefaultInitializers, NewActivation
from nbtfdbg.advice.edits.names import (
    beside,
    called,
    in_keras,
    in_tensorflow,
    is_graph_mode,
    is_keras,
    named,
    qualified,
)
from nbtfdbg.advice.edits.places import Place, UserProgram
from nbtfdbg.advice.edits.syntax import UnsureError

_POSITIONS = {"Activation": 0, "Dense": 1, "LSTM": 1, "GRU": 1, "SimpleRNN": 1, "dense": 2}
_LAYERS = {"Softmax": "softmax", "ReLU": "relu", "LeakyReLU": "leaky_relu", "ELU": "elu"}
_IN_NN = {"relu", "relu6", "leaky_relu", "elu", "selu", "tanh", "sigmoid", "softmax", "softplus"}
_IN_NN |= {"softsign", "swish", "log_softmax"}
_LINEAR_BY_DEFAULT = re.compile(r"Dense|dense|(Separable|Depthwise)?Conv\w+|conv\dd\w*")
_OTHER_DEFAULTS = dict.fromkeys(("LSTM", "GRU", "SimpleRNN"), "tanh") | {"fully_connected": "relu"}
_INITIALIZER = re.compile(r"(kernel|bias|weights|biases|depthwise|pointwise)_initializer")
_FILLED = re.compile(r"zeros|ones|fill|constant|(random_|truncated_)?(normal|uniform)")


def rewrite_activation(program: UserProgram, intent: NewActivation) -> Changes:
    old, new = (None if each == "linear" else each for each in (intent.old, intent.new))
    return calls.at_the_one(program, intent.stack, lambda place: _activation(place, old, new))


def _activation(call: Place, old: str | None, new: str | None) -> Changes:
    function = called(call) or ""
    keyword = "activation_fn" if function == "fully_connected" else "activation"
    value = argument(call, "activation", "activation_fn", position=_POSITIONS.get(function))
    default = _OTHER_DEFAULTS.get(function)
    if old is not None and _LAYERS.get(function) == old:
        return _other_layer(call, new)
    if old is not None and function == old:
        return _other_function(call, new)
    takes_names = function[:1].isupper() or function == ""  # Keras's layers, and the user's
    if value is None:
        if old != default or not (default or _LINEAR_BY_DEFAULT.fullmatch(function)):
            raise NotHereError
        text, imports = _spelled(call, new, takes_names)
        return [*calls.adding(call, keyword, text), *imports]
    if _name_of(value) != old:
        raise NotHereError
    is_default = _LINEAR_BY_DEFAULT.fullmatch(function) and not keyword_of(call, "activation_fn")
    if new is None and is_default and value.seen() == value and keyword_of(call, keyword):
        return calls.removing(call, [value.node])
    new = new or ("linear" if function == "Activation" else None)
    return putting(value, lambda place: _spelled(place, new, takes_names))


def _name_of(value: Place) -> str | None:
    """Keras's name for an activation that is given as a name, a function or a layer."""
    given = value.constant()
    if given is ...:
        given = _LAYERS.get(called(value.seen()) or "") or named(value)
        if given is None:
            raise UnsureError
    return None if given in (None, "linear", "identity") else str(given)


def _spelled(place: Place, new: str | None, takes_names: bool) -> tuple[str, Changes]:
    if new is None or takes_names:
        return place.literal(new), []
    if new not in _IN_NN:
        raise UnsureError
    return in_tensorflow(place, f"nn.{new}")


def _other_layer(call: Place, new: str | None) -> Changes:
    """`Softmax()` becomes an `Activation`, so that the layers keep their places in the model."""
    node = calls.call_at(call)
    if node.args or any(each.arg not in ("name", "dtype") for each in node.keywords):
        raise UnsureError
    name, imports = beside(call.at(node.func), "Activation", "layers")
    given = [call.literal(new or "linear"), *map(call.source.segment, node.keywords)]
    return [call.becomes(f"{name}({', '.join(given)})"), *imports]


def _other_function(call: Place, new: str | None) -> Changes:
    node, source = calls.call_at(call), call.source
    operand = argument(call, "logits", "features", "x", position=0)
    if operand is None or not calls.is_spelled_out(call) or not isinstance(operand.node, ast.expr):
        raise UnsureError
    if new is None:
        is_alone = isinstance(source.parents[node], ast.stmt | ast.Call | ast.keyword)
        is_safe = is_alone and "\n" not in operand.text
        return [call.becomes(operand.text if is_safe else source.atom(operand.node))]
    function = call.at(node.func)
    if is_keras(function):
        name, imports = in_keras(call, f"activations.{new}")
    elif qualified(function) is not None:
        name, imports = _spelled(call, new, takes_names=False)
    else:
        raise UnsureError
    given = [operand.text, *(source.segment(k) for k in node.keywords if k.arg == "name")]
    if len(node.args) == 1 and len(given) == 1 + len(node.keywords):
        return [function.becomes(name), *imports]
    return [call.becomes(f"{name}({', '.join(given)})"), *imports]


def rewrite_initializers(program: UserProgram, intent: DefaultInitializers) -> Changes:
    return calls.at_the_one(program, intent.stack, _initializers)


def _initializers(call: Place) -> Changes:
    node, function = calls.call_at(call), called(call) or ""
    if function in ("Variable", "get_variable"):
        return _variable(call)
    given = [each.value for each in node.keywords if _INITIALIZER.fullmatch(each.arg or "")]
    if not given and not (_LINEAR_BY_DEFAULT.fullmatch(function) or function in _OTHER_DEFAULTS):
        raise NotHereError
    is_positional = len(node.args) > (3 if function == "Dense" else 4)
    if not calls.is_spelled_out(call) or is_positional:
        raise UnsureError
    if any(call.at(each).varies_by_caller() for each in given):
        raise UnsureError
    return calls.removing(call, given)


def _variable(call: Place) -> Changes:
    """A vector is taken for a bias."""
    if called(call) == "get_variable":
        value, shape = argument(call, "initializer"), argument(call, "shape", position=1)
        if value is None or shape is None:
            raise UnsureError
        name = "zeros_initializer" if _is_vector(shape) else "glorot_uniform_initializer"
        return putting(value, lambda place: _called_with(in_tensorflow(place, name), ""))
    value = argument(call, "initial_value", position=0)
    if value is None or not _FILLED.fullmatch(called(made := value.seen()) or ""):
        raise UnsureError
    shape = argument(made, "shape", "dims", position=None if called(made) == "constant" else 0)
    if shape is None or keyword_of(made, "dtype") or made.source is not call.source:
        raise UnsureError
    if _is_vector(shape):
        text, imports = _called_with(in_tensorflow(made, "zeros"), shape.text)
    else:
        is_old = is_graph_mode(made)
        maker = in_tensorflow(made, "glorot_uniform_initializer") if is_old else None
        maker = _called_with(maker or in_keras(made, "initializers.GlorotUniform"), "")
        text, imports = _called_with(maker, shape.text)
    return [made.becomes(text), *imports]


def _is_vector(shape: Place) -> bool:
    if not isinstance(sizes := shape.seen().node, ast.List | ast.Tuple):
        raise UnsureError
    return len(sizes.elts) < 2


def _called_with(function: tuple[str, Changes], arguments: str) -> tuple[str, Changes]:
    return f"{function[0]}({arguments})", function[1]
