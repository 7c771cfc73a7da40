"""The options that `%%tfrun` and `%tfwatch on` share."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple

import nbtfdbg

if TYPE_CHECKING:
    from nbtfdbg.api.recording import Recording


class Settings(NamedTuple):
    memory: int | None = None
    ignore: Sequence[str] = []
    stop: bool = False
    trials: float | None = None

    def record(self, budget: int) -> AbstractContextManager[Recording]:
        return nbtfdbg.record(
            memory_budget=budget,
            ignore=self.ignore,
            stop_on_fault=self.stop,
            trials=1 if self.trials is None else self.trials,
        )
