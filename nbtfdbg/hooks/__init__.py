"""Session wrappers, and the hooks that they call around each run."""

from nbtfdbg.hooks.hook import Hook, SessionRunArgs, SessionRunContext, SessionRunValues
from nbtfdbg.hooks.wrapper import SessionWrapper

SessionRunHook = Hook

__all__ = [
    "Hook",
    "SessionRunArgs",
    "SessionRunContext",
    "SessionRunHook",
    "SessionRunValues",
    "SessionWrapper",
]
