"""Hooks that write checkpoints and summaries."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.nesting import flatten
from nbtfdbg.hooks.hook import SessionRunContext, SessionRunValues
from nbtfdbg.hooks.loggers import writer_for
from nbtfdbg.hooks.triggered import TriggeredHook
from nbtfdbg.hooks.triggers import Elapsed, HookTrigger, SecondOrStepTimer, StepHookTrigger
from nbtfdbg.runtime.observer import unwatched
from nbtfdbg.tf import summary, train

Directory = str | os.PathLike[str]


class SummarySaver(TriggeredHook):
    """Writes the summaries of a collection."""

    def __init__(
        self,
        directory: Directory | None,
        trigger: HookTrigger | None = None,
        trigger_at_end: bool = True,
        collection: Any = GraphKeys.SUMMARIES,
    ) -> None:
        super().__init__(trigger, trigger_at_end)
        self._directory = directory
        self._collection = collection
        self._writer: Any = None

    def fetches(self, graph: Any) -> Any:
        return graph.get_collection(self._collection) or None

    def on_trigger(
        self, step: int, elapsed: Elapsed | None, run_values: SessionRunValues, session: Any
    ) -> None:
        writer = writer_for(self._directory, self._writer)
        if writer and elapsed is None:
            # On this, TensorBoard drops what an earlier attempt wrote for later steps.
            writer.add_session_log(summary.SessionLog(status="START"), step)
        if writer and run_values.results is not None:
            # Serialized messages that are joined read as one.
            writer.add_summary(b"".join(flatten(run_values.results)), step)


class SummarySaverHook(SummarySaver):
    """Writes `summary_op`, which may be a list, or else the scaffold's."""

    _counts_finished_steps = True

    def __init__(
        self,
        save_steps: int | None = None,
        save_secs: float | None = None,
        output_dir: Directory | None = None,
        summary_writer: Any = None,
        scaffold: Any = None,
        summary_op: Any = None,
    ) -> None:
        if (scaffold is None) == (summary_op is None):
            raise ValueError("Give scaffold or summary_op: one of them, not both.")
        super().__init__(output_dir, SecondOrStepTimer(save_secs, save_steps), False)
        self._writer = summary_writer
        self._scaffold = scaffold
        self._summary_op = summary_op

    def fetches(self, graph: Any) -> Any:
        return self._summary_op if self._scaffold is None else self._scaffold.summary_op


class CheckpointSaver(TriggeredHook):
    """Saves with `saver`, or else with the one in the graph's collection, which a scaffold makes.

    A checkpoint is named by the global step that it holds.
    """

    priority = 1000

    def __init__(
        self,
        directory: Directory,
        trigger: HookTrigger | None = None,
        trigger_at_end: bool = True,
        checkpoint_base_name: str = "model.ckpt",
        saver: Any = None,
    ) -> None:
        super().__init__(trigger or StepHookTrigger(1000), trigger_at_end)
        self._directory = Path(directory).expanduser()
        self._prefix = str(self._directory / checkpoint_base_name)
        self._saver = saver
        self._saves_graph_def = True

    def on_trigger(
        self, step: int, elapsed: Elapsed | None, run_values: SessionRunValues, session: Any
    ) -> None:
        saver, writer = self._find_saver(session.graph), writer_for(self._directory)
        if elapsed is None:
            writer.add_graph(session.graph)
            if self._saves_graph_def:
                train.write_graph(session.graph.as_graph_def(), str(self._directory), "graph.pbtxt")
        step = self._read_step(session)
        with unwatched(), session.graph.as_default():  # or TensorFlow's saver may go eager
            saver.save(session, self._prefix, global_step=step)
        log = summary.SessionLog(status="CHECKPOINT", checkpoint_path=self._prefix)
        writer.add_session_log(log, step)

    def _find_saver(self, graph: Any) -> Any:
        savers = graph.get_collection(GraphKeys.SAVERS) if self._saver is None else [self._saver]
        if len(savers) != 1:
            raise RuntimeError(
                f"{type(self).__name__} needs saver=, since the graph's collection "
                f"{GraphKeys.SAVERS!r} holds {len(savers)} savers, not one."
            )
        return savers[0]


class CheckpointSaverListener:
    """Told of each checkpoint that a `CheckpointSaverHook` writes."""

    def begin(self) -> None:
        pass

    def before_save(self, session: Any, global_step_value: int) -> None:
        pass

    def after_save(self, session: Any, global_step_value: int) -> bool | None:
        """Returns True to stop training."""
        return None

    def end(self, session: Any, global_step_value: int) -> None:
        pass


class CheckpointSaverHook(CheckpointSaver):
    """Saves when the session is made, every so often, and at the end."""

    priority = 0
    _counts_finished_steps = True

    def __init__(
        self,
        checkpoint_dir: Directory,
        save_secs: float | None = None,
        save_steps: int | None = None,
        saver: Any = None,
        checkpoint_basename: str = "model.ckpt",
        scaffold: Any = None,
        listeners: Iterable[CheckpointSaverListener] | None = None,
        save_graph_def: bool = True,
    ) -> None:
        if saver is not None and scaffold is not None:
            raise ValueError("Give saver or scaffold, not both.")
        timer = SecondOrStepTimer(save_secs, save_steps)
        super().__init__(checkpoint_dir, timer, True, checkpoint_basename, saver)
        self._scaffold = scaffold
        self._listeners = list(listeners or ())
        self._saves_graph_def = save_graph_def
        self._listener_stops = False

    def begin(self) -> None:
        super().begin()
        for listener in self._listeners:
            listener.begin()

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._fire(self._read_step(session), SessionRunValues(None, None, None), session)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        self._listener_stops = False
        super().after_run(run_context, run_values)
        if self._listener_stops:
            run_context.request_stop()

    def end(self, session: Any) -> None:
        super().end(session)
        for listener in self._listeners:
            listener.end(session, self._read_step(session))

    def on_trigger(
        self, step: int, elapsed: Elapsed | None, run_values: SessionRunValues, session: Any
    ) -> None:
        for listener in self._listeners:
            listener.before_save(session, step)
        super().on_trigger(step, elapsed, run_values, session)
        answers = [listener.after_save(session, step) for listener in self._listeners]
        self._listener_stops = any(answers)

    def _find_saver(self, graph: Any) -> Any:
        return super()._find_saver(graph) if self._scaffold is None else self._scaffold.saver
