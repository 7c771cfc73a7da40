"""The user's lines that made an op."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import NamedTuple

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = tuple({sysconfig.get_path(kind) + os.sep for kind in ("stdlib", "purelib", "platlib")})
_MOST_FRAMES = 8

# Slot for the notebook extension: gives "In[4]" for the temporary file name of a cell.
cell_labelers: list[Callable[[str], str | None]] = []


class SavedFile(str):
    """A file's name that carries the file's text, as in a saved recording. No disk is read."""

    label: str
    lines: list[str]

    def __new__(cls, name: str, label: str = "", lines: Iterable[str] = ()) -> SavedFile:
        file = super().__new__(cls, name)
        file.label, file.lines = str(label), list(map(str, lines))
        return file


def lines_of(filename: str) -> list[str]:
    if isinstance(filename, SavedFile):
        return filename.lines
    # A dump may name anything, and reading a pipe or a device would never end.
    is_readable = filename in linecache.cache or os.path.isfile(filename)
    return linecache.getlines(filename) if is_readable else []


def label_of(filename: str) -> str:
    """What the user calls a file: "In[4]" for a cell."""
    if isinstance(filename, SavedFile):
        return filename.label
    return next(filter(None, (labeler(filename) for labeler in cell_labelers)), filename)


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


@functools.lru_cache(maxsize=4096)
def _is_library(filename: str) -> bool:
    return filename.startswith(_LIBRARIES) or filename.startswith("<frozen ")


def is_users(filename: str) -> bool:
    return not (filename.startswith(_PACKAGE) or _is_library(filename))


def users_frames(frames: Iterable[SourceLine]) -> tuple[SourceLine, ...]:
    """Those of `frames`, innermost first, that the user wrote.

    Installed libraries count as the user's only when the whole program is installed.
    """
    found: list[SourceLine] = []
    installed: tuple[SourceLine, ...] = ()
    for frame in frames:
        if is_users(frame.filename):
            found.append(frame)
            if frame.function == "<module>" or len(found) == _MOST_FRAMES:
                break
        elif not installed:
            installed = (frame,)
    return tuple(found) or installed


def user_stack() -> tuple[SourceLine, ...]:
    return users_frames(_callers())


def _callers() -> Iterator[SourceLine]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if not code.co_filename.startswith(_PACKAGE):
            yield SourceLine(code.co_filename, frame.f_lineno, code.co_name)
        frame = frame.f_back
