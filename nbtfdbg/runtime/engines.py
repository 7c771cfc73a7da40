"""How the tools reach an engine other than ours, such as real TensorFlow, without importing it."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Iterator
from typing import Any, Protocol, cast

from nbtfdbg.graph import slots
from nbtfdbg.graph.graph import Graph
from nbtfdbg.runtime.observer import watchers
from nbtfdbg.runtime.options import Watcher


class Engine(Protocol):
    """What a module in `slots.engines` has. `api` has the names of `nbtfdbg.tf`."""

    api: Any

    def let_watchers_in(self, owner: Any) -> None:
        """Makes the watchers in a run's options or graph work, while a session or graph lasts."""

    def as_default(self, session: Any) -> contextlib.AbstractContextManager[Any]:
        """Makes `eval()` of the engine's tensors use `session`, which may be a wrapper."""

    def raw_session(self, session: Any) -> Any:
        """The session inside the engine's own wrappers."""

    def is_in_graph_block(self) -> bool:
        """Whether this thread is inside `as_default()` of one of the engine's graphs."""

    def translate(self, graph: Any) -> Graph:
        """A copy of the graph as it is now, with the same names."""


def engine_of(thing: Any) -> Engine | None:
    """The other engine that a session, graph or tensor belongs to, if any."""
    libraries = (base.__module__.partition(".")[0] for base in type(thing).__mro__)
    return next((_engine(name) for name in libraries if name in slots.engines), None)


def imported_engines() -> list[Engine]:
    """A version that we cannot follow must not hinder a program that does not use it."""
    engines = []
    for library in filter(sys.modules.get, slots.engines):
        with contextlib.suppress(ImportError):
            engines.append(_engine(library))
    return engines


def _engine(library: str) -> Engine:
    return cast(Engine, importlib.import_module(slots.engines[library]))


def let_watchers_in(owner: Any) -> None:
    if engine := engine_of(owner):
        engine.let_watchers_in(owner)


@contextlib.contextmanager
def watching_every_run(watcher: Watcher) -> Iterator[None]:
    """Asks `watcher` for an observer of each run in the block, on any engine."""
    with contextlib.ExitStack() as stack:
        watchers.append(watcher)
        stack.callback(watchers.remove, watcher)
        for looking_on in slots.onlookers:
            stack.enter_context(looking_on(watcher))
        yield
