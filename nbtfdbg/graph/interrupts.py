"""Keeps Ctrl-C from leaving the process changed.

It can come as an `__exit__` or a `finally` block begins, and the rest of that is then skipped.
"""

from __future__ import annotations

import contextvars
import functools
import gc
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

from nbtfdbg.kernels import denormals

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def despite_interrupts(action: Callable[[], None]) -> None:
    """Calls a quick `action` until it has run to its end, and only then lets an interrupt on."""
    interrupt = None
    while True:
        try:
            action()
            break
        except KeyboardInterrupt as raised:
            interrupt = raised
    if interrupt is not None:
        raise interrupt


def keeping_settings(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For the ways into code that changes NumPy's error state and allocator, the processor's
    handling of denormal numbers, or the garbage collector, for a while."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        was_collecting, was_flushing = gc.isenabled(), denormals.is_flushing()
        errors = np.geterr()  # NumPy 1 keeps these with the thread, and not in the context

        def restore() -> None:
            np.seterr(**errors)
            if was_collecting:
                gc.enable()
            if denormals.is_flushing() != was_flushing:
                denormals.set_flushing(was_flushing)

        try:
            return contextvars.copy_context().run(function, *arguments, **keywords)
        except KeyboardInterrupt:
            try:
                restore()
            finally:
                despite_interrupts(restore)
            raise

    return call
