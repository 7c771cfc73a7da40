"""The user's lines that made an op."""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Iterable, Iterator
from types import CodeType, ModuleType
from typing import NamedTuple, Protocol

from nbtfdbg.graph.libraries import PACKAGE, Owner, is_users, owner_of
from nbtfdbg.graph.source_files import SourceFile, file_named, file_of

_MOST_FRAMES = 8
_INSTRUCTION_BYTES = 2


class Cell(NamedTuple):
    """`label` is such as "In[4]". `text` is as it was typed, with its magics."""

    label: str
    text: str


class Notebook(Protocol):
    def cell_named(self, filename: str) -> Cell | None:
        """The cell that was compiled under this temporary name."""

    def programs(self) -> list[str]:
        """Each cell that has run, as Python, oldest first."""

    def defines(self, name: str) -> bool: ...


notebooks: list[Notebook] = []  # a slot for the notebook extension


def cell_named(filename: str) -> Cell | None:
    return next(filter(None, (each.cell_named(filename) for each in notebooks)), None)


def lines_of(filename: str) -> list[str]:
    return file_named(filename).lines


def label_of(filename: str) -> str:
    """What the user calls a file: "In[4]" for a cell."""
    if isinstance(filename, SourceFile) and filename.label is not None:
        return filename.label
    return cell.label if (cell := cell_named(filename)) else filename


class LineNumber(int):
    """One that knows where its expression is, since a line may have several calls.

    `extent` is as in `ast`: the byte offset at which it starts, then its last line and offset.
    """

    extent: tuple[int | None, int | None, int | None]


class SourceLine(NamedTuple):
    filename: str
    lineno: int
    function: str

    @property
    def text(self) -> str:
        """The line itself, or nothing if its file cannot be read."""
        lines = lines_of(self.filename)
        return lines[self.lineno - 1].strip() if 0 < self.lineno <= len(lines) else ""

    def __str__(self) -> str:
        return f"{label_of(self.filename)}:{self.lineno}"


Stack = tuple[SourceLine, ...]  # where something was made or called, innermost line first


def users_frames(frames: Iterable[SourceLine]) -> tuple[SourceLine, ...]:
    """Those of `frames`, innermost first, that the user wrote, with their present text."""
    return tuple(line._replace(filename=file_named(line.filename)) for line in _chosen(frames))


def users_files() -> dict[str, SourceFile]:
    """The present text of the user's loaded modules, for frames that are looked at only later."""
    modules = (each for each in list(sys.modules.values()) if type(each) is ModuleType)
    names = (vars(module).get("__file__") for module in modules)
    sources = (name for name in names if isinstance(name, str) and name.endswith(".py"))
    return {name: file_named(name) for name in sources if is_users(name)}


def user_stack() -> tuple[SourceLine, ...]:
    return _chosen(callers())


def _chosen(frames: Iterable[SourceLine]) -> tuple[SourceLine, ...]:
    """Installed libraries count as the user's only when the whole program is installed."""
    found: list[SourceLine] = []
    installed: tuple[SourceLine, ...] = ()
    for frame in frames:
        owner = owner_of(frame.filename)
        if owner is Owner.USER:
            if frame.function.startswith("<cell line: "):  # IPython 7's name for a cell's top level
                frame = frame._replace(function="<module>")
            found.append(frame)
            if frame.function == "<module>" or len(found) == _MOST_FRAMES:
                break
        elif owner is Owner.LIBRARY and not installed:
            installed = (frame,)
    return tuple(found) or installed


class _Sites(dict[int, SourceLine]):
    """The lines of one code object, by the offset of the instruction that led to an op."""

    def __init__(self, code: CodeType) -> None:
        key, sites = id(code), _sites
        self._reference = weakref.ref(code, lambda _: sites.pop(key, None))
        self._file = file_of(code) if is_users(code.co_filename) else code.co_filename
        self._function, self._positions = code.co_name, list(code.co_positions())

    def __missing__(self, offset: int) -> SourceLine:
        lineno, last, column, end = self._positions[offset // _INSTRUCTION_BYTES]
        if isinstance(self._file, SourceFile) and lineno and column is not None:
            self._file.columns.setdefault(lineno, set()).add(column)
        number = LineNumber(lineno or 0)
        number.extent = column, last, end
        line = self[offset] = SourceLine(self._file, number, self._function)
        return line


# By identity, since code objects of different files, or versions of one, can be equal.
_sites: dict[int, _Sites] = {}


def callers() -> Iterator[SourceLine]:
    """Innermost first, without our own."""
    frame = inspect.currentframe()
    while frame is not None:
        code = frame.f_code
        if not code.co_filename.startswith(PACKAGE):
            if (sites := _sites.get(id(code))) is None:
                sites = _sites[id(code)] = _Sites(code)
            yield sites[frame.f_lasti]
        frame = frame.f_back
