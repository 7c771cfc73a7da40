"""The runs in which the feeds that become indices reach furthest.

If any run has such an index out of range, and its engine let that pass, then one of these does.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.kernels.statistics import MAX, MIN
from nbtfdbg.runs.run import StoredRun

_MOST_RECORDS = 64  # runs remembered for each extreme
_MOST_COLUMNS = 256  # a wider feed is taken to be a sequence, which has one range


class Extremes:
    def __init__(self, reaches: Any = (), records: Any = ()) -> None:
        self._reaches: dict[Any, np.ndarray] = dict(reaches)
        self._records: dict[Any, tuple[StoredRun, ...]] = dict(records)

    def copy(self) -> Extremes:
        return Extremes(self._reaches, self._records)

    def records(self) -> Iterator[tuple[StoredRun, ...]]:
        """For each extreme, the runs that went further than any before them."""
        return iter(self._records.values())

    def note(self, run: StoredRun) -> None:
        for tensor, has_columns in run.series.index_feeds.items():
            reach = _reach_of_columns(run, tensor) if has_columns and run.has_values else None
            if reach is None:
                reach = np.array([(-row[MIN], row[MAX]) for _, row in run.rows_of(tensor)]).ravel()
            key = run.series, tensor, len(reach)
            before = self._reaches.get(key, np.full(len(reach), -np.inf))
            for place in np.flatnonzero(reach > before).tolist():
                earlier = self._records.get((key, place), ())
                self._records[key, place] = (*earlier[: _MOST_RECORDS - 1], run)
            self._reaches[key] = np.fmax(before, reach)


def _reach_of_columns(run: StoredRun, tensor: Tensor) -> np.ndarray | None:
    """Down and then up. A column of fractions is a feature beside the ids, and counts as NaN."""
    feed = run.fed_values()[tensor]
    if feed.ndim < 2 or not feed.size or feed.shape[-1] > _MOST_COLUMNS:
        return None
    columns = feed.reshape(-1, feed.shape[-1]).astype(np.float64)
    reach = np.stack([-columns.min(axis=0), columns.max(axis=0)])
    return np.where((columns == np.floor(columns)).all(axis=0), reach, np.nan).ravel()
