"""The table of engines: whatever can run the user's steps."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol, cast

from nbtfdbg.graph.graph import Graph
from nbtfdbg.runtime.options import Watcher

if TYPE_CHECKING:
    from nbtfdbg.runs.store import RunStore

# By library, the module that is its `Engine`. They are named and not imported, since the hooks
# need them, and they build on the hooks.
ENGINES = {
    "nbtfdbg": "nbtfdbg.engines.embedded.engine",
    "tensorflow": "nbtfdbg.engines.tensorflow.engine",
}


class Watch(Protocol):
    """Sees every run of one engine, on any thread, between `start` and `stop`."""

    def start(self) -> None: ...

    def stop(self) -> None:
        """Undoes as much of `start` as was done. It may be called again."""


class Engine(Protocol):
    """Nothing but `session_tools` may import the engine's library."""

    def recording(self, store: RunStore) -> Watch:
        """Adds the runs to the store."""

    def observing(self, watcher: Watcher) -> Watch:
        """Shows each run, op by op, to an observer that `watcher` gives."""

    def session_tools(self) -> SessionTools | None: ...


class SessionTools(Protocol):
    """What wrappers, hooks and the tracer ask of another engine. `api` is like `nbtfdbg.tf`."""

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


def engines() -> list[Engine]:
    return list(map(_engine, ENGINES))


def _engine(library: str) -> Engine:
    return cast(Engine, importlib.import_module(ENGINES[library]))


def tools_for(thing: Any) -> SessionTools | None:
    """Those of the other engine that a session, graph or tensor belongs to, if any."""
    libraries = (base.__module__.partition(".")[0] for base in type(thing).__mro__)
    others = (name for name in libraries if name in ENGINES and name != "nbtfdbg")
    return next((_engine(name).session_tools() for name in others), None)


def is_imported(library: str) -> bool:
    """Whether another's library is. The embedded runtime may stand under its name."""
    module = sys.modules.get(library)
    return module is not None and not getattr(module, "__name__", "").startswith("nbtfdbg")


def imported_tools() -> list[SessionTools]:
    """A version that we cannot follow must not hinder a program that does not use it."""
    found = []
    for library in ENGINES:
        with contextlib.suppress(ImportError):
            if is_imported(library):
                found.append(_engine(library).session_tools())
    return [tools for tools in found if tools is not None]


def let_watchers_in(owner: Any) -> None:
    if tools := tools_for(owner):
        tools.let_watchers_in(owner)


@contextlib.contextmanager
def watching_every_run(watcher: Watcher) -> Iterator[None]:
    """Asks `watcher` for an observer of each run in the block, on any engine."""
    with contextlib.ExitStack() as stack:
        for engine in engines():
            watch = engine.observing(watcher)
            stack.callback(watch.stop)
            watch.start()
        yield
