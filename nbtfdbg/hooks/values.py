"""Hooks that feed every run, or evaluate something at the end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nbtfdbg.hooks.hook import Hook, SessionRunArgs, SessionRunContext


class FeedFnHook(Hook):
    """Adds the `feed_dict` that `feed_fn` returns to each run."""

    def __init__(self, feed_fn: Callable[[], Any]) -> None:
        self.feed_fn = feed_fn

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(None, self.feed_fn())


class FinalOpsHook(Hook):
    """Evaluates `final_ops` when the session ends, into `final_ops_values`."""

    def __init__(self, final_ops: Any, final_ops_feed_dict: Any = None) -> None:
        self.final_ops_values: Any = None
        self._final_ops = final_ops
        self._feed_dict = final_ops_feed_dict

    def end(self, session: Any) -> None:
        if self._final_ops is not None:
            self.final_ops_values = session.run(self._final_ops, self._feed_dict)
