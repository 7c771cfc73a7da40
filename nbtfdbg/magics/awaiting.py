"""Top-level `await` below a cell magic.

The shell gives a cell the event loop only if its transformed text has `await`, and a cell magic's
body is a string by then. So such a cell is rewritten to await the magic's coroutine.
"""

from __future__ import annotations

import ast
import asyncio
import contextlib
from collections.abc import Coroutine

from IPython.core.interactiveshell import ExecutionResult, InteractiveShell

Work = Coroutine[object, None, None]


def as_python(shell: InteractiveShell, text: str) -> str:
    try:
        return shell.transform_cell(text)
    except SyntaxError:  # Parsing will raise it again, with the cell's name and line.
        return text


def awaits(shell: InteractiveShell, text: str) -> bool:
    if "await" not in text and "async" not in text:
        return False
    return shell.should_run_async(text, transformed_cell=as_python(shell, text))


def rewritten(shell: InteractiveShell, lines: list[str], magic: str, function: str) -> list[str]:
    """`await function(line, body)` in place of a call of `magic` whose body awaits."""
    if len(lines) == 1 and lines[0].startswith(f"get_ipython().run_cell_magic({magic!r}, "):
        match ast.parse(lines[0]).body:
            case [ast.Expr(ast.Call(args=[_, ast.Constant(line), ast.Constant(str(body))]))]:
                if awaits(shell, body):
                    return [f"await {function}({line!r}, {body!r})\n"]
    return lines


def run_without_loop(work: Work) -> None:
    """With no `await` of the user's in it, a coroutine ends at its first step."""
    with contextlib.suppress(StopIteration):
        work.send(None)


async def run_within_cell(shell: InteractiveShell, work: Work) -> None:
    """In a terminal, Ctrl-C stops the loop and leaves the cell's task waiting. Its recording would
    go on for ever, so the task is cancelled, as a kernel does."""
    task = _current_task()

    def cancel(_: ExecutionResult | None) -> None:
        if task is not None and not task.get_loop().is_running():
            task.cancel()
            task.get_loop().run_until_complete(task)

    shell.events.register("post_run_cell", cancel)
    try:
        await work
    finally:
        shell.events.unregister("post_run_cell", cancel)


def cause_of(error: BaseException) -> BaseException:
    """An interrupt reaches a cell that awaits as the cancellation of its task."""
    is_cancelled = isinstance(error, asyncio.CancelledError)
    task = _current_task()
    return KeyboardInterrupt() if is_cancelled and task and task.cancelling() else error


def _current_task() -> asyncio.Task[object] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:  # no loop, or `%autoawait trio`
        return None
