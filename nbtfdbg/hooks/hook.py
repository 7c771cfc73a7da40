"""`Hook`, and what it is given and gives back around a run."""

from __future__ import annotations

from typing import Any, NamedTuple


class SessionRunArgs(NamedTuple):
    """What a caller asked of a run, or what a hook adds to it."""

    fetches: Any
    feed_dict: Any = None
    options: Any = None


class SessionRunValues(NamedTuple):
    """`results` holds the hook's own fetches, or None if it asked for nothing."""

    results: Any
    options: Any
    run_metadata: Any


class SessionRunContext:
    """Shared by the hooks of one run. Runs on `session` do not call those hooks again."""

    def __init__(self, original_args: SessionRunArgs, session: Any) -> None:
        self.original_args = original_args
        self.session = session
        self.stop_requested = False

    def request_stop(self) -> None:
        """Makes `should_stop()` true once this run is over."""
        self.stop_requested = True


class Hook:
    """Has the methods of TensorFlow's `SessionRunHook`. Each does nothing unless overridden.

    Hooks are called in order of descending `priority`, and then in the order they were added.
    """

    priority = 0

    def begin(self) -> None:
        """A monitored session is about to be made. The graph can still be changed."""

    def after_create_session(self, session: Any, coord: Any) -> None:
        """A session was made, at first or after a recoverable error."""

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        """May return fetches, feeds and options to add to the run."""
        return None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        """The run succeeded."""

    def end(self, session: Any) -> None:
        """A monitored session is about to close. `session` still works."""
