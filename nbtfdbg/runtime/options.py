"""How observers reach one run through any nesting of wrappers and hooks: inside `options`.

A wrapper passes `observed(options, watcher)` to the session that it wraps, and a hook returns it
in its `SessionRunArgs`. Only the innermost session takes the watchers out, so the runs that hooks
make for themselves are not observed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorboard.compat.proto.config_pb2 import RunOptions

from nbtfdbg.runtime.observer import Observer

# Asked for an observer at each attempt at the run: a recoverable session may make several.
Watcher = Callable[[], Observer]


@dataclass(frozen=True)
class ObservedOptions:
    """`RunOptions`, or None, with watchers. The settings' fields can be read from it directly."""

    settings: Any
    watchers: tuple[Watcher, ...]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(RunOptions() if self.settings is None else self.settings, name)


class ExtendedFetches(NamedTuple):
    """Keeps hooks' fetches apart, so that a recording counts steps by the caller's alone."""

    callers: Any
    added: Any


def observed(options: Any, *watchers: Watcher) -> Any:
    """`options` with more watchers. The object given is left as it is."""
    if not watchers:
        return options
    return ObservedOptions(settings_of(options), (*watchers_of(options), *watchers))


def settings_of(options: Any) -> Any:
    """The plain `RunOptions`, or None."""
    return options.settings if isinstance(options, ObservedOptions) else options


def watchers_of(options: Any) -> tuple[Watcher, ...]:
    return options.watchers if isinstance(options, ObservedOptions) else ()
