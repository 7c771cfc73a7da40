"""Compiled loops on NumPy arrays. They know nothing of graphs; see docs/kernels.md."""

import sys


class UnsupportedPlatformError(ImportError):
    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback."""
        return [str(self)]


# The kernels' threads, cache and memory are built on POSIX, and every recording needs them.
if sys.platform == "win32":
    raise UnsupportedPlatformError(
        "nbtfdbg does not run on Windows itself, so install it and start Python inside WSL "
        "(https://learn.microsoft.com/windows/wsl/install)."
    )
