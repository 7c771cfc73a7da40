"""What every wrapper of a session has in common."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from nbtfdbg.graph import slots
from nbtfdbg.runtime.engines import let_watchers_in, tools_for
from nbtfdbg.runtime.session import callable_for


class SessionDelegate:
    """Stands in for `session`, which may be another wrapper. It uses only public members."""

    def __init__(self, session: Any) -> None:
        if not (callable(getattr(session, "run", None)) and hasattr(session, "graph")):
            raise TypeError(f"Expected a session to wrap, but got a {type(session).__name__}.")
        let_watchers_in(session)
        self.session = session
        self._blocks: list[contextlib.ExitStack] = []

    @property
    def graph(self) -> Any:
        return self.session.graph

    @property
    def graph_def(self) -> Any:
        return self.graph.as_graph_def()

    @property
    def sess_str(self) -> bytes:
        return self.session.sess_str

    @property
    def target(self) -> str:
        """The address of the process that does the work. Empty for this one."""
        return self.sess_str.decode()

    def run(
        self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        return self.session.run(fetches, feed_dict, options=options, run_metadata=run_metadata)

    def make_callable(
        self, fetches: Any, feed_list: Sequence[Any] | None = None, accept_options: bool = False
    ) -> Callable[..., Any]:
        """A function of the values for `feed_list` that runs `fetches` on this wrapper."""
        return callable_for(self, fetches, feed_list)

    def close(self) -> None:
        self.session.close()

    def as_default(self) -> contextlib.AbstractContextManager[Self]:
        engine = tools_for(self.graph)
        return engine.as_default(self) if engine else slots.sessions.pushed(self)

    def __enter__(self) -> Self:
        block = contextlib.ExitStack()
        self._blocks.append(block)
        block.enter_context(self.graph.as_default())
        return block.enter_context(self.as_default())

    def __exit__(self, *exception: object) -> None:
        self._blocks.pop().close()


def layers_of(session: Any) -> Iterator[Any]:
    """A wrapper, those inside it, and last the session that does the work."""
    while isinstance(session, SessionDelegate):
        yield session
        session = session.session
    yield session
    if (engine := tools_for(session)) and (raw := engine.raw_session(session)) is not session:
        yield raw


def innermost_session(session: Any) -> Any:
    """The session that does the work, behind any wrappers of ours or of TensorFlow's."""
    *_, innermost = layers_of(session)
    return innermost
