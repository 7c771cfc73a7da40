"""What a program's names stand for, and how it would spell a name of Keras's or TensorFlow's."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator

from nbtfdbg.advice.edits.places import Place, Replacement
from nbtfdbg.advice.edits.syntax import Source, UnsureError, bound_by
from nbtfdbg.graph.source import notebooks

# Longer ones first, since one may begin with another.
_TENSORFLOWS = ("tensorflow.compat.v1", "tensorflow.compat.v2", "tensorflow", "nbtfdbg.tf")
_KERASES = ("keras", "tf_keras", *(f"{each}.keras" for each in _TENSORFLOWS))


def qualified(place: Place) -> str | None:
    """Such as "tensorflow.nn.relu", whatever it was imported as. None if it is not an import."""
    place = place.seen()
    if isinstance(place.node, ast.Attribute):
        return (owner := qualified(place.at(place.node.value))) and f"{owner}.{place.node.attr}"
    if not isinstance(place.node, ast.Name):
        return None
    binders = _binders(place, place.node.id)
    paths = {_path(source, each) for source, each in binders}
    return paths.pop() if len(paths) == 1 else None


def named(place: Place) -> str | None:
    """The last part of a name, such as "relu". None for a function or class of the user's."""
    place = place.seen()
    match place.node:
        case ast.Attribute(attr=name):
            return name
        case ast.Name(id=name) if not _binders(place, name):  # from `import *`
            return name
    return (path := qualified(place)) and path.rpartition(".")[2]


def called(place: Place) -> str | None:
    return named(place.at(place.node.func)) if isinstance(place.node, ast.Call) else None


def is_keras(place: Place) -> bool:
    return _library(qualified(place), _KERASES) is not None


def is_graph_mode(place: Place) -> bool:
    """Whether the program is written for TensorFlow 1."""
    library = _most_used(place, _TENSORFLOWS)
    names = {name for each in _sources(place) for name, uses in each.attributes.items() if uses}
    is_old = not names.isdisjoint({"placeholder", "Session", "InteractiveSession"})
    return library in ("tensorflow.compat.v1", "nbtfdbg.tf") or (is_old and "compat" not in names)


def in_keras(place: Place, path: str) -> tuple[str, list[Replacement]]:
    """How to write such as "optimizers.Adam" here, and the import that this takes, if any."""
    library = _most_used(place, _KERASES)
    if library is None and (tensorflow := _most_used(place, _TENSORFLOWS[:-1])):
        library = f"{tensorflow}.keras"
    return _spelled(place, library, path)


def in_tensorflow(place: Place, path: str) -> tuple[str, list[Replacement]]:
    return _spelled(place, _most_used(place, _TENSORFLOWS), path)


def beside(function: Place, name: str, path: str) -> tuple[str, list[Replacement]]:
    """Another name of the module that `function` is from, which Keras has at `path`."""
    if isinstance(function.node, ast.Attribute):
        return f"{function.source.segment(function.node.value)}.{name}", []
    return in_keras(function, f"{path}.{name}")


def _spelled(place: Place, library: str | None, path: str) -> tuple[str, list[Replacement]]:
    if library is None:
        raise UnsureError
    wanted, spellings = f"{library}.{path}", []
    for name in dict.fromkeys(bound_by(alias) or "" for _, alias in _imports(place)):
        binders = _binders(place, name)
        paths = {_path(source, each) for source, each in binders}
        prefix = _library(wanted, tuple(filter(None, paths))) if len(paths) == 1 else None
        if prefix and any(_is_in_force(place, name, source, each) for source, each in binders):
            spellings.append(name + wanted.removeprefix(prefix))
    if spellings:
        return min(spellings, key=lambda each: each.count(".")), []
    module, _, name = wanted.rpartition(".")
    if _binders(place, name):
        raise UnsureError
    return name, [_importing(place, library, f"from {module} import {name}\n")]


def _is_in_force(place: Place, name: str, source: Source, binder: ast.AST) -> bool:
    if source is not place.source:
        return any(each.defines(name) for each in notebooks)
    is_deferred = source.scope_of(binder) is not source.scope_of(place.node)
    return is_deferred or source.start(source.statement_of(binder)) < source.start(place.node)


def _importing(place: Place, library: str, line: str) -> Replacement:
    """After the last import from that library that runs first, or else before the first code."""
    source, top = place.source, place.source.start(place.node)
    earlier = [each for each in source.tree.body if source.start(each) <= top]
    imports = [
        each
        for each in earlier[:-1]
        if isinstance(each, ast.Import | ast.ImportFrom)
        if any(_library(_path(source, alias), (library,)) for alias in each.names)
    ]
    if imports:
        at = source.line_around(source.end(imports[-1]))[1]
    else:
        code = (each for each in earlier if not _must_come_first(each))
        first = next(code, earlier[-1])
        lineno = min([first.lineno, *(d.lineno for d in getattr(first, "decorator_list", ()))])
        at = sum(map(len, source.file.lines[: lineno - 1]))
    if at > top:
        raise UnsureError
    return Replacement(source, at, at, line)


def _must_come_first(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(value=ast.Constant()) | ast.Import() | ast.ImportFrom():
            return True
    return "get_ipython()" in ast.unparse(statement)  # a magic, which may install the library


def _sources(place: Place) -> list[Source]:
    return [place.source, *place.program.other_cells(place.source)]


def _imports(place: Place) -> Iterator[tuple[Source, ast.alias]]:
    for source in _sources(place):
        yield from ((source, each) for each in source.nodes if isinstance(each, ast.alias))


def _binders(place: Place, name: str) -> list[tuple[Source, ast.AST]]:
    for source in _sources(place):
        at = place.node if source is place.source else source.tree
        if binders := source.binders(name, at):
            return [(source, each) for each in binders]
    return []


def _path(source: Source, binder: ast.AST) -> str | None:
    """What an import binds its name to."""
    match binder, source.parents[binder]:
        case ast.alias(name=name), ast.ImportFrom(module=module, level=0):
            return f"{module}.{name}"
        case ast.alias(name=name, asname=alias), ast.Import():
            return name if alias else name.partition(".")[0]
    return None


def _library(path: str | None, libraries: tuple[str, ...]) -> str | None:
    return next((each for each in libraries if f"{path}.".startswith(f"{each}.")), None)


def _most_used(place: Place, libraries: tuple[str, ...]) -> str | None:
    """A program may import two Kerases, whose objects do not mix. Its calls say which it uses."""
    for source in _sources(place):
        functions = (each.func for each in source.nodes if isinstance(each, ast.Call))
        paths = (qualified(Place(place.program, source, each, ())) for each in functions)
        if counts := Counter(filter(None, (_library(path, libraries) for path in paths))):
            return counts.most_common(1)[0][0]
    imported = (_library(_path(source, alias), libraries) for source, alias in _imports(place))
    return next(filter(None, imported), None)
