"""Hooks that end training: at a limit, on a plateau, or on a NaN."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.hooks.hook import Hook, SessionRunArgs, SessionRunContext, SessionRunValues
from nbtfdbg.hooks.progress import (
    loss_fetches,
    read_counter,
    step_variable,
    tensor_named,
    total_loss,
)
from nbtfdbg.tf import logging


class NanLossDuringTrainingError(RuntimeError):
    """A hook found that training has produced NaN."""


class NaNChecker(Hook):
    """After each run, raises if one of the tensors holds NaN, or else warns and asks to stop."""

    def __init__(self, tensor_names: Iterable[Any], fail_on_nan: bool = True) -> None:
        self._tensors = [tensor_names] if isinstance(tensor_names, str) else list(tensor_names)
        self._fail_on_nan = fail_on_nan

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        graph = run_context.session.graph
        return SessionRunArgs([tensor_named(tensor, graph) for tensor in self._tensors])

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        for tensor, value in zip(self._tensors, run_values.results):
            if np.isnan(value).any():
                message = (
                    f"{getattr(tensor, 'name', tensor)} holds NaN. "
                    "nbtfdbg.StopOnFaultHook or `%%tfrun` names the op that made it."
                )
                if self._fail_on_nan:
                    raise NanLossDuringTrainingError(message)
                logging.warning(message)
                run_context.request_stop()


class NanTensorHook(NaNChecker):
    def __init__(self, loss_tensor: Any, fail_on_nan_loss: bool = True) -> None:
        super().__init__([loss_tensor], fail_on_nan_loss)


@dataclass(frozen=True)
class StopCriteria:
    """Any one of them stops training. None turns a criterion off.

    With `restart_counting`, steps and epochs count from where the session began. The loss stops
    training once its change has been under a tolerance for over `max_step_below_tol` runs in a row.
    """

    max_steps: int | None = 10000
    max_epochs: int | None = 100
    max_seconds: float | None = None
    restart_counting: bool = True
    abs_loss_change_tol: float | None = None
    rel_loss_change_tol: float | None = None
    max_step_below_tol: int = 10

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not value >= 0:
                raise ValueError(f"{name} must be zero or more, not {value!r}.")

    @classmethod
    def steps(cls, max_steps: int) -> Self:
        return cls(max_steps, None)

    @classmethod
    def none(cls) -> Self:
        return cls(None, None)


class Stopper(Hook):
    """Epochs are counted by the variable in the collection `GraphKeys.GLOBAL_EPOCH`, if any."""

    def __init__(self, criteria: StopCriteria, loss: Any = None) -> None:
        self._criteria = criteria
        self._loss = loss
        self._limits: list[tuple[Any, int]] | None = None  # a counter, and the value to stop at

    def begin(self) -> None:
        self._limits = None
        if self._criteria.max_steps is not None:
            step_variable(self)

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._start(session)

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        self._start(run_context.session)  # a plain wrapper announces no session
        criteria = self._criteria
        if criteria.abs_loss_change_tol is None and criteria.rel_loss_change_tol is None:
            return None
        return SessionRunArgs(loss_fetches(self, self._loss, run_context.session.graph))

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        criteria, session = self._criteria, run_context.session
        if run_values.results is not None:
            self._note_loss(total_loss(run_values.results))
        seconds = time.monotonic() - self._started
        if (
            any(read_counter(session, counter) >= limit for counter, limit in self._limits or ())
            or (criteria.max_seconds is not None and seconds >= criteria.max_seconds)
            or self._level_runs > criteria.max_step_below_tol
        ):
            run_context.request_stop()

    def _start(self, session: Any) -> None:
        """Sets the limits, once: a recovery does not move them."""
        if self._limits is not None:
            return
        criteria, graph, counted = self._criteria, session.graph, []
        if criteria.max_steps is not None:
            counted.append((step_variable(self, graph), criteria.max_steps))
        if criteria.max_epochs is not None:
            counted += [
                (e, criteria.max_epochs) for e in graph.get_collection(GraphKeys.GLOBAL_EPOCH)
            ]
        self._limits = [
            (counter, limit + (read_counter(session, counter) if criteria.restart_counting else 0))
            for counter, limit in counted
        ]
        self._started = time.monotonic()
        self._last_loss = np.nan
        self._level_runs = 0

    def _note_loss(self, loss: float) -> None:
        absolute, relative = self._criteria.abs_loss_change_tol, self._criteria.rel_loss_change_tol
        change = abs(loss - self._last_loss)
        is_level = change < (absolute or 0) or change < (relative or 0) * abs(self._last_loss)
        self._level_runs = self._level_runs + 1 if is_level or change == 0 else 0
        self._last_loss = loss


class StopAtStepHook(Stopper):
    """Stops after `num_steps` more steps, or when the global step reaches `last_step`."""

    def __init__(self, num_steps: int | None = None, last_step: int | None = None) -> None:
        if (num_steps is None) == (last_step is None):
            raise ValueError("Give num_steps or last_step: one of them, not both.")
        limit = last_step if num_steps is None else num_steps
        super().__init__(StopCriteria(limit, None, restart_counting=last_step is None))
