"""The one guard between the user's program and the debugger. A failure of ours never passes it."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable

# Takes a sentence on what went unchecked.
Admit = Callable[[str], None]

# With this variable set, as it is in our tests, the guard lets failures through.
STRICT = "NBTFDBG_STRICT"


class guard:
    """Turns an exception in its block into a sentence that begins with `consequence`.

    An interrupt is the user's, and passes. Never call the user's code inside the block.
    """

    __slots__ = ("_admit", "_consequence", "has_failed")

    def __init__(self, consequence: str, admit: Admit) -> None:
        self._consequence = consequence
        self._admit = admit
        self.has_failed = False

    def __enter__(self) -> guard:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception) or os.environ.get(STRICT):
            return False
        if isinstance(error.__cause__, KeyboardInterrupt):  # as C code may report one
            raise error.__cause__
        self.has_failed = True
        said = str(getattr(error, "message", error)).strip().partition("\n")[0].rstrip(".")
        self._admit(f"{self._consequence} (nbtfdbg met {type(error).__name__}: {said:.200}).")
        return True


def warn(sentence: str) -> None:
    """Admits a failure where there is no recording to hold the caveat."""
    try:
        warnings.warn(sentence, RuntimeWarning, stacklevel=2)
    except RuntimeWarning:  # the program turns warnings into errors, and must go on all the same
        print(sentence, file=sys.stderr)
