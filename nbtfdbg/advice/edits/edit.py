"""An `Edit`, and how a change to the Python that ran becomes one to what the user wrote."""

from __future__ import annotations

import contextlib
import difflib
import io
import os
import re
import tokenize
from typing import NamedTuple

from nbtfdbg.graph.source import cell_named, label_of
from nbtfdbg.graph.source_files import SourceFile

_CONTEXT = 2  # lines on each side of a change
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d+))? \+(\d{1,9})(?:,(\d+))? @@")
_NO_LAST_BREAK = "\n\\ No newline at end of file\n"


class Edit(NamedTuple):
    """A fix as a change to one file or cell. A cell's `filename` is its label, such as "In[4]".

    `diff` is unified. `text` is the whole new file or cell, and `original` what it replaces;
    a saved recording has them only with `whole_sources`.
    """

    filename: str
    diff: str
    text: str | None = None
    original: str | None = None
    is_cell: bool = False

    def __str__(self) -> str:
        return self.diff

    def __repr__(self) -> str:
        return f"Edit(filename={self.filename!r}, diff={self.diff!r})"


class DiffLine(NamedTuple):
    """`sign` is "-", "+" or " ". `number` counts in the new text for "+", and else in the old."""

    sign: str
    number: int
    text: str


def edit_of(file: SourceFile, python: str) -> Edit | None:
    """`python` takes the place of the file's lines. None if a line that changes was not typed,
    as when it stands for a magic."""
    cell = cell_named(file)
    original = cell.text if cell else _on_disk(file)
    written = split_lines(original)
    endings = [line[len(line.rstrip("\r\n")) :] for line in written]
    plain = [line.rstrip("\r\n") + "\n" for line in written]
    # A cell's magics, and blank lines at its top, are all that differs.
    blocks = difflib.SequenceMatcher(None, file.lines, plain, autojunk=False).get_matching_blocks()
    places = {ran + n: typed + n for ran, typed, size in blocks for n in range(size)}
    new, lines = split_lines(python), list(written)
    changes = difflib.SequenceMatcher(None, file.lines, new, autojunk=False).get_opcodes()
    for kind, start, end, first, last in reversed(changes):
        if kind == "equal":
            continue
        at = places.get(start, places[start - 1] + 1 if start - 1 in places else None)
        if at is None or any(places.get(n) != at + n - start for n in range(start, end)):
            return None
        # Each takes the end of the line that it replaces. The very last may have none.
        for n, line in enumerate(new[first:last]):
            own = endings[min(at + min(n, max(end - start - 1, 0)), len(endings) - 1)]
            new[first + n] = line.removesuffix("\n") + (own or endings[0] or "\n")
        lines[at : at + end - start] = new[first:last]
    if not endings[-1]:
        lines[-1] = lines[-1].rstrip("\r\n")
    name = str(label_of(file))
    diff = unified(name, written, lines)
    return Edit(name, diff, "".join(lines), original, cell is not None) if diff else None


def unified(name: str, old: list[str], new: list[str], context: int = _CONTEXT) -> str:
    diff = difflib.unified_diff(old, new, name, name, n=context)
    return "".join(line if line.endswith(("\n", "\r")) else line + _NO_LAST_BREAK for line in diff)


def split_lines(text: str) -> list[str]:
    """With their ends. `str.splitlines` also breaks where Python's parser does not."""
    return io.StringIO(text, newline="").readlines()


def _on_disk(file: SourceFile) -> str:
    """The text that ran, with its own line ends if the file has not changed since."""
    ran = "".join(file.lines)
    if os.path.isfile(file):
        with contextlib.suppress(OSError, SyntaxError, UnicodeError), tokenize.open(file) as stream:
            lines = split_lines(stream.buffer.read().decode(stream.encoding))
            if [line.rstrip("\r\n") + "\n" for line in lines] == file.lines:
                return "".join(lines)
    return ran


def diff_lines(diff: str) -> list[DiffLine]:
    lines, old, new = [], 0, 0
    for line in split_lines(diff)[2:]:
        if hunk := _HUNK.match(line):
            # A hunk's side that is empty has the number of the line before it.
            old, new = (int(hunk[n]) + (hunk[n + 1] == "0") for n in (1, 3))
        elif (sign := line[0]) in "-+ ":
            lines.append(DiffLine(sign, new if sign == "+" else old, line[1:].rstrip("\r\n")))
            old, new = old + (sign != "+"), new + (sign != "-")
    return lines
