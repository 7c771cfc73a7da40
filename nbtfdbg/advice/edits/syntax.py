"""One file or cell, parsed: where its nodes are in its text, and what binds each of its names."""

from __future__ import annotations

import ast
import bisect
import functools
import itertools
import re
import tokenize
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from nbtfdbg.graph.libraries import is_users
from nbtfdbg.graph.source import LineNumber
from nbtfdbg.graph.source_files import SourceFile

Node = ast.expr | ast.stmt | ast.keyword
Function = ast.FunctionDef | ast.AsyncFunctionDef
_COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp
_SCOPES = ast.Module, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef
_LAYOUT = tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER
_ATOMS = ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.Constant


class UnsureError(Exception):
    """The source is not plain enough to be changed with certainty."""


class Token(NamedTuple):
    start: int
    end: int
    string: str


def _without_escapes(text: str) -> str:
    """Of the same length. Python would warn once more of an escape that it does not know."""
    return re.sub(
        r"\\(.)", lambda match: match[0] if match[1] in "\\'\"N" else f"_{match[1]}", text
    )


def parsed(text: str) -> ast.Module:
    try:
        return ast.parse(_without_escapes(text))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UnsureError from error


class Source:
    """Offsets count the characters of `text`."""

    def __init__(self, file: SourceFile) -> None:
        if "" in file.lines or not is_users(file):  # an excerpt, or a library's
            raise UnsureError
        self.file, self.text = file, "".join(file.lines)
        self.tree = parsed(self.text)
        self.nodes = list(ast.walk(self.tree))
        self.parents = {child: n for n in self.nodes for child in ast.iter_child_nodes(n)}
        self.attributes: dict[str | None, list[ast.Attribute]] = defaultdict(list)
        for node in self.nodes:
            if isinstance(node, ast.Attribute):
                self.attributes[node.attr].append(node)
        self._starts = [0, *itertools.accumulate(map(len, file.lines))]

    def start(self, node: Node) -> int:
        return self._offset(node.lineno, node.col_offset)

    def end(self, node: Node) -> int:
        return self._offset(node.end_lineno or 0, node.end_col_offset or 0)

    def _offset(self, lineno: int, byte: int) -> int:
        return self._starts[lineno - 1] + len(self.file.lines[lineno - 1].encode()[:byte].decode())

    def segment(self, node: Node) -> str:
        return self.text[self.start(node) : self.end(node)]

    def atom(self, node: ast.expr) -> str:
        """The node's text, in brackets unless it binds more tightly than any operator."""
        return self.segment(node) if isinstance(node, _ATOMS) else f"({self.segment(node)})"

    def line_around(self, offset: int) -> tuple[int, int]:
        """Where the line starts, and where the next does."""
        number = bisect.bisect_right(self._starts, offset)
        return self._starts[number - 1], self._starts[number]

    def indent_before(self, offset: int) -> str | None:
        """None unless only white space comes before this on its line."""
        before = self.text[self.line_around(offset)[0] : offset]
        return None if before.strip() else before

    @functools.cached_property
    def _tokens(self) -> list[Token]:
        found = tokenize.generate_tokens(map(_without_escapes, self.file.lines).__next__)
        kept = (each for each in found if each.type not in _LAYOUT)
        starts = ((self._starts[each.start[0] - 1] + each.start[1], each.string) for each in kept)
        return [Token(start, start + len(string), string) for start, string in starts]

    def token_before(self, offset: int) -> Token:
        return self._tokens[bisect.bisect_left(self._tokens, (offset,)) - 1]

    def token_after(self, offset: int) -> Token:
        return self._tokens[bisect.bisect_left(self._tokens, (offset,))]

    @functools.cached_property
    def quote(self) -> str:
        """The kind that the user prefers."""
        ends = [each.string[-1:] for each in self._tokens if each.string[-3:] != '"""']
        return "'" if ends.count("'") > ends.count('"') else '"'

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            yield (node := self.parents[node])

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(each for each in (node, *self.ancestors(node)) if isinstance(each, ast.stmt))

    def expressions_at(self, lineno: int) -> list[list[Node]]:
        """What may have been running at a line, likeliest first: the very expression if the number
        knows it, or else those that begin on the line, and then the rest of its statement, since
        AutoGraph gives a statement's first line for all of it."""
        found = [n for n in self.nodes if isinstance(n, ast.expr | ast.AugAssign)]
        if isinstance(lineno, LineNumber):
            # For a method, Python's own start may be that of the name after the dot.
            column, *end = lineno.extent
            ending = [n for n in found if [n.end_lineno, n.end_col_offset] == end]
            exact = [n for n in ending if (n.lineno, n.col_offset) == (lineno, column)]
            if exact := exact or [n for n in ending if _method_line(n) == lineno]:
                return [[*exact]]
        on_line: list[Node] = [n for n in found if lineno in (n.lineno, _method_line(n))]
        statements = {self.statement_of(each) for each in on_line}
        return [on_line, [n for n in found if self.statement_of(n) in statements]]

    def scope_of(self, node: ast.AST) -> ast.AST:
        """A default value and a decorator are evaluated outside their function."""
        child = node
        for parent in self.ancestors(node):
            is_outside = not isinstance(node, ast.arg) and (
                isinstance(child, ast.arguments) or child in getattr(parent, "decorator_list", ())
            )
            if isinstance(parent, _SCOPES + _COMPREHENSIONS) and not is_outside:
                return parent
            child = parent
        return self.tree

    @functools.cached_property
    def _binders(self) -> dict[tuple[ast.AST, str], list[ast.AST]]:
        binders = defaultdict(list)
        shared: dict[tuple[ast.AST, str], ast.AST] = {}
        for node in self.nodes:
            if isinstance(node, ast.Global | ast.Nonlocal):
                scope = self.scope_of(node)
                outer = self.tree if isinstance(node, ast.Global) else self.scope_of(scope)
                shared |= {(scope, name): outer for name in node.names}
        for node in self.nodes:
            if (name := bound_by(node)) is not None:
                scope = self.scope_of(node)
                binders[shared.get((scope, name), scope), name].append(node)
        return dict(binders)

    def binders(self, name: str, at: ast.AST) -> list[ast.AST]:
        """All that binds the variable which `name` means at a node."""
        scope = first = self.scope_of(at)
        while True:
            is_visible = scope is first or not isinstance(scope, ast.ClassDef)
            if is_visible and (found := self._binders.get((scope, name))):
                return found
            if scope is self.tree:
                return []
            scope = self.scope_of(scope)

    def binder_of(self, read: ast.Name) -> ast.AST | None:
        """The one binding that this read sees, whichever way the program goes."""
        binders = self.binders(read.id, read)
        if len(binders) == 1:
            return binders[0]
        if any(self.scope_of(each) is not self.scope_of(read) for each in binders):
            return None
        statement = self.statement_of(read)
        ranked = sorted(binders, key=lambda each: self.start(self.statement_of(each)))
        earlier = [b for b in ranked if self.start(self.statement_of(b)) < self.start(statement)]
        if not earlier:
            return None
        last, around = self.statement_of(earlier[-1]), [statement, *self.ancestors(statement)]
        block = next(
            body
            for _, body in ast.iter_fields(self.parents[last])
            if isinstance(body, list) and last in body
        )
        if not isinstance(earlier[-1], ast.arg) and not any(each in block for each in around):
            return None
        # A later one comes first from a loop's second pass on.
        loops = {each for each in around if isinstance(each, ast.For | ast.While)}
        loops -= {last, *self.ancestors(last)}
        is_rebound = any(loops.intersection(self.ancestors(each)) for each in binders)
        return None if is_rebound else earlier[-1]

    def reads_of(self, binder: ast.AST) -> list[ast.Name]:
        """Those that may see it. `x *= 2` reads `x` too."""
        name = bound_by(binder)
        names = (each for each in self.nodes if isinstance(each, ast.Name) and each.id == name)
        return [
            each
            for each in names
            if isinstance(each.ctx, ast.Load) or isinstance(self.parents[each], ast.AugAssign)
            if binder in self.binders(each.id, each) and self.binder_of(each) in (binder, None)
        ]

    def assigned(self, target: ast.AST) -> ast.expr | None:
        """The expression that a plain assignment gives to this target alone."""
        match parent := self.parents[target]:
            case ast.Assign(targets=[_], value=value) | ast.AnnAssign(value=value):
                return value
            case ast.Tuple(elts=targets) if isinstance(values := self.assigned(parent), ast.Tuple):
                if not any(isinstance(each, ast.Starred) for each in (*targets, *values.elts)):
                    return next((v for t, v in zip(targets, values.elts) if t is target), None)
        return None


def bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
            return name
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.ExceptHandler():
            return node.name
    return None


def _method_line(node: ast.AST) -> int | None:
    is_method = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    return node.func.end_lineno if isinstance(node, ast.Call) and is_method else None
