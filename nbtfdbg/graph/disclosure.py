"""What a saved recording, a report or a dump tells of the user's program and machine."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable
from pathlib import PureWindowsPath
from typing import Any

from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.source import SourceLine, label_of
from nbtfdbg.graph.source_files import SourceFile, file_named
from nbtfdbg.graph.statements import excerpt

# A path has a folder and no colon, unlike "/gpu:0". Outside quotes, only a folder can have
# spaces, and only a few, and not after a word that has a dot, which is more likely the file.
_ROOT = r"(?:(?:file://)?/|[A-Za-z]:(?!\\n\W)[\\/]+|\\{2,}(?=\w\w))"
_QUOTED, _BARE = r"""[^\\/:"'\n]""", r"""[^\\/:"'`\s,;()<>\[\]{}|]"""
_FOLDER = rf"(?:(?:(?!\.){_BARE})+(?: {_BARE}+){{1,3}}|{_BARE}+)"
_SEPARATOR = r"(?:/+|\\+(?!n\s))"
_PATH = re.compile(
    rf"""(?<=["']){_ROOT}(?:{_QUOTED}+{_SEPARATOR})+{_QUOTED}*(?=\\?["'])"""
    rf"|(?:(?<=\\n)|(?<![\w/\\.…~*)\]}}])){_ROOT}(?:{_FOLDER}{_SEPARATOR})+{_BARE}*"
)
# A traceback's frame, then the lines that are indented further. In a repr, a break is "\n".
_BREAK, _REST = r"(?:\n|\\n)", r"(?:(?!\\n).)*"
_FRAME = re.compile(
    rf"""(?m)((?:^|(?<=\\n))([ \t]*+)File \\?["']{_REST}, line \d{_REST})"""
    rf"(?:{_BREAK}\2[ \t]{_REST})+"
)


class Disclosure:
    """Gives each file a name without its folders, and cuts it down to the statements at the lines
    that were added, unless `whole_sources` is set. A file that was given out does not grow, so add
    all lines first.
    """

    def __init__(self, whole_sources: bool) -> None:
        self.whole_sources = whole_sources
        self._entries: dict[int, _Entry] = {}  # by identity, since a file has versions
        self._by_name: dict[str, SourceFile] = {}  # for lines that are tied to no version

    def add(self, lines: Iterable[SourceLine]) -> None:
        for line in lines:
            entry = self._entry(line.filename)
            if line not in entry.lines:
                entry.lines.add(line)
                entry.told = None

    def add_graph(self, graph: Graph) -> None:
        self.add(line for op in graph.get_operations() for line in op.stack)

    def line(self, line: SourceLine) -> SourceLine:
        self.add([line])
        entry = self._entry(line.filename)
        if entry.told is None:
            file = entry.file
            lines = file.lines if self.whole_sources else excerpt(file, entry.lines, _short_paths)
            entry.told = SourceFile(entry.name, lines, entry.name)
        return SourceLine(entry.told, line.lineno, line.function)

    def name_of(self, label: str) -> str:
        """What a file or cell is called here."""
        names = (each.name for each in self._entries.values() if label_of(each.file) == label)
        return next(names, _base_name(label))

    def statements(self, lines: list[str], numbers: list[int]) -> dict[int, str]:
        """Some lines of a text that is none of the files, cut as theirs are."""
        file = SourceFile("", (line.rstrip("\r\n") + "\n" for line in lines))
        wanted = [SourceLine(file, number, "") for number in numbers]
        told = dict(enumerate(excerpt(file, wanted, _short_paths) if wanted else [], 1))
        return {number: told.get(number, "").rstrip("\n") for number in numbers}

    def text(self, text: str) -> str:
        """A message without absolute paths, and without the source that a traceback quotes."""
        if not self.whole_sources:
            text = _FRAME.sub(r"\1", text)
        if "/" not in text and "\\" not in text:
            return text
        # A path that has spaces and no quotes is found only if it is known.
        names = {str(each.file): each.name for each in reversed(self._entries.values())}
        names = {path: name for path, name in names.items() if os.path.isabs(path)}
        folders = {*map(os.path.dirname, names), os.path.expanduser("~")}
        names |= {folder + os.sep: "…/" for folder in folders if " " in folder}
        for path in sorted(names, key=len, reverse=True):
            text = re.sub(rf"(?<![\w/\\]){re.escape(path)}", names[path], text)
        return _short_paths(text)

    def attrs(self, op: Operation) -> dict[str, Any]:
        """`enable_check_numerics` puts a traceback into the message of each op that it adds."""
        message = op.attrs.get("message")
        return op.attrs | {"message": self.text(message)} if isinstance(message, str) else op.attrs

    def _entry(self, filename: str) -> _Entry:
        if isinstance(filename, SourceFile):
            file = filename
        elif (known := self._by_name.get(filename)) is None:
            file = self._by_name[filename] = file_named(filename)
        else:
            file = known
        if id(file) not in self._entries:
            self._entries[id(file)] = _Entry(file, self._new_name(file))
        return self._entries[id(file)]

    def _new_name(self, file: SourceFile) -> str:
        """Namesakes are numbered, since even the nearest folder's name may be private."""
        name = _base_name(label_of(file))
        stem, suffix = os.path.splitext(name)
        taken = {entry.name for entry in self._entries.values()}
        numbered = (f"{stem} ({number}){suffix}" for number in itertools.count(2))
        return next(each for each in itertools.chain([name], numbered) if each not in taken)


class _Entry:
    def __init__(self, file: SourceFile, name: str) -> None:
        self.file, self.name = file, name
        self.lines: set[SourceLine] = set()
        self.told: SourceFile | None = None


def _base_name(path: str) -> str:
    return PureWindowsPath(path).name  # which knows both kinds of slash


def _short_paths(text: str) -> str:
    return _PATH.sub(lambda match: f"…/{_base_name(match[0])}", text)
