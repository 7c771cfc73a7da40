"""Which run made a tensor that turns up later. An engine numbers its tensors as it makes them."""

from __future__ import annotations

import collections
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
        self._made: collections.deque[tuple[int, int, int]] = collections.deque(maxlen=_MOST_RUNS)

    def add(self, run: int, numbers: range) -> None:
        """Not all of these tensors need be the run's, if other threads run too."""
        self._made.append((numbers.start, numbers.stop, run))

    def maker_of(self, number: int) -> int | None:
        return next(
            (run for start, stop, run in reversed(self._made.copy()) if start <= number < stop),
            None,
        )

    def sight(self, number: int, array: np.ndarray) -> None:
        if (run := self.maker_of(number)) is not None:
            self.sightings.append(Sighting(run, array.copy()))
