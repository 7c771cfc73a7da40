"""Rules for the steps on which a hook acts."""

from __future__ import annotations

import copy
import time
from typing import NamedTuple, Self


class Elapsed(NamedTuple):
    """Since the trigger before."""

    seconds: float
    steps: int


class HookTrigger:
    """Never fires below `start_step`, or twice for one step. A subclass supplies `is_due`."""

    _last_step: int | None

    def __init__(self, start_step: int = 0) -> None:
        self.start_step = start_step
        self.reset()

    def is_due(self, step: int, elapsed: Elapsed | None) -> bool:
        """`elapsed` is None until the first trigger."""
        raise NotImplementedError

    def should_trigger_for_step(self, step: int) -> bool:
        if step < self.start_step or step == self._last_step:
            return False
        return self.is_due(step, self._elapsed(step))

    def update_last_trigger(self, step: int) -> Elapsed | None:
        elapsed = self._elapsed(step)
        self._last_step, self._last_time = step, time.monotonic()
        return elapsed

    def last_trigger_step(self) -> int | None:
        return self._last_step

    def reset(self) -> None:
        self._last_step = None
        self._last_time = 0.0

    def copy(self) -> Self:
        return copy.copy(self)

    def _elapsed(self, step: int) -> Elapsed | None:
        if self._last_step is None:
            return None
        return Elapsed(time.monotonic() - self._last_time, step - self._last_step)


def _interval(name: str, value: float) -> float:
    if not value >= 0:
        raise ValueError(f"{name} must be zero or more, not {value!r}.")
    return value


class StepHookTrigger(HookTrigger):
    """Fires first at a multiple of `num_steps`, and then whenever that many have passed."""

    def __init__(self, num_steps: int, start_step: int = 0) -> None:
        super().__init__(start_step)
        self.num_steps = _interval("num_steps", num_steps)

    def is_due(self, step: int, elapsed: Elapsed | None) -> bool:
        if elapsed is None:
            return step % max(self.num_steps, 1) == 0
        return elapsed.steps >= self.num_steps


class TimeHookTrigger(HookTrigger):
    """Fires at once, and then whenever `num_seconds` have passed."""

    def __init__(self, num_seconds: float, start_step: int = 0) -> None:
        super().__init__(start_step)
        self.num_seconds = _interval("num_seconds", num_seconds)

    def is_due(self, step: int, elapsed: Elapsed | None) -> bool:
        return elapsed is None or elapsed.seconds >= self.num_seconds


class NoHookTrigger(HookTrigger):
    def is_due(self, step: int, elapsed: Elapsed | None) -> bool:
        return False


class SecondOrStepTimer(HookTrigger):
    """TensorFlow's trigger. It fires at once, and then every so many seconds or steps."""

    def __init__(self, every_secs: float | None = None, every_steps: int | None = None) -> None:
        if (every_secs is None) == (every_steps is None):
            raise ValueError("Give an interval in seconds or in steps: one of them, not both.")
        super().__init__()
        self._seconds = _interval("The seconds", every_secs or 0)
        self._steps = None if every_steps is None else _interval("The steps", every_steps)

    def is_due(self, step: int, elapsed: Elapsed | None) -> bool:
        if elapsed is None:
            return True
        return (
            elapsed.seconds >= self._seconds
            if self._steps is None
            else elapsed.steps >= self._steps
        )

    def update_last_triggered_step(self, step: int) -> tuple[float | None, int | None]:
        return self.update_last_trigger(step) or (None, None)

    def last_triggered_step(self) -> int | None:
        return self.last_trigger_step()
