"""The text of the user's files as it was when their code ran, however they are edited later."""

from __future__ import annotations

import contextlib
import functools
import linecache
import os
import sys
import tokenize
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from types import CodeType

_MOST_VERSIONS = 8  # of one file, among which the text of running code is looked for


class SourceFile(str):
    """A file's name that carries one version of the file's text, so that no disk is read.

    A line that an excerpt leaves out is empty, without even a line break. `columns` has, by line
    number, the byte offsets at which ops were seen to be made.
    """

    label: str | None
    lines: list[str]
    columns: dict[int, set[int]]

    def __new__(cls, name: str, lines: Iterable[str] = (), label: str | None = None) -> SourceFile:
        file = super().__new__(cls, name)
        file.label, file.lines, file.columns = label, list(map(str, lines)), {}
        return file


def with_gaps(lines: list[str], near: Collection[int], reach: int) -> list[tuple[int, str | None]]:
    """The numbered lines within `reach` of those at `near`. A stretch of lines that are further
    away or left out is one None, with the number of its first line."""
    shown: list[tuple[int, str | None]] = []
    for number, line in enumerate(lines, 1):
        if line and any(abs(number - each) <= reach for each in near):
            shown.append((number, line))
        elif not shown or shown[-1][1] is not None:
            shown.append((number, None))
    return shown if any(line for _, line in shown) else []


_versions: dict[str, deque[SourceFile]] = defaultdict(lambda: deque(maxlen=_MOST_VERSIONS))


def file_named(filename: str) -> SourceFile:
    """The file as it is now. The main script is never loaded anew, so it stays as it was."""
    if isinstance(filename, SourceFile):
        return filename
    is_main = filename == getattr(sys.modules.get("__main__"), "__file__", None)
    lines = _cached(filename) if is_main else []
    return _version(filename, lines or _present_lines(filename))


def file_of(code: CodeType) -> SourceFile:
    """Of the versions of its file that were ever seen, the one that `code` was compiled from."""
    name = code.co_filename
    if cached := _cached(name):
        _version(name, cached)
    present, versions = _version(name, _present_lines(name)), list(_versions[name])
    if len(versions) == 1:
        return present
    fitting = (each for each in (present, *versions[::-1]) if code in _codes("".join(each.lines)))
    return next(fitting, present)


def _version(filename: str, lines: list[str]) -> SourceFile:
    versions = _versions[filename]
    file = next((each for each in list(versions) if each.lines == lines), None)
    if file is None:
        versions.append(file := SourceFile(filename, lines))
    return file


def _cached(filename: str) -> list[str]:
    """What Python remembers: a cell, or a file as it was when a traceback last showed it."""
    return _ended(linecache.getlines(filename)) if filename in linecache.cache else []


def _present_lines(filename: str) -> list[str]:
    is_cell = linecache.cache.get(filename, ())[1:2] == (None,)  # it has no time of change
    # A dump may name anything, and reading a pipe or a device would never end.
    if not is_cell and os.path.isfile(filename):
        with contextlib.suppress(OSError, SyntaxError, UnicodeError):
            status = os.stat(filename)
            return _read(filename, status.st_mtime_ns, status.st_size)
    return _cached(filename)


@functools.lru_cache(maxsize=256)
def _read(filename: str, *stamp: int) -> list[str]:
    with tokenize.open(filename) as file:
        return _ended(file)


def _ended(lines: Iterable[str]) -> list[str]:
    return [line if line.endswith("\n") else f"{line}\n" for line in lines]


@functools.lru_cache(maxsize=32)
def _codes(text: str) -> frozenset[CodeType]:
    """Code objects are equal if their instructions, constants and positions are."""
    try:
        return frozenset(_nested(compile(text, "", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return frozenset()


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
