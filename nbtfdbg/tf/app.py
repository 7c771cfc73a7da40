"""`tf.app`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from nbtfdbg.tf import flags
from nbtfdbg.tf._api.namespaces import namespace

__all__ = ["flags", "run"]


def run(main: Callable[..., Any] | None = None, argv: Sequence[str] | None = None) -> NoReturn:
    """Parses the flags, calls the program's `main` with the other arguments, and exits."""
    main = main or sys.modules["__main__"].main
    sys.exit(main(flags.FLAGS(sys.argv if argv is None else argv, known_only=True)))


__getattr__, __dir__ = namespace(__name__)
