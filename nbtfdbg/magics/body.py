"""Runs the body of a cell magic as if it were the cell itself.

A nested `run_cell` would fire the shell's events twice, number the lines and the cell wrongly, and
leave the outer cell marked as a success.
"""

from __future__ import annotations

import ast
import io
import re
import tokenize

from IPython.core.error import InputRejected
from IPython.core.interactiveshell import ExecutionResult, InteractiveShell

from nbtfdbg.graph.libraries import is_users
from nbtfdbg.magics.awaiting import as_python
from nbtfdbg.magics.labels import CellLabels, request_of


class _Outcome(ExecutionResult):
    """The shell tells this of an error before it shows the traceback. That of an interrupt is cut
    down to the user's frames: the others only tell where in the debugger it happened to land."""

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if isinstance(value, KeyboardInterrupt) and (last := value.__traceback__):
            entry = last.tb_next
            while entry is not None:
                if is_users(entry.tb_frame.f_code.co_filename):
                    last.tb_next = last = entry
                entry = entry.tb_next
            last.tb_next = value.__context__ = value.__cause__ = None


class Body:
    """The lines below a `%%magic`, ready to run."""

    def __init__(self, shell: InteractiveShell, text: str, labels: CellLabels) -> None:
        self._shell = shell
        # The running cell's result. It is None if a program calls `run_cell_magic` itself.
        self._cell: ExecutionResult | None = shell.displayhook.exec_result
        self._source = self._lines_above(text) + as_python(shell, text)
        number = (self._cell and self._cell.execution_count) or shell.execution_count
        self._filename = shell.compile.cache(self._source, number)
        labels.add(number, self._source, self._cell and request_of(self._cell).raw_cell)

    async def run(self) -> BaseException | None:
        """Shows the last value or the traceback, and returns the error if there is one."""
        shell, filename, result = self._shell, self._filename, _Outcome(None)
        try:
            tree: ast.Module = shell.transform_ast(shell.compile.ast_parse(self._source, filename))
        except (SyntaxError, ValueError, InputRejected) as error:
            shell.showtraceback()
            return error
        shown = "none" if _ends_in_semicolon(self._source) else shell.ast_node_interactivity
        await shell.run_ast_nodes(tree.body, filename, shown, shell.compile, result)
        return result.error_before_exec or result.error_in_exec

    def interrupted(self, interrupt: KeyboardInterrupt) -> KeyboardInterrupt:
        """Shows one that came when the body was over, and so has no frame of the user's."""
        bare = KeyboardInterrupt(*interrupt.args)
        self._shell.showtraceback((KeyboardInterrupt, bare, None))
        return bare

    def fail(self, error: BaseException) -> None:
        """Marks the cell as failed. Raising `error` would show its traceback a second time."""
        shell = self._shell
        if self._cell is None:
            raise error
        self._cell.error_in_exec = error

        def correct_the_shell(_: ExecutionResult) -> None:
            shell.events.unregister("post_run_cell", correct_the_shell)
            shell.last_execution_succeeded = False

        if not request_of(self._cell).silent:
            shell.events.register("post_run_cell", correct_the_shell)

    def _lines_above(self, text: str) -> str:
        """Comments in place of the magic's line and the blank ones that IPython drops."""
        whole = (self._cell and request_of(self._cell).raw_cell) or ""
        start = whole.rfind(text.strip())
        if start <= 0:
            whole = "\n" + text
            start = len(whole) - len(whole.lstrip())
        above = whole[:start].rpartition("\n")[0] + "\n"
        return re.sub(r"(?m)^(?=.)", "# ", above)


def _ends_in_semicolon(source: str) -> bool:
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    words = [each.string for each in tokens if each.type != tokenize.COMMENT]
    return "".join(words).rstrip().endswith(";")
