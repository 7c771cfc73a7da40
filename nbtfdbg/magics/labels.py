"""Tells which cell a file name stands for. IPython 7 keeps no table of that."""

from __future__ import annotations

import linecache
from typing import cast

from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell


def request_of(result: ExecutionResult) -> ExecutionInfo:
    return cast(ExecutionInfo, result.info)  # IPython leaves it untyped.


class CellLabels:
    """Keeps each cell's number and text, and asks the shell's compiler what it would call them."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        # Cells from before `%load_ext`. A position in `In` is no number, since it omits some cells.
        earlier = ((n, shell.user_ns.get(f"_i{n}")) for n in range(shell.execution_count + 1))
        self._cells = [(number, text) for number, text in earlier if isinstance(text, str)]
        # By file name: how many of `_cells` have been tried, and the last number that fitted.
        self._known: dict[str, tuple[int, int | None]] = {}

    def add(self, number: int | None, text: str) -> None:
        """A cell that stays out of the history has the number that the next one will get."""
        cell = number or self._shell.execution_count, text
        if cell not in self._cells[-2:]:
            self._cells.append(cell)

    def add_result(self, result: ExecutionResult | None) -> None:
        if result is not None and (text := request_of(result).raw_cell):
            self.add(result.execution_count, text)

    def label_of(self, filename: str) -> str | None:
        """`In[4]` for the file name under which that cell was compiled."""
        if filename not in linecache.cache:
            return None
        self.add_result(self._shell.displayhook.exec_result)  # the cell that is running
        tried, number = self._known.get(filename, (0, None))
        if untried := self._cells[tried:]:
            code = "".join(linecache.getlines(filename))
            fitting = (n for n, text in untried[::-1] if filename in self._names(n, text, code))
            number = next(fitting, number)
            self._known[filename] = tried + len(untried), number
        return None if number is None else f"In[{number}]"

    def _names(self, number: int, text: str, code: str) -> set[str]:
        """A kernel names a cell by its exact text, whose last line breaks the history drops."""
        breaks = len(code) - len(code.rstrip("\n"))
        texts = (text + "\n" * count for count in range(breaks + 1))
        return {self._shell.compile.get_code_name(each, code, number) for each in texts}
