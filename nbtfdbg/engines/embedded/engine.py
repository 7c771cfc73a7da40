"""Our own runtime as an `Engine`."""

from __future__ import annotations

from nbtfdbg.engines.embedded.recorder import Recorder
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runtime.observer import watchers
from nbtfdbg.runtime.options import Watcher


class _Watch:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def start(self) -> None:
        watchers.append(self._watcher)

    def stop(self) -> None:
        if self._watcher in watchers:
            watchers.remove(self._watcher)


def recording(store: RunStore) -> _Watch:
    return _Watch(Recorder(store).observer)


def observing(watcher: Watcher) -> _Watch:
    return _Watch(watcher)


def session_tools() -> None:
    """The wrappers, the hooks and the tracer are written for this engine."""
