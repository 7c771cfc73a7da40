"""Runs a script in this process, as `python SCRIPT ARGUMENTS` would."""

from __future__ import annotations

import builtins
import importlib.machinery
import linecache
import os
import sys
import threading
import types
from collections.abc import Sequence
from typing import NamedTuple

INTERRUPTED = 130  # what a shell reports after Ctrl-C


class Ending(NamedTuple):
    """The exit status that `python` would give, and what was raised unless all went well."""

    status: int
    error: BaseException | None = None


def run_script(source: bytes, arguments: Sequence[str]) -> Ending:
    """`arguments` start with the script's path. The process stays the script's afterwards."""
    path = os.path.join(os.getcwd(), arguments[0])
    module = types.ModuleType("__main__")
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __cached__=None, __builtins__=builtins, __loader__=loader)
    sys.modules["__main__"], sys.argv[:] = module, arguments
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    linecache.getlines(path)  # now, since the file may be edited while it runs
    process, ending = os.getpid(), Ending(0)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except BaseException as error:
        ending = _ending_of(error)
    if os.getpid() != process:  # a fork of the script, whose parent gives the verdict
        sys.exit(ending.status)
    try:
        _wait_for_threads()
    except KeyboardInterrupt as interrupt:
        return Ending(INTERRUPTED, interrupt)
    return ending


def _ending_of(error: BaseException) -> Ending:
    if isinstance(error, SystemExit):
        if not isinstance(error.code, int | None):
            print(error.code, file=sys.stderr)
            return Ending(1, error)
        return Ending(int(error.code), error) if error.code else Ending(0)
    frames = error.__traceback__ and error.__traceback__.tb_next  # without our own
    sys.excepthook(type(error), error.with_traceback(frames), frames)
    return Ending(INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1, error)


def _wait_for_threads() -> None:
    """An executor's idle workers end only when the interpreter does, so they are left alone."""

    def is_awaited(thread: threading.Thread) -> bool:
        work = getattr(thread, "_target", None) or thread
        is_worker = str(getattr(work, "__module__", "")).startswith("concurrent.futures")
        return not (thread.daemon or is_worker or thread is threading.current_thread())

    while threads := list(filter(is_awaited, threading.enumerate())):
        for thread in threads:
            thread.join()
