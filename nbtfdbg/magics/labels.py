"""Tells which cell a file name stands for. IPython 7 keeps no table of that."""

from __future__ import annotations

import contextlib
import linecache
from typing import NamedTuple, cast

from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell

from nbtfdbg.graph.source import Cell


def request_of(result: ExecutionResult) -> ExecutionInfo:
    return cast(ExecutionInfo, result.info)  # IPython leaves it untyped.


class _Entry(NamedTuple):
    """`text` gave the file its name. For the body of a cell magic, it is not all that was typed."""

    number: int
    text: str
    typed: str


class CellLabels:
    """Keeps each cell's number and text, and asks the shell's compiler what it would call them."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        # Cells from before `%load_ext`. A position in `In` is no number, since it omits some cells.
        earlier = ((n, shell.user_ns.get(f"_i{n}")) for n in range(shell.execution_count + 1))
        self._cells = [_Entry(n, text, text) for n, text in earlier if isinstance(text, str)]
        # By file name: how many of `_cells` have been tried, and the last that fitted.
        self._known: dict[str, tuple[int, _Entry | None]] = {}

    def add(self, number: int | None, text: str, typed: str | None = None) -> None:
        """A cell that stays out of the history has the number that the next one will get."""
        cell = _Entry(number or self._shell.execution_count, text, typed or text)
        if cell not in self._cells[-2:]:
            self._cells.append(cell)

    def add_result(self, result: ExecutionResult | None) -> None:
        if result is not None and (text := request_of(result).raw_cell):
            self.add(result.execution_count, text)

    def cell_named(self, filename: str) -> Cell | None:
        if filename not in linecache.cache:
            return None
        self.add_result(self._shell.displayhook.exec_result)  # the cell that is running
        tried, cell = self._known.get(filename, (0, None))
        if untried := self._cells[tried:]:
            code = "".join(linecache.getlines(filename))
            cell = next(
                (each for each in untried[::-1] if filename in self._names(each, code)), cell
            )
            self._known[filename] = tried + len(untried), cell
        return None if cell is None else Cell(f"In[{cell.number}]", cell.typed)

    def programs(self) -> list[str]:
        programs = []
        for cell in self._cells:
            with contextlib.suppress(SyntaxError):  # so it never ran
                programs.append(self._shell.input_transformer_manager.transform_cell(cell.text))
        return programs

    def defines(self, name: str) -> bool:
        return name in self._shell.user_ns

    def _names(self, cell: _Entry, code: str) -> set[str]:
        """A kernel names a cell by its exact text, whose last line breaks the history drops."""
        breaks = len(code) - len(code.rstrip("\n"))
        texts = (cell.text + "\n" * count for count in range(breaks + 1))
        return {self._shell.compile.get_code_name(each, code, cell.number) for each in texts}
