"""Hooks that time the ops of some runs, and write Chrome traces."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.config_pb2 import RunOptions

from nbtfdbg.formats.timeline import Timeline
from nbtfdbg.hooks.hook import SessionRunArgs, SessionRunContext, SessionRunValues
from nbtfdbg.hooks.loggers import writer_for
from nbtfdbg.hooks.triggered import TriggeredHook
from nbtfdbg.hooks.triggers import Elapsed, HookTrigger, SecondOrStepTimer, StepHookTrigger


class TimelineHook(TriggeredHook):
    """Writes `trace<step>.json`. It does nothing at the end, where there is no run to time."""

    _file_name = "trace{}.json"

    def __init__(
        self,
        working_dir: str | os.PathLike[str],
        show_data_flow: bool = False,
        show_memory: bool = False,
        pretty_json: bool = False,
        trigger: HookTrigger | None = None,
        trigger_at_end: bool = True,
    ) -> None:
        super().__init__(trigger or StepHookTrigger(1000), trigger_at_end=False)
        self._directory = Path(working_dir).expanduser()
        self._format = show_data_flow, show_memory, pretty_json

    def run_options(self) -> Any:
        return RunOptions(trace_level=RunOptions.FULL_TRACE)

    def on_trigger(
        self, step: int, elapsed: Elapsed | None, run_values: SessionRunValues, session: Any
    ) -> None:
        timeline = Timeline(run_values.run_metadata.step_stats)
        self._directory.mkdir(parents=True, exist_ok=True)
        path = self._directory / self._file_name.format(step)
        path.write_text(timeline.generate_chrome_trace_format(*self._format))


class ProfilerHook(TimelineHook):
    """Writes `timeline-<step>.json`, and the run's metadata for TensorBoard's graph."""

    _file_name = "timeline-{}.json"
    _counts_finished_steps = True

    def __init__(
        self,
        save_steps: int | None = None,
        save_secs: float | None = None,
        output_dir: str | os.PathLike[str] = "",
        show_dataflow: bool = True,
        show_memory: bool = False,
    ) -> None:
        timer = SecondOrStepTimer(save_secs, save_steps)
        super().__init__(output_dir, show_dataflow, show_memory, trigger=timer)

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        if self._trigger.last_trigger_step() is not None:
            return super().before_run(run_context)
        # The first run is not typical, and only starts the count.
        self._trigger.update_last_trigger(self._read_step(run_context.session))
        self._due_step = None
        return None

    def on_trigger(
        self, step: int, elapsed: Elapsed | None, run_values: SessionRunValues, session: Any
    ) -> None:
        super().on_trigger(step, elapsed, run_values, session)
        writer_for(self._directory).add_run_metadata(run_values.run_metadata, f"step_{step}", step)
