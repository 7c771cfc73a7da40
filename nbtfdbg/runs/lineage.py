"""Which run made a tensor that turns up later. An engine numbers its tensors as it makes them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_MOST_RUNS = 50_000


class Sighting(NamedTuple):
    """The program has come by a NaN or Inf that a run made, and that was none of its results."""

    run: int
    array: np.ndarray


class Lineage:
    def __init__(self) -> None:
        self.sightings: list[Sighting] = []
        self._made = np.zeros((0, 3), np.int64)  # a ring, since it is outside the budget

    def add(self, run: int, numbers: range) -> None:
        """Not all of these tensors need be the run's, if other threads run too."""
        if not len(self._made):  # most recordings have no eager runs
            self._made = np.zeros((_MOST_RUNS, 3), np.int64)
        self._made[run % _MOST_RUNS] = numbers.start, numbers.stop, run

    def maker_of(self, number: int) -> int | None:
        starts, stops, runs = self._made.T
        return max(runs[(starts <= number) & (number < stops)].tolist(), default=None)

    def sight(self, number: int, array: np.ndarray) -> None:
        if (run := self.maker_of(number)) is not None:
            self.sightings.append(Sighting(run, array.copy()))
