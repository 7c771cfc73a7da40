"""Reading and changing a call's arguments, and values that may be written somewhere else."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Collection
from dataclasses import replace

from nbtfdbg.advice.edits.places import Place, Replacement, UserProgram, replaced
from nbtfdbg.advice.edits.syntax import Function, Source, UnsureError
from nbtfdbg.graph.source import Stack

Changes = list[Replacement]


class NotHereError(UnsureError):
    """This is not the expression that an intent means, though another on its line may be."""


def at_the_one(program: UserProgram, stack: Stack, rewrite: Callable[[Place], Changes]) -> Changes:
    """Rewrites the one expression at `stack` for which that raises no `NotHereError`."""
    for places in program.places_at(stack):
        found: dict[object, Changes] = {}
        for place in places:
            try:
                changes = rewrite(place)
            except NotHereError:
                continue
            # `Adam(0.1).minimize(loss)` is two calls that lead to one number.
            found[tuple(each[:4] for each in changes)] = changes
        if len(found) > 1:
            break
        if found:
            return found.popitem()[1]
    raise UnsureError


def call_at(place: Place) -> ast.Call:
    if not isinstance(place.node, ast.Call):
        raise NotHereError
    return place.node


def keyword_of(call: Place, *names: str) -> ast.keyword | None:
    return next((each for each in call_at(call).keywords if each.arg in names), None)


def argument(call: Place, *names: str, position: int | None = None) -> Place | None:
    if keyword := keyword_of(call, *names):
        return call.at(keyword.value)
    plain = list(itertools.takewhile(lambda a: not isinstance(a, ast.Starred), call_at(call).args))
    return call.at(plain[position]) if position is not None and position < len(plain) else None


def is_spelled_out(call: Place) -> bool:
    """Whether it has no `*args` or `**kwargs`, which may hold any argument."""
    node = call_at(call)
    return all(k.arg for k in node.keywords) and not any(type(a) is ast.Starred for a in node.args)


def adding(call: Place, name: str, text: str) -> Changes:
    """A last keyword argument, on a line of its own if the others have theirs."""
    source, node = call.source, call_at(call)
    if not is_spelled_out(call):
        raise UnsureError
    closing = source.end(node) - 1
    last = source.token_before(closing)
    if last.string == "(":
        return [call.replacing(last.end, last.end, f"{name}={text}")]
    if last.string != ",":
        return [call.replacing(last.end, last.end, f", {name}={text}")]
    indent = source.indent_before(source.start((node.keywords or node.args)[-1]))
    if indent is None or source.indent_before(closing) is None:
        return [call.replacing(last.end, last.end, f" {name}={text},")]
    next_line = source.line_around(last.start)[1]
    return [call.replacing(next_line, next_line, f"{indent}{name}={text},\n")]


def removing(call: Place, values: Collection[ast.AST]) -> Changes:
    """Without the arguments that have these values, and a comma for each. Comments stay."""
    source, node = call.source, call_at(call)
    given: list[ast.expr | ast.keyword] = [*node.args, *node.keywords]
    gone = [each for each in given if (each.value if type(each) is ast.keyword else each) in values]
    kept = [each for each in given if each not in gone]
    if any(a in gone and b in kept for a, b in itertools.pairwise(node.args)):
        raise UnsureError  # those after it would move up
    spans = []
    for each in gone:
        spans.append(_extent(source, node, each))
        if (comma := source.token_after(spans[-1][1])).string != "," and kept:
            comma = source.token_after(_extent(source, node, kept[-1])[1])
        if comma.string == ",":
            spans.append(comma[:2])
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        is_next = joined and not source.text[joined[-1][1] : start].strip()
        joined.append((joined.pop()[0] if is_next else start, end))
    return [call.replacing(*_with_spaces(source, *span), "") for span in joined]


def _with_spaces(source: Source, start: int, end: int) -> tuple[int, int]:
    """And with the whole line, if it has nothing else."""
    first, last = source.line_around(start)[0], source.line_around(end)[1]
    before, after = source.text[first:start], source.text[end:last]
    if after.strip():
        is_comment = after.lstrip().startswith("#") and before.strip()
        return start, end if is_comment else last - len(after.lstrip())
    return (first + len(before.rstrip()), end) if before.strip() else (first, last)


def _extent(source: Source, call: ast.Call, given: ast.expr | ast.keyword) -> tuple[int, int]:
    """With any brackets around it, which `ast` leaves out."""
    start, end = source.start(given), source.end(given)
    while (closing := source.token_after(end)).string == ")" and closing.end < source.end(call):
        start, end = source.token_before(start).start, closing.end
    return start, end


def putting(value: Place, text: Callable[[Place], tuple[str, Changes]]) -> Changes:
    """A new value, as far back along the trail as is allowed. `text` spells it for the place
    where it lands, and may add an import."""
    place = value.origin()
    if not place.is_confined and place.varies_by_caller():
        raise UnsureError
    parameter = place.hops[-1].binder if place.hops else None
    function = place.source.scope_of(parameter) if isinstance(parameter, ast.arg) else None
    is_default = isinstance(place.source.parents[place.node], ast.arguments)
    if is_default and isinstance(function, Function) and place.is_shared(function):
        # Other calls keep the default.
        caller = place.caller_of(function)
        if caller is None or not isinstance(parameter, ast.arg):
            raise UnsureError
        if parameter in function.args.posonlyargs:
            raise UnsureError
        new, imports = text(caller)
        return [*adding(caller, parameter.arg, new), *imports]
    new, imports = text(place)
    return [place.becomes(new), *imports]


def putting_literal(value: Place, literal: object) -> Changes:
    return putting(value, lambda place: (place.literal(literal), []))


def setting(call: Place, name: str, literal: object, position: int | None = None) -> Changes:
    if value := argument(call, name, position=position):
        return putting_literal(value, literal)
    return adding(call, name, call.literal(literal))


def within(value: Place, rewrite: Callable[[Place], Changes]) -> Changes:
    """Changes an object where it is made. If others use it, `value` gets a changed copy."""
    made = value.seen()
    is_default = isinstance(made.source.parents[made.node], ast.arguments)
    if value.origin() == made and not is_default:
        return rewrite(made)
    changes = rewrite(replace(made, is_confined=True))
    return putting(value, lambda place: (copied(made, place, changes), []))


def copied(place: Place, to: Place, changes: Changes) -> str:
    """The text of an expression, changed, if all its names mean at `to` what they did."""
    for name in (each for each in ast.walk(place.node) if isinstance(each, ast.Name)):
        here, there = place.source.binders(name.id, name), to.source.binders(name.id, to.node)
        if place.source is to.source:
            is_same = here == there and len(here) <= 1
        else:
            is_global = all(place.source.scope_of(each) is place.source.tree for each in here)
            is_imported = all(isinstance(each, ast.alias) for each in (*here, *there))
            is_neighbour = place.source in to.program.other_cells(to.source)
            is_same = is_neighbour and is_global and (not there or is_imported)
        if not is_same:
            raise UnsureError
    return replaced(place.text, changes, place.source.start(place.node))
