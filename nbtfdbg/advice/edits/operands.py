"""`GuardOperand`: keeps an operand within its op's domain."""

from __future__ import annotations

import ast
from collections.abc import Callable

from nbtfdbg.advice.edits import calls
from nbtfdbg.advice.edits.calls import Changes, argument
from nbtfdbg.advice.edits.intents import Guard, GuardOperand
from nbtfdbg.advice.edits.names import called, in_keras, in_tensorflow, is_keras, qualified
from nbtfdbg.advice.edits.numbers import number_text
from nbtfdbg.advice.edits.places import Place, UserProgram
from nbtfdbg.advice.edits.syntax import UnsureError

_ROOTS = {"norm", "reduce_std"}  # which take no epsilon
_FUNCTIONS = {
    "RealDiv": {"divide", "div", "truediv", "realdiv", "true_divide"},
    "Pow": {"pow", "power"},
    "Sqrt": {"sqrt", *_ROOTS},
    **{name: {name.lower()} for name in ("Log", "Log1p", "Rsqrt")},
    **{f"A{name}": {f"a{name}", f"arc{name}"} for name in ("cos", "sin", "tanh", "cosh")},
}
_OPERATORS = {"RealDiv": ast.Div, "Pow": ast.Pow}
_ARITHMETIC = ast.Add | ast.Sub | ast.Mult | ast.Div | ast.Pow | ast.MatMult
_IN_TENSORFLOW = {"clip": "clip_by_value", "divide_no_nan": "math.divide_no_nan"}
_IN_TENSORFLOW |= {"softplus": "nn.softplus", "maximum": "maximum"}


def rewrite(program: UserProgram, intent: GuardOperand) -> Changes:
    for places in program.places_at(intent.stack):
        sites = [(each, operand) for each in places if (operand := _operand(each, intent.op_type))]
        if len(sites) == intent.among:
            # Python computes the one that ends first before the others.
            source = sites[0][0].source
            sites.sort(key=lambda site: (source.end(site[0].node), -source.start(site[0].node)))
            return _guarded(*sites[intent.ordinal], intent)
    raise UnsureError


def _operand(place: Place, op_type: str) -> Place | None:
    """If this expression makes such an op, and the operand is no mere number."""
    is_divisor, operator = op_type == "RealDiv", _OPERATORS.get(op_type)
    match place.node:
        case ast.BinOp(left=left, op=op, right=right) if type(op) is operator:
            operand: Place | None = place.at(right if is_divisor else left)
        case ast.AugAssign(op=op, value=value) if type(op) is operator and is_divisor:
            operand = place.at(value)
        case ast.Call(func=function) if called(place) in _FUNCTIONS[op_type]:
            if (qualified(place.at(function)) or "").partition(".")[0] in ("numpy", "math"):
                return None
            names = ("y", "x2") if is_divisor else ("x", "x1", "tensor", "input_tensor")
            operand = argument(place, *names, position=int(is_divisor))
        case _:
            return None
    return operand if operand and operand.number() is None else None


def _guarded(site: Place, operand: Place, intent: GuardOperand) -> Changes:
    numbers = [number_text(each, digits=9) for each in intent.numbers]
    is_list = isinstance(operand.seen().node, ast.List | ast.Tuple | ast.ListComp)
    if is_list or (intent.is_converted and not _converts(operand)):
        raise UnsureError  # the op took integers or a list, to which no float can be added
    if called(site) in _ROOTS:
        if intent.guard is not Guard.ADD:
            raise UnsureError
        return _written_out(site, operand, numbers[0])
    if intent.guard is Guard.ADD:
        return _adding(site, operand, numbers[0])
    name, imports = _function(site, intent.guard.value)
    if intent.guard is Guard.DIVIDE_NO_NAN:
        return [*_dividing(site, operand, name), *imports]
    if intent.guard is Guard.SOFTPLUS:
        operand = _assigned(operand, intent)
    return [*_around(operand, f"{name}(", "".join(f", {each}" for each in numbers) + ")"), *imports]


def _converts(operand: Place) -> bool:
    dtype = argument(operand, "dtype", position=1) if called(operand) == "cast" else None
    return called(operand) in ("stack", "to_float") or bool(dtype and "int" not in dtype.text)


def _function(site: Place, name: str) -> tuple[str, Changes]:
    """From the library that the site uses, or else the one that the program has."""
    uses_keras = isinstance(site.node, ast.Call) and is_keras(site.at(site.node.func))
    is_keras_3 = any(
        "keras.ops." in (qualified(site.at(each)) or "")
        for each in (site.node, *ast.walk(site.source.statement_of(site.node)))
        if isinstance(each, ast.Attribute)
    )
    if is_keras_3:
        return in_keras(site, f"ops.{name}")
    if uses_keras and name != Guard.DIVIDE_NO_NAN.value:
        return in_keras(site, f"backend.{name}")
    return in_tensorflow(site, _IN_TENSORFLOW[name])


def _around(place: Place, before: str, after: str) -> Changes:
    start, end = place.source.start(place.node), place.source.end(place.node)
    return [place.replacing(start, end, f"{before}{place.text}{after}")]


def _adding(site: Place, operand: Place, epsilon: str) -> Changes:
    source, node = site.source, operand.node
    assert isinstance(node, ast.expr)
    is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, _ARITHMETIC)
    text = f"{operand.text if is_sum else source.atom(node)} + {epsilon}"
    before, after = source.token_before(source.start(node)), source.token_after(source.end(node))
    is_enclosed = not isinstance(site.node, ast.BinOp) or (before.string, after.string) == (
        "(",
        ")",
    )
    return [operand.becomes(text if is_enclosed else f"({text})")]


def _dividing(site: Place, divisor: Place, name: str) -> Changes:
    if isinstance(site.node, ast.Call):
        return [site.at(site.node.func).becomes(name)]
    if not isinstance(site.node, ast.BinOp) or site.at(site.node.left).number() is not None:
        raise UnsureError  # a plain number would not take the divisor's type
    return [site.becomes(f"{name}({site.at(site.node.left).text}, {divisor.text})")]


def _assigned(operand: Place, intent: GuardOperand) -> Place:
    """The expression that made the tensor for all its users."""
    made = operand.seen()
    is_assignment = isinstance(made.source.parents[made.node], ast.Assign | ast.Tuple)
    if made == operand or not is_assignment or not intent.made_at:
        raise UnsureError
    line = intent.made_at[0]
    is_there = made.node.lineno <= line.lineno <= (made.node.end_lineno or 0)
    is_computed = isinstance(made.node, ast.BinOp | ast.Subscript | ast.Call)
    if not (is_there and is_computed and line.filename == made.source.file):
        raise UnsureError
    if called(made) in ("Variable", "get_variable", "add_weight"):
        raise UnsureError
    return Place(made.program, made.source, made.node, made.stack)


def _written_out(site: Place, operand: Place, epsilon: str) -> Changes:
    node, is_spread = calls.call_at(site), called(site) == "reduce_std"
    kept = [each for each in node.keywords if each.value is not operand.node]
    is_plain = all(each.arg in ("axis", "keepdims") for each in kept)
    if not is_plain or (called(site) == "norm" and node.args[1:]) or is_keras(site.at(node.func)):
        raise UnsureError
    imports: Changes = []

    def call(name: str) -> Callable[..., str]:
        spelled, needed = in_tensorflow(site, name)
        imports.extend(needed)
        return lambda *given: f"{spelled}({', '.join(given)})"

    rest = [*map(site.source.segment, node.args[1:]), *map(site.source.segment, kept)]
    if is_spread:
        squares = call("math.reduce_variance")(operand.text, *rest)
    else:
        squares = call("reduce_sum")(call("square")(operand.text), *rest)
    return [site.becomes(call("sqrt")(f"{squares} + {epsilon}")), *imports]
