"""Hooks that print values and speeds, or write them for TensorBoard."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from nbtfdbg.hooks.hook import SessionRunArgs, SessionRunContext, SessionRunValues
from nbtfdbg.hooks.progress import loss_fetches, tensor_named, total_loss
from nbtfdbg.hooks.triggered import TriggeredHook
from nbtfdbg.hooks.triggers import (
    Elapsed,
    HookTrigger,
    NoHookTrigger,
    SecondOrStepTimer,
    StepHookTrigger,
)
from nbtfdbg.tf import logging, summary

Tensors = Mapping[Any, Any] | Iterable[Any]
Formatter = Callable[..., str] | None


def writer_for(directory: Any, writer: Any = None) -> Any:
    """The writer given, or else the folder's, or else None."""
    if writer is None and directory is not None:
        return summary.FileWriterCache.get(directory)
    return writer


def _by_tag(tensors: Tensors) -> dict[Any, Any]:
    if isinstance(tensors, Mapping):
        return dict(tensors)
    return {tensor: tensor for tensor in tensors}


def _line(values: Mapping[Any, Any], elapsed: Elapsed | None) -> str:
    pairs = ", ".join(f"{getattr(tag, 'name', tag)} = {value!s}" for tag, value in values.items())
    return pairs if elapsed is None else f"{pairs} ({elapsed.seconds:.3f} s)"


class TensorLogger(TriggeredHook):
    """Prints tensors, given by tag. `formatter` is given a dict of their values."""

    _show: Any = staticmethod(print)

    def __init__(
        self,
        tensors: Tensors,
        trigger: HookTrigger | None = None,
        trigger_at_end: bool = True,
        formatter: Formatter = None,
    ) -> None:
        super().__init__(trigger or StepHookTrigger(1), trigger_at_end)
        self._tensors = _by_tag(tensors)
        self._formatter = formatter

    def fetches(self, graph: Any) -> Any:
        return {tag: tensor_named(tensor, graph) for tag, tensor in self._tensors.items()}

    def on_trigger(
        self, step: int, elapsed: Elapsed | None, run_values: SessionRunValues, session: Any
    ) -> None:
        values = run_values.results
        self._show(self._formatter(values) if self._formatter else _line(values, elapsed))


class LoggingTensorHook(TensorLogger):
    """Counts runs, so it needs no global step. It logs at the level `tf.logging.INFO`."""

    _show = staticmethod(logging.info)

    def __init__(
        self,
        tensors: Tensors,
        every_n_iter: int | None = None,
        every_n_secs: float | None = None,
        at_end: bool = False,
        formatter: Formatter = None,
    ) -> None:
        if every_n_iter is not None and every_n_iter < 1:
            raise ValueError(f"every_n_iter must be at least 1, not {every_n_iter}.")
        is_final = at_end and every_n_iter is None and every_n_secs is None
        trigger = NoHookTrigger() if is_final else SecondOrStepTimer(every_n_secs, every_n_iter)
        if isinstance(tensors, Mapping):
            tensors = {tag: tensors[tag] for tag in sorted(tensors, key=str)}
        super().__init__(tensors, trigger, at_end, formatter)
        self._runs = 0
        self._last_run = SessionRunArgs(None)

    def begin(self) -> None:
        self._runs = 0
        self._restart()

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        super().after_run(run_context, run_values)
        self._runs += 1
        self._last_run = run_context.original_args

    def end(self, session: Any) -> None:
        self._skipped = self._last_run  # the final values are due whatever the last run printed
        super().end(session)

    def _read_step(self, session: Any) -> int:
        return self._runs


class _NumberLogger(TriggeredHook):
    """Prints one number, or writes it as a summary, or both."""

    _show: Any = staticmethod(print)

    def __init__(
        self, log: bool, summary_dir: Any, trigger: HookTrigger, trigger_at_end: bool
    ) -> None:
        if not log and summary_dir is None:
            raise ValueError(f"{type(self).__name__} needs log=True or a summary_dir.")
        super().__init__(trigger, trigger_at_end)
        self._log = log
        self._summary_dir = summary_dir
        self._writer: Any = None

    def _report(self, line: str, tag: str, value: float, step: int) -> None:
        if self._log:
            self._show(line)
        if writer := writer_for(self._summary_dir, self._writer):
            writer.add_summary(summary.Summary(value=[{"tag": tag, "simple_value": value}]), step)


class LossLogger(_NumberLogger):
    """`formatter` is given the seconds since the line before (or None), the step and the loss."""

    def __init__(
        self,
        log: bool = True,
        summary_dir: Any = None,
        trigger: HookTrigger | None = None,
        trigger_at_end: bool = True,
        formatter: Formatter = None,
        loss: Any = None,
    ) -> None:
        super().__init__(log, summary_dir, trigger or StepHookTrigger(1), trigger_at_end)
        self._formatter = formatter
        self._loss = loss

    def fetches(self, graph: Any) -> Any:
        return loss_fetches(self, self._loss, graph)

    def on_trigger(
        self, step: int, elapsed: Elapsed | None, run_values: SessionRunValues, session: Any
    ) -> None:
        loss = total_loss(run_values.results)
        if self._formatter:
            line = self._formatter(elapsed and elapsed.seconds, step, loss)
        else:
            line = _line({"step": step, "loss": f"{loss:.6g}"}, elapsed)
        self._report(line, "Loss", loss, step)


class StepRateLogger(_NumberLogger):
    """Reports steps per second, from the second trigger on."""

    def __init__(
        self,
        log: bool = True,
        summary_dir: Any = None,
        trigger: HookTrigger | None = None,
        trigger_at_end: bool = True,
        tag: str = "Steps/Sec",
    ) -> None:
        super().__init__(log, summary_dir, trigger or StepHookTrigger(10), trigger_at_end)
        self._tag = tag

    def on_trigger(
        self, step: int, elapsed: Elapsed | None, run_values: SessionRunValues, session: Any
    ) -> None:
        if elapsed is not None and elapsed.seconds > 0:
            rate = elapsed.steps / elapsed.seconds
            self._report(f"{self._tag}: {rate:.6g}", self._tag, rate, step)


class StepCounterHook(StepRateLogger):
    """Logs at the level `tf.logging.INFO`."""

    _show = staticmethod(logging.info)
    _counts_finished_steps = True

    def __init__(
        self,
        every_n_steps: int | None = 100,
        every_n_secs: float | None = None,
        output_dir: Any = None,
        summary_writer: Any = None,
    ) -> None:
        timer = SecondOrStepTimer(every_n_secs, every_n_steps)
        super().__init__(True, output_dir, timer, False, "global_step/sec")
        self._writer = summary_writer
