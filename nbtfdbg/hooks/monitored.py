"""Sessions that prepare their model and take hooks through their whole life."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

from nbtfdbg.graph.errors import OutOfRangeError
from nbtfdbg.hooks.creators import ChiefSessionCreator, Scaffold
from nbtfdbg.hooks.defaults import default_api
from nbtfdbg.hooks.delegate import innermost_session
from nbtfdbg.hooks.hook import Hook
from nbtfdbg.hooks.loggers import StepCounterHook
from nbtfdbg.hooks.recoverable import RecoverableSession, has_code
from nbtfdbg.hooks.savers import CheckpointSaverHook, SummarySaverHook
from nbtfdbg.hooks.wrapper import SessionWrapper, in_calling_order

_UNSET: Any = object()  # since None turns a hook off


class Coordinator:
    """What `after_create_session` is given: through it, a hook's own threads can stop training."""

    def __init__(self) -> None:
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        self._error: BaseException | None = None

    def request_stop(self, ex: BaseException | None = None) -> None:
        """The first error given is raised when the session closes."""
        self._error = self._error or ex
        self._stop.set()

    def should_stop(self) -> bool:
        return self._stop.is_set()

    def clear_stop(self) -> None:
        self._stop.clear()

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        return self._stop.wait(timeout)

    def register_thread(self, thread: threading.Thread) -> None:
        """Closing the session waits for it."""
        self._threads.append(thread)

    def finish(self, seconds: float) -> None:
        """Stops the threads, waits that long for each, and raises what `request_stop` was given."""
        self._stop.set()
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(seconds)
        if self._error is not None and not _is_end_of_data(self._error):
            raise self._error


def _is_end_of_data(error: object) -> bool:
    return isinstance(error, StopIteration) or has_code(error, OutOfRangeError)


class MonitoredSession(RecoverableSession):
    """Calls `begin`, makes a session, and calls `after_create_session`; closing calls `end`.

    The graph is frozen until then. In a `with` block, running out of data is a clean exit, and
    any other error skips `end`.
    """

    class StepContext:
        """What the function of `run_step_fn` is given. Runs on `session` call no hooks."""

        def __init__(self, session: Any, run_with_hooks_fn: Callable[..., Any]) -> None:
            self.session = session
            self.run_with_hooks = run_with_hooks_fn

        def request_stop(self) -> None:
            raise StopIteration("The step function asked to stop.")

    def __init__(
        self,
        session_creator: Any = None,
        hooks: Iterable[Hook] | None = None,
        stop_grace_period_secs: float = 120,
        should_recover: bool = True,
    ) -> None:
        self._recovers = should_recover
        self._grace_seconds = stop_grace_period_secs
        self._coordinator = Coordinator()
        graph = default_api(session_creator).get_default_graph()
        self._frozen_graph = None if graph.finalized else graph
        self._hooks = in_calling_order(hooks or ())
        with graph.as_default():
            for hook in self._hooks:
                hook.begin()
        try:
            super().__init__(session_creator or ChiefSessionCreator(), self._hooks)
        except BaseException:
            self._unfreeze()
            raise

    def run(
        self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        self._refuse_after_stop()
        return super().run(fetches, feed_dict, options, run_metadata)

    def run_step_fn(self, step_fn: Callable[[StepContext], Any]) -> Any:
        """Gives `step_fn(step_context)`. A recovery repeats the whole function."""

        def run_with_hooks(*args: Any, **kwargs: Any) -> Any:
            self._refuse_after_stop()
            return SessionWrapper.run(self, *args, **kwargs)

        return self._retrying(
            lambda: step_fn(self.StepContext(self.session, run_with_hooks)), self._replace_session
        )

    def check_stop(self) -> bool:
        return self._coordinator.should_stop()

    def reset_should_stop(self) -> None:
        super().reset_should_stop()
        self._coordinator.clear_stop()

    def close(self) -> None:
        if self.closed:
            raise RuntimeError("This session is already closed.")
        self._close(self._hooks)

    def __exit__(self, *exception: object) -> bool:  # type: ignore[override]
        self._blocks.pop().close()
        _, error, _ = exception
        is_clean = error is None or _is_end_of_data(error)
        if not self.closed:
            self._close(self._hooks if is_clean else ())
        return is_clean

    def _create(self) -> Any:
        session = super()._create()
        for hook in self._hooks:
            hook.after_create_session(session, self._coordinator)
        return session

    def _refuse_after_stop(self) -> None:
        if not self.closed and any(each.stop_requested for each in self._nested_switches()):
            raise RuntimeError(
                "A hook has stopped this session. Loop `while not session.should_stop()`, "
                "or call reset_should_stop() to go on."
            )

    def _close(self, hooks: Iterable[Hook]) -> None:
        try:
            innermost = innermost_session(self)
            for hook in hooks:
                hook.end(innermost)
        finally:
            try:
                self._coordinator.finish(self._grace_seconds)
            finally:
                super().close()
                self._unfreeze()

    def _unfreeze(self) -> None:
        if self._frozen_graph is not None:
            self._frozen_graph._unsafe_unfinalize()  # noqa: SLF001 (TensorFlow has no other way)


class SingularMonitoredSession(MonitoredSession):
    """A monitored session that does not recover."""

    def __init__(
        self,
        hooks: Iterable[Hook] | None = None,
        scaffold: Scaffold | None = None,
        master: str = "",
        config: Any = None,
        checkpoint_dir: str | os.PathLike[str] | None = None,
        stop_grace_period_secs: float = 120,
        checkpoint_filename_with_path: str | os.PathLike[str] | None = None,
    ) -> None:
        creator = ChiefSessionCreator(
            scaffold, master, config, checkpoint_dir, checkpoint_filename_with_path
        )
        super().__init__(creator, hooks, stop_grace_period_secs, should_recover=False)

    def raw_session(self) -> Any:
        return self.session


def MonitoredTrainingSession(
    master: str = "",
    is_chief: bool = True,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    scaffold: Scaffold | None = None,
    hooks: Iterable[Hook] | None = None,
    chief_only_hooks: Iterable[Hook] | None = None,
    save_checkpoint_secs: float | None = _UNSET,
    save_summaries_steps: int | None = _UNSET,
    save_summaries_secs: float | None = _UNSET,
    config: Any = None,
    stop_grace_period_secs: float = 120,
    log_step_count_steps: int | None = 100,
    max_wait_secs: float = 7200,
    save_checkpoint_steps: int | None = _UNSET,
    summary_dir: str | os.PathLike[str] | None = None,
    save_graph_def: bool = True,
) -> MonitoredSession:
    """A monitored session that resumes from `checkpoint_dir`, and saves there.

    By default it writes a checkpoint every 600 seconds and summaries every 100 steps.
    """
    if not is_chief:
        raise ValueError("This runtime works in one process, so there is no chief to wait for.")
    scaffold, summary_dir = scaffold or Scaffold(), summary_dir or checkpoint_dir
    stock: list[Hook] = []
    if summary_dir and log_step_count_steps:
        stock.append(StepCounterHook(log_step_count_steps, output_dir=summary_dir))
    steps, seconds = _interval(save_summaries_steps, save_summaries_secs, (100, None))
    if summary_dir and (steps or seconds):
        stock.append(SummarySaverHook(steps, seconds, summary_dir, scaffold=scaffold))
    steps, seconds = _interval(save_checkpoint_steps, save_checkpoint_secs, (None, 600))
    if checkpoint_dir and (steps or seconds):
        stock.append(
            CheckpointSaverHook(
                checkpoint_dir, seconds, steps, scaffold=scaffold, save_graph_def=save_graph_def
            )
        )
    creator = ChiefSessionCreator(scaffold, master, config, checkpoint_dir)
    everyone = [*(chief_only_hooks or ()), *stock, *(hooks or ())]
    return MonitoredSession(creator, everyone, stop_grace_period_secs)


def _interval(steps: Any, seconds: Any, default: tuple[Any, Any]) -> tuple[Any, ...]:
    if steps is _UNSET and seconds is _UNSET:
        return default
    return tuple(None if value is _UNSET else value or None for value in (steps, seconds))
