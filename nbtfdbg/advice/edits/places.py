"""A place in the user's program, and the way back from it to where its value was written."""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nbtfdbg.advice.edits.edit import split_lines
from nbtfdbg.advice.edits.syntax import Function, Node, Source, UnsureError, bound_by
from nbtfdbg.graph.source import Stack, cell_named, notebooks
from nbtfdbg.graph.source_files import SourceFile, file_named

_MOST_HOPS = 12  # from name to name
_ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}


class Hop(NamedTuple):
    """From a read of a variable to what binds it."""

    source: Source
    read: ast.AST
    binder: ast.AST


class Replacement(NamedTuple):
    """New text for a stretch of a source. `hops` led there from the call that it is meant for."""

    source: Source
    start: int
    end: int
    text: str
    hops: tuple[Hop, ...] = ()


def replaced(text: str, replacements: Iterable[Replacement], offset: int = 0) -> str:
    """`text` begins at `offset` in the source. Several intents may ask for the same replacement."""
    distinct = dict.fromkeys((each.start, each.end, each.text) for each in replacements)
    pieces, done = [], 0
    for start, end, new in sorted(distinct, key=lambda each: each[:2]):
        if start - offset < done or end - offset > len(text):
            raise UnsureError
        pieces += [text[done : start - offset], new]
        done = end - offset
    return "".join([*pieces, text[done:]])


class UserProgram:
    """The sources that one edit looks at. No change goes through a binder that is `kept`, or from
    one source to another unless `may_cross`."""

    def __init__(self) -> None:
        self.kept: set[ast.AST] = set()
        self.may_cross = True
        self._files: dict[int, Source] = {}

    def source(self, filename: str) -> Source:
        file = file_named(filename)
        if id(file) not in self._files:
            self._files[id(file)] = Source(file)
        return self._files[id(file)]

    @functools.cached_property
    def _cells(self) -> list[Source]:
        cells = []
        for text in dict.fromkeys(t for each in notebooks for t in reversed(each.programs())):
            with contextlib.suppress(UnsureError):
                cells.append(Source(SourceFile("", split_lines(text))))
        return cells

    def other_cells(self, source: Source) -> list[Source]:
        """Those that share its names, newest first. There are none for a file."""
        if source not in self._cells and cell_named(source.file) is None:
            return []
        # A cell that a stack leads to has one `Source`, so that its nodes can be compared.
        known = {each.text.strip(): each for each in self._files.values()}
        cells = (known.get(each.text.strip(), each) for each in self._cells)
        return [each for each in dict.fromkeys(cells) if each is not source]

    def reads_of(self, source: Source, binder: ast.AST) -> list[tuple[Source, ast.expr]]:
        """All that may use a variable, a function or a method, in any cell."""
        name, others = bound_by(binder), self.other_cells(source)
        if isinstance(binder, ast.Attribute) or isinstance(source.scope_of(binder), ast.ClassDef):
            name = binder.attr if isinstance(binder, ast.Attribute) else name
            return [
                (s, n) for s in (source, *others) for n in s.attributes[name] if n is not binder
            ]
        reads: list[tuple[Source, ast.expr]] = [(source, n) for n in source.reads_of(binder)]
        for cell in others if source.scope_of(binder) is source.tree else ():
            names = (n for n in cell.nodes if isinstance(n, ast.Name) and n.id == name)
            reads += [(cell, each) for each in names if not cell.binders(each.id, each)]
        return reads

    def places_at(self, stack: Stack) -> Iterator[list[Place]]:
        """Each of `Source.expressions_at`."""
        if stack:
            source = self.source(stack[0].filename)
            for nodes in source.expressions_at(stack[0].lineno):
                yield [Place(self, source, node, stack) for node in nodes]


@dataclass(frozen=True)
class Place:
    """A node, with the stack of the time when it ran. A change that `is_confined` stays in it."""

    program: UserProgram = field(repr=False)
    source: Source = field(repr=False)
    node: Node
    stack: Stack
    hops: tuple[Hop, ...] = ()
    is_confined: bool = False

    def at(self, node: Node) -> Place:
        return replace(self, node=node)

    @property
    def text(self) -> str:
        return self.source.segment(self.node)

    def replacing(self, start: int, end: int, text: str) -> Replacement:
        return Replacement(self.source, start, end, text, self.hops)

    def becomes(self, text: str) -> Replacement:
        return self.replacing(self.source.start(self.node), self.source.end(self.node), text)

    def literal(self, value: object) -> str:
        """As Python, in the user's kind of quotes."""
        own = isinstance(self.node, ast.Constant) and self.text[-1] in "'\""
        quote = self.text[-1] if own else self.source.quote
        is_plain = isinstance(value, str) and repr(value) == f"'{value}'" and quote not in value
        return f"{quote}{value}{quote}" if is_plain else repr(value)

    def binder(self) -> tuple[Source, ast.AST] | None:
        """What gave this name, or this attribute of `self`, its value."""
        match self.node:
            case ast.Name(id=name) if self.source.binders(name, self.node):
                found = self.source.binder_of(self.node)
                return None if found is None else (self.source, found)
            case ast.Name(id=name):
                for cell in self.program.other_cells(self.source):
                    if binders := cell.binders(name, cell.tree):
                        return (cell, binders[0]) if len(binders) == 1 else None
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                stores = [n for n in self.source.attributes[name] if isinstance(n.ctx, ast.Store)]
                return (self.source, stores[0]) if len(stores) == 1 else None
        return None

    def trail(self) -> list[Place]:
        """This, and then each expression that gave the one before it its value."""
        trail = [self]
        while len(trail[-1].hops) < _MOST_HOPS and (earlier := trail[-1].earlier()):
            trail.append(earlier)
        return trail

    def seen(self) -> Place:
        return self.trail()[-1]

    def earlier(self) -> Place | None:
        if (found := self.binder()) is None:
            return None
        source, binder = found
        hops = (*self.hops, Hop(source, self.node, binder))
        if isinstance(binder, ast.arg):
            return replace(self, hops=hops).passed(binder)
        value = source.assigned(binder)
        return replace(self, source=source, node=value, hops=hops) if value else None

    def passed(self, parameter: ast.arg) -> Place | None:
        """What the caller gave, or else the default."""
        function = self.source.scope_of(parameter)
        if not isinstance(function, Function) or (caller := self.caller_of(function)) is None:
            return None
        call = caller.node
        assert isinstance(call, ast.Call)
        if any(isinstance(each, ast.Starred) for each in call.args) or any(
            each.arg is None for each in call.keywords
        ):
            return None
        ordered, named = [*function.args.posonlyargs, *function.args.args], function.args.kwonlyargs
        decorators = map(ast.unparse, function.decorator_list)
        is_method = isinstance(self.source.scope_of(function), ast.ClassDef)
        takes_self = is_method and "staticmethod" not in decorators
        given = dict(zip(ordered[1:] if takes_self else ordered, call.args))
        keywords = {each.arg: each.value for each in call.keywords}
        if value := given.get(parameter) or keywords.get(parameter.arg):
            return caller.at(value)
        defaults: dict[ast.arg, ast.expr | None] = dict(zip(named, function.args.kw_defaults))
        defaults.update(zip(ordered[::-1], function.args.defaults[::-1]))
        return self.at(default) if (default := defaults.get(parameter)) else None

    def caller_of(self, function: Function) -> Place | None:
        """The call of a function around this place, if the user's code made it by name."""
        owner = self.source.scope_of(function)
        is_class = isinstance(owner, ast.ClassDef) and function.name == "__init__"
        name = bound_by(owner if is_class else function)
        for depth, frame in enumerate(self.stack[:-1], 1):
            is_within = function.lineno <= frame.lineno <= (function.end_lineno or 0)
            if frame.function == function.name and frame.filename == self.source.file and is_within:
                for places in self.program.places_at(self.stack[depth:]):
                    calls = [each for each in places if _last_name(each.node) == name]
                    if len(calls) == 1:
                        return replace(calls[0], hops=self.hops, is_confined=self.is_confined)
        return None

    def is_shared(self, function: ast.AST) -> bool:
        """Whether a function around this place may be called from more than one place."""
        owner = self.source.scope_of(function)
        binder = owner if bound_by(function) == "__init__" else function
        reads = self.program.reads_of(self.source, binder)
        return sum(not is_super(source.parents[read]) for source, read in reads) > 1

    def origin(self) -> Place:
        """The earliest of the trail at which a change is allowed."""
        trail = self.trail()
        for place, earlier in itertools.pairwise(trail):
            hop = earlier.hops[-1]
            is_far = hop.source is not place.source or (
                earlier.source is not place.source and not self.program.may_cross
            )
            if is_far or self.is_confined or hop.binder in self.program.kept:
                return place
        return trail[-1]

    def varies_by_caller(self) -> bool:
        """Whether this depends on a parameter to which other calls may give other values."""
        parts = (n for n in ast.walk(self.node) if isinstance(n, ast.Name | ast.Attribute))
        if any(self.at(each).varies_by_caller() for each in parts if each is not self.node):
            return True
        source, binder = self.binder() or (self.source, None)
        if isinstance(binder, ast.arg):
            return binder.arg != "self" and self.is_shared(source.scope_of(binder))
        return any(each.varies_by_caller() for each in self.trail()[1:2])

    def constant(self) -> object:
        """Its value if that is a literal, or else `...`."""
        node = self.seen().node
        return node.value if isinstance(node, ast.Constant) else ...

    def number(self) -> float | None:
        """Its value, if that is arithmetic on numbers that are written in the source."""
        place = self.seen()
        match place.node:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                return float(value)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return None if (number := place.at(operand).number()) is None else -number
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                a, b = place.at(left).number(), place.at(right).number()
                with contextlib.suppress(ArithmeticError, TypeError):
                    return None if a is None or b is None else float(_ARITHMETIC[type(op)](a, b))
        return None


def is_super(node: ast.AST) -> bool:
    return _last_name(node) == "super"


def _last_name(node: ast.AST) -> str | None:
    """Of what a call calls."""
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name
    return None


def is_only_printed(source: Source, read: ast.AST) -> bool:
    calls = (each for each in source.ancestors(read) if isinstance(each, ast.Call))
    return all(_last_name(each) in ("print", "format", "str") for each in calls) and any(
        _last_name(each) == "print" for each in source.ancestors(read)
    )
