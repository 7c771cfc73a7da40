"""The base of hooks that act on some steps only."""

from __future__ import annotations

from typing import Any

from tensorboard.compat.proto.config_pb2 import RunMetadata

from nbtfdbg.hooks.hook import Hook, SessionRunArgs, SessionRunContext, SessionRunValues
from nbtfdbg.hooks.progress import read_step, step_variable
from nbtfdbg.hooks.triggers import Elapsed, HookTrigger, StepHookTrigger


class TriggeredHook(Hook):
    """Adds `fetches` and `run_options` to the runs that its trigger picks, and calls `on_trigger`.

    A run goes by the global step that it begins with. With `trigger_at_end`, a last run that was
    not picked is made up for at `end`, by evaluating `fetches` on that run's feeds.
    """

    # TensorFlow's hooks number a run by the global step that it leaves.
    _counts_finished_steps = False

    def __init__(self, trigger: HookTrigger | None = None, trigger_at_end: bool = True) -> None:
        self._trigger = StepHookTrigger(10) if trigger is None else trigger.copy()
        self._trigger_at_end = trigger_at_end
        self._due_step: int | None = None
        self._skipped: SessionRunArgs | None = None  # the last run, unless it triggered

    def fetches(self, graph: Any) -> Any:
        """Tensors, ops or names, in any nesting."""
        return None

    def run_options(self) -> Any:
        """A `RunOptions`. With a trace level, `on_trigger` gets the ops' times in its metadata."""
        return None

    def on_first_trigger(self, run_context: SessionRunContext) -> None:
        """Comes before the first run that is picked."""

    def on_trigger(
        self, step: int, elapsed: Elapsed | None, run_values: SessionRunValues, session: Any
    ) -> None:
        """`elapsed` is None the first time. Runs on `session` call no hooks."""

    def begin(self) -> None:
        step_variable(self)
        self._restart()

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        step = self._read_step(run_context.session) + self._counts_finished_steps
        self._due_step = step if self._trigger.should_trigger_for_step(step) else None
        if self._due_step is None:
            return None
        if self._trigger.last_trigger_step() is None:
            self.on_first_trigger(run_context)
        return SessionRunArgs(self.fetches(run_context.session.graph), options=self.run_options())

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        step, session = self._due_step, run_context.session
        if step is not None and self._counts_finished_steps:
            step = self._read_step(session)  # a run need not advance it by one
        if step is not None and self._trigger.should_trigger_for_step(step):
            self._fire(step, run_values, session)
        else:
            self._skipped = run_context.original_args

    def end(self, session: Any) -> None:
        if not self._trigger_at_end or self._skipped is None:
            return
        step = self._read_step(session)
        if step == self._trigger.last_trigger_step():
            return
        fetches, options, metadata = self.fetches(session.graph), self.run_options(), RunMetadata()
        results = None
        if fetches is not None:
            feeds = self._skipped.feed_dict
            results = session.run(fetches, feeds, options=options, run_metadata=metadata)
        self._fire(step, SessionRunValues(results, options, metadata), session)

    def _restart(self) -> None:
        self._trigger.reset()
        self._skipped = None

    def _read_step(self, session: Any) -> int:
        return read_step(self, session)

    def _fire(self, step: int, run_values: SessionRunValues, session: Any) -> None:
        self._skipped = None
        self.on_trigger(step, self._trigger.update_last_trigger(step), run_values, session)
