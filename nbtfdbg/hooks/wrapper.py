"""`SessionWrapper`: a session that calls hooks around each run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tensorboard.compat.proto.config_pb2 import RunMetadata

from nbtfdbg.hooks.delegate import SessionDelegate, innermost_session, layers_of
from nbtfdbg.hooks.hook import Hook, SessionRunArgs, SessionRunContext, SessionRunValues
from nbtfdbg.hooks.merging import merge_feeds, merge_options
from nbtfdbg.runtime.options import ExtendedFetches, settings_of


def in_calling_order(hooks: Iterable[Hook]) -> tuple[Hook, ...]:
    distinct = {id(hook): hook for hook in hooks}.values()
    for hook in distinct:
        if isinstance(hook, type) or not hasattr(hook, "before_run"):
            raise TypeError(f"Expected an instance of a hook, but got {hook!r:.80}.")
    return tuple(sorted(distinct, key=lambda hook: -getattr(hook, "priority", 0)))


@dataclass
class _Switches:
    """The part of a wrapper's state that the wrappers around it also set."""

    hooks_enabled: bool = True
    stop_requested: bool = False


class SessionWrapper(SessionDelegate):
    """Wraps a session or another wrapper. A hook that is added twice is called once."""

    def __init__(self, session: Any, hooks: Iterable[Hook] = ()) -> None:
        super().__init__(session)
        self.closed = False
        self._hooks: tuple[Hook, ...] = ()  # replaced whole, so that a run keeps its own
        self._switches = _Switches()
        self.add_hooks(hooks)

    def run(
        self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        """Runs the caller's fetches and the hooks' in one step, and gives the caller's."""
        if self.closed:
            raise RuntimeError("This session is closed, so it cannot run anything.")
        hooks = self._hooks if self._switches.hooks_enabled else ()
        if not hooks:
            return super().run(fetches, feed_dict, options, run_metadata)
        innermost = innermost_session(self)
        context = SessionRunContext(SessionRunArgs(fetches, feed_dict, options), innermost)
        added = [hook.before_run(context) or SessionRunArgs(None) for hook in hooks]
        options = merge_options(options, [args.options for args in added])
        run_metadata = RunMetadata() if run_metadata is None else run_metadata
        wanted = {i: args.fetches for i, args in enumerate(added) if args.fetches is not None}
        outcome = super().run(
            ExtendedFetches(fetches, wanted) if wanted else fetches,
            merge_feeds(self.graph, feed_dict, [args.feed_dict for args in added]),
            options,
            run_metadata,
        )
        if isinstance(outcome, Exception):  # a debug wrapper inside may return an error
            return outcome
        results, extras = outcome if wanted else (outcome, wanted)
        for i, hook in enumerate(hooks):
            values = SessionRunValues(extras.get(i), settings_of(options), run_metadata)
            hook.after_run(context, values)
        if context.stop_requested:
            for switches in self._nested_switches():
                switches.stop_requested = True
        return results

    def run_with_metadata(
        self, fetches: Any, feed_dict: Any = None, options: Any = None
    ) -> tuple[Any, Any]:
        """The values, and a `RunMetadata`. With a trace level in `options` it has ops' times."""
        run_metadata = RunMetadata()
        return self.run(fetches, feed_dict, options, run_metadata), run_metadata

    def add_hooks(self, hooks: Iterable[Hook]) -> None:
        """They take part from the next run on. Their `begin` is not called."""
        self._hooks = in_calling_order((*self._hooks, *hooks))

    def remove_hooks(self, hooks: Iterable[Hook]) -> None:
        removed = {id(hook) for hook in hooks}
        self._hooks = tuple(hook for hook in self._hooks if id(hook) not in removed)

    def disable_hooks(self) -> None:
        """Runs call no hooks, here or in inner wrappers, until `enable_hooks`."""
        for switches in self._nested_switches():
            switches.hooks_enabled = False

    def enable_hooks(self) -> None:
        for switches in self._nested_switches():
            switches.hooks_enabled = True

    def should_stop(self) -> bool:
        """Whether this or an inner wrapper is closed or was asked to stop. `run` still works."""
        for wrapper, switches in zip(self._wrappers(), self._nested_switches()):
            if wrapper.closed or switches.stop_requested or wrapper.check_stop():
                return True
        others = (layer for layer in layers_of(self) if not isinstance(layer, SessionDelegate))
        return any(layer.should_stop() for layer in others if hasattr(layer, "should_stop"))

    def check_stop(self) -> bool:
        """A subclass's own reason to stop."""
        return False

    def reset_should_stop(self) -> None:
        for switches in self._nested_switches():
            switches.stop_requested = False

    def close(self) -> None:
        """Closes the wrapped session, once, and raises nothing."""
        if not self.closed:
            self.closed = True
            with contextlib.suppress(Exception):
                super().close()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self.close()

    def _wrappers(self) -> list[SessionWrapper]:
        return [layer for layer in layers_of(self) if isinstance(layer, SessionWrapper)]

    def _nested_switches(self) -> list[_Switches]:
        """Those of each of `_wrappers`, in the same order."""
        _, *inner = self._wrappers()
        if not inner:
            return [self._switches]
        nearest: SessionWrapper = inner[0]
        return [self._switches, *nearest._nested_switches()]
