"""Numbers over the steps of a series: one tensor's range, or one metric of every op."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nbtfdbg.kernels.signatures import SignatureTable, sparsity
from nbtfdbg.kernels.statistics import MAX, MIN, SIZE, ZEROS
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.views.queries.listing import bad_count, measure, needs_trace, rows_of, selectable

SIGNATURES = ("max-abs", "norm", "mean", "var", "max", "min", "nan-inf", "size")
_REPLAYED = ("sparsity", "time", "bytes")
METRICS = (*SIGNATURES, "zeros", "non-finite", *_REPLAYED)
_MOST_STEPS = 120
_MOST_REPLAYS = 8
_MOST_CELLS = 100_000


class Extent(NamedTuple):
    """By step: a tensor's finite extremes (NaN if unknown), and whether it had NaN or Inf."""

    low: np.ndarray
    high: np.ndarray
    is_bad: np.ndarray

    @property
    def is_empty(self) -> bool:
        return bool(np.isnan(self.low).all() and not self.is_bad.any())


def extent_of(runs: Sequence[StoredRun], name: str) -> Extent:
    """From the statistics that the runs have. Nothing is replayed."""
    tensor = runs[0].resolve(name)
    found = [(step, row) for step, run in enumerate(runs) for _, row in run.rows_of(tensor)]
    extent = extent_from(found, len(runs))
    if found and runs[0].is_recomputed and tensor in runs[0].series.fetches:
        # With `steps_per_execution`, the last result of a group stands for it, as in Keras.
        steps = np.array([step for step, _ in found])
        last = steps[np.searchsorted(steps, np.arange(steps[-1]))]
        for part in extent:
            part[: steps[-1]] = part[last]
    return extent


def extent_from(found: Sequence[tuple[int, np.ndarray]], count: int) -> Extent:
    """From the statistics on some of so many steps."""
    unknown = np.full(count, np.nan)
    extent = Extent(unknown, unknown.copy(), np.zeros(count, bool))
    if found:
        steps, rows = map(np.array, zip(*found))
        np.fmin.at(extent.low, steps, rows[:, MIN])
        np.fmax.at(extent.high, steps, rows[:, MAX])
        extent.is_bad[steps[bad_count(rows) > 0]] = True
    return extent


class Grid(NamedTuple):
    """`numbers`, `is_known` and `is_bad` are [names, steps]. Names are in order of execution."""

    metric: str
    names: list[str]
    steps: list[int]
    numbers: np.ndarray
    is_known: np.ndarray
    is_bad: np.ndarray

    def most_telling(self, count: int) -> Grid:
        """The rows that cost most, or else that went bad first or changed most."""
        sizes = np.where(self.is_known & ~self.is_bad, abs(self.numbers), np.nan)
        if self.metric in ("time", "bytes"):
            rows = sorted(np.argsort(-np.nansum(sizes, 1))[:count].tolist())
        else:
            rows = most_telling(sizes.T, self.is_bad.T, count)
        parts = (part[rows] for part in (self.numbers, self.is_known, self.is_bad))
        return Grid(self.metric, [self.names[row] for row in rows], self.steps, *parts)


def most_telling(sizes: np.ndarray, is_bad: np.ndarray, count: int) -> list[int]:
    """Of [steps, tensors], the columns that went bad first or changed most, in their own order."""
    first_bad = np.where(is_bad.any(0), is_bad.argmax(0), len(is_bad))
    sizes = np.where(sizes == 0, np.nan, sizes).astype(float)
    change = np.nan_to_num(np.fmax.reduce(sizes) / np.fmin.reduce(sizes))
    order = np.lexsort((np.where(is_bad.any(0), 0, -change), first_bad))
    return sorted(order[:count].tolist())


def grid_of(
    runs: Sequence[StoredRun],
    metric: str,
    marked: Iterable[int] = (),
    around: int | None = None,
    may_replay: bool = True,
) -> Grid:
    """Of as many steps as can be had quickly: those `around` one, or else a spread of all.

    A spread has the `marked` steps and the ones before them.
    """
    if metric not in METRICS:
        raise ValueError(f"The metric must be one of {', '.join(METRICS)}, not {metric!r}.")
    probes = runs[0], runs[len(runs) // 2], runs[-1]
    replays = metric in _REPLAYED or (may_replay and any(map(needs_trace, probes)))
    if replays:
        most, usable = _MOST_REPLAYS, [run.step for run in runs if run.has_values] or [0]
    else:
        size = max(sum(len(table.rows) for table in run.tables) for run in probes)
        most = int(np.clip(_MOST_CELLS // max(size, 1), _MOST_REPLAYS, _MOST_STEPS))
        usable = list(range(len(runs)))
    steps = _chosen(usable, most, marked, around)
    columns, refusal = [], None
    for step in steps:
        try:
            columns.append(_column(runs[step], metric, replays))
        except NotKeptError as error:
            columns.append({})
            refusal = error
    if refusal and not any(columns):
        raise refusal
    fullest_first = sorted(columns, key=len, reverse=True)
    names = list(dict.fromkeys(name for column in fullest_first for name in column))
    cells = [[column.get(name, (np.nan, -1)) for column in columns] for name in names]
    numbers, states = np.array(cells, np.float32).reshape(-1, len(steps), 2).transpose(2, 0, 1)
    return Grid(metric, names, steps, numbers, states >= 0, states > 0)


def _chosen(usable: list[int], most: int, marked: Iterable[int], around: int | None) -> list[int]:
    if len(usable) <= most:
        return usable
    if around is not None:
        most = min(most, 40)
        start = int(np.clip(np.searchsorted(usable, around) - most // 2, 0, len(usable) - most))
        return usable[start : start + most]
    wanted = [step - back for step in marked for back in (0, 1) if step - back in usable]
    wanted = wanted[: most // 2]
    spread = np.linspace(0, len(usable) - 1, most - len(wanted)).round().astype(int)
    return sorted({*wanted, *(usable[i] for i in spread)})


def _column(run: StoredRun, metric: str, may_trace: bool) -> dict[str, tuple[float, bool]]:
    """For each name, the metric and whether the tensor had NaN or Inf."""
    if metric in ("time", "bytes"):
        return {
            selectable(op): (cost.seconds if metric == "time" else cost.nbytes, False)
            for op, cost in run.profile().by_op().items()
            if op.type != "Const"
        }
    measured = {
        name: each
        for name, each in measure(run, may_trace).items()
        if not each.is_constant and each.tensor.dtype.name != "string"
    }
    rows = rows_of(measured)
    bad, sizes = bad_count(rows), np.maximum(rows[:, SIZE], 1)
    if metric in SIGNATURES:
        table = SignatureTable(len(rows), [metric])
        table.arrange(np.arange(len(rows)), len(rows))
        numbers = table.compute([rows])[:, 0]
    elif metric == "sparsity":
        values = run.trace().values
        kept = (values.get(each.tensor, {}).get(each.iteration) for each in measured.values())
        arrays = (getattr(value, "array", None) for value in kept)
        numbers = np.array([sparsity(x) if isinstance(x, np.ndarray) else np.nan for x in arrays])
    else:
        numbers = (rows[:, ZEROS] if metric == "zeros" else bad) / sizes
    return dict(zip(measured, zip(numbers.tolist(), (bad > 0).tolist())))
