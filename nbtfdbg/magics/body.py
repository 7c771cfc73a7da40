"""Runs the body of a cell magic as if it were the cell itself.

A nested `run_cell` would fire the shell's events twice, number the lines and the cell wrongly, and
leave the outer cell marked as a success.
"""

from __future__ import annotations

import ast
import contextlib
import re
from typing import Any

from IPython.core.error import InputRejected, UsageError
from IPython.core.interactiveshell import ExecutionResult, InteractiveShell


class Body:
    """The lines below a `%%magic`, ready to run."""

    def __init__(self, shell: InteractiveShell, text: str) -> None:
        self._shell = shell
        # The running cell's result. It is None if a program calls `run_cell_magic` itself.
        self._cell: Any = shell.displayhook.exec_result
        code = shell.transform_cell(text)
        if shell.should_run_async(text, transformed_cell=code):
            raise UsageError(
                "A cell magic cannot run `await` at the top level. "
                "Put the code inside `with nbtfdbg.record() as rec:` in a plain cell."
            )
        self._source = self._lines_above(text) + code

    def run(self) -> BaseException | None:
        """Shows the last value or the traceback, and returns the error if there is one."""
        shell, result = self._shell, ExecutionResult(None)
        number = self._cell.execution_count if self._cell else None
        filename = shell.compile.cache(self._source, number or shell.execution_count)
        try:
            tree: ast.Module = shell.transform_ast(shell.compile.ast_parse(self._source, filename))
        except (SyntaxError, ValueError, InputRejected) as error:
            shell.showtraceback()
            return error
        is_quiet = shell.displayhook.semicolon_at_end_of_expression(self._source)
        shown = "none" if is_quiet else shell.ast_node_interactivity
        running = shell.run_ast_nodes(tree.body, filename, shown, shell.compile, result)
        with contextlib.suppress(StopIteration):
            running.send(None)  # With no `await` in it, the coroutine ends at once.
        return result.error_before_exec or result.error_in_exec

    def fail(self, error: BaseException) -> None:
        """Marks the cell as failed. Raising `error` would show its traceback a second time."""
        shell = self._shell
        if self._cell is None:
            raise error
        self._cell.error_in_exec = error

        def correct_the_shell(_: ExecutionResult) -> None:
            shell.events.unregister("post_run_cell", correct_the_shell)
            shell.last_execution_succeeded = False

        if not self._cell.info.silent:
            shell.events.register("post_run_cell", correct_the_shell)

    def _lines_above(self, text: str) -> str:
        """Comments in place of the magic's line and the blank ones that IPython drops."""
        whole = self._cell.info.raw_cell if self._cell else ""
        start = whole.rfind(text.strip())
        if start <= 0:
            whole = "\n" + text
            start = len(whole) - len(whole.lstrip())
        above = whole[:start].rpartition("\n")[0] + "\n"
        return re.sub(r"(?m)^(?=.)", "# ", above)
