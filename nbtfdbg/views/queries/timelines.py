"""Numbers over the steps of a series: one tensor's range, or one metric of every op."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.sampling import evenly
from nbtfdbg.kernels.signatures import sparsity
from nbtfdbg.kernels.statistics import MAX, MEAN, MIN, SIZE, STD, ZEROS
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runtime.observer import TableLayout
from nbtfdbg.views.queries.listing import bad_count, measure, needs_trace, rows_of, selectable

# Of the finite elements, and NaN if there are none. The tracer's own signatures would not do: as
# in TensorFlow, they overflow a float32, and an empty tensor's largest magnitude is -Inf.
_FROM_STATISTICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "max-abs": lambda rows: np.fmax(abs(rows[..., MIN]), abs(rows[..., MAX])),
    "norm": lambda rows: np.sqrt(rows[..., SIZE]) * np.hypot(rows[..., MEAN], rows[..., STD]),
    "mean": lambda rows: rows[..., MEAN],
    "var": lambda rows: rows[..., STD] ** 2,
    "max": lambda rows: rows[..., MAX],
    "min": lambda rows: rows[..., MIN],
    "nan-inf": lambda rows: np.minimum(bad_count(rows), 1),
    "size": lambda rows: rows[..., SIZE],
    "zeros": lambda rows: rows[..., ZEROS] / rows[..., SIZE],
    "non-finite": lambda rows: bad_count(rows) / rows[..., SIZE],
}
_COSTS = ("time", "bytes")
_REPLAYED = ("sparsity", *_COSTS)
METRICS = (*_FROM_STATISTICS, *_REPLAYED)
_MAGNITUDES = ("max-abs", "norm", "var")
JUMP = 100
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


class Cell(NamedTuple):
    """A tensor's most extreme `number` in some steps, or NaN, and the `step` that had it. If the
    tensor had NaN or Inf, that is the first such step."""

    number: float
    is_bad: bool
    step: int


Column = dict[str, Cell]


class Grid(NamedTuple):
    """A column covers `span` steps from one of `steps`. Names are in order of execution.

    The arrays are [names, columns], and have the fields of each `Cell`.
    """

    metric: str
    names: list[str]
    steps: list[int]
    span: int
    numbers: np.ndarray
    is_bad: np.ndarray
    at: np.ndarray

    @property
    def is_known(self) -> np.ndarray:
        return self.is_bad | ~np.isnan(self.numbers)

    @property
    def sizes(self) -> np.ndarray:
        """The magnitudes, with NaN where there is none."""
        return np.where(self.is_bad, np.nan, abs(self.numbers))

    def jumps(self) -> np.ndarray:
        """How many times each cell is the usual of the three before it, where that is `JUMP` or
        more, and else 0. One scale for all rows could not show this of a small tensor."""
        sizes = self.sizes
        padded = np.pad(sizes, [(0, 0), (3, 0)], "reflect")  # The first go by those after them.
        before = np.sort([padded[:, n : n + len(self.steps)] for n in range(3)], axis=0)[1]
        is_jump = (before > 0) & (sizes / JUMP >= before) & (self.metric in _MAGNITUDES)
        with np.errstate(over="ignore"):
            return np.divide(sizes, before, out=np.zeros_like(sizes), where=is_jump)

    def most_telling(self, count: int) -> Grid:
        """The rows that cost most, or else that went bad first or changed most."""
        if self.metric in _COSTS:
            rows = sorted(np.argsort(-np.nansum(self.sizes, 1))[:count].tolist())
        else:
            rows = most_telling(self.sizes.T, self.is_bad.T, count)
        parts = (part[rows] for part in (self.numbers, self.is_bad, self.at))
        return Grid(self.metric, [self.names[row] for row in rows], self.steps, self.span, *parts)


def most_telling(sizes: np.ndarray, is_bad: np.ndarray, count: int) -> list[int]:
    """Of [steps, tensors], the columns that went bad first or changed most, in their own order."""
    first_bad = np.where(is_bad.any(0), is_bad.argmax(0), len(is_bad))
    logs = np.log(np.where((sizes > 0) & (sizes < np.inf), sizes, np.nan).astype(float))
    change = np.nan_to_num(np.fmax.reduce(logs) - np.fmin.reduce(logs), nan=-1)
    order = np.lexsort((np.where(is_bad.any(0), 0, -change), first_bad))
    return sorted(order[:count].tolist())


def grid_of(
    runs: Sequence[StoredRun],
    metric: str,
    marked: Iterable[int] = (),
    around: int | None = None,
    may_replay: bool = True,
) -> Grid:
    """Of the steps `around` one, or else of all. Where each takes a replay, of a spread that has
    the `marked` steps, those at which what is always measured jumped, and the ones before them."""
    if metric not in METRICS:
        raise ValueError(f"The metric must be one of {', '.join(METRICS)}, not {metric!r}.")
    probes = runs[0], runs[len(runs) // 2], runs[-1]
    if metric in _REPLAYED or (may_replay and any(map(needs_trace, probes))):
        usable = [run.step for run in runs if run.has_values] or [0]
        marked = [*marked, *_jumped(runs)] if around is None else marked
        steps = _chosen(usable, _MOST_REPLAYS, marked, around)
        return grid_from(metric, steps, 1, _replayed([runs[step] for step in steps], metric))
    most = most_columns(max(len(measure(run, may_trace=False)) for run in probes))
    span = 1 if around is not None else -(-len(runs) // most)
    steps = _chosen(list(range(0, len(runs), span)), most, (), around)
    return grid_from(metric, steps, span, [_kept(runs[at : at + span], metric) for at in steps])


def most_columns(rows: int) -> int:
    return int(np.clip(_MOST_CELLS // max(rows, 1), _MOST_REPLAYS, _MOST_STEPS))


def grid_from(metric: str, steps: list[int], span: int, columns: Sequence[Column]) -> Grid:
    fullest_first = sorted(columns, key=len, reverse=True)
    names = list(dict.fromkeys(name for column in fullest_first for name in column))
    blanks = [Cell(np.nan, False, step) for step in steps]
    cells = [[each.get(name, blank) for each, blank in zip(columns, blanks)] for name in names]
    numbers, is_bad, at = np.array(cells, float).reshape(-1, len(steps), 3).transpose(2, 0, 1)
    return Grid(metric, names, steps, span, numbers, is_bad > 0, at.astype(np.int32))


def column_of(
    names: Iterable[str], steps: np.ndarray, numbers: np.ndarray, is_bad: np.ndarray
) -> Column:
    """Pools `numbers` and `is_bad`, which are [steps, names]."""
    sizes = np.where(np.isnan(numbers), -1, abs(numbers))
    chosen = np.where(is_bad.any(0), is_bad.argmax(0), sizes.argmax(0))
    picked, has_bad = numbers[chosen, np.arange(len(chosen))], np.asarray(is_bad.any(0))
    return dict(zip(names, map(Cell, picked.tolist(), has_bad.tolist(), steps[chosen].tolist())))


def _jumped(runs: Sequence[StoredRun]) -> list[int]:
    """The steps, with the greatest jump first."""
    grid = grid_of(runs, METRICS[0], may_replay=False)
    jumps = grid.jumps()
    return grid.at[jumps > 0][np.argsort(-jumps[jumps > 0])].tolist()


def _chosen(usable: list[int], most: int, marked: Iterable[int], around: int | None) -> list[int]:
    if len(usable) <= most:
        return usable
    if around is not None:
        most = min(most, 40)
        start = int(np.clip(np.searchsorted(usable, around) - most // 2, 0, len(usable) - most))
        return usable[start : start + most]
    wanted = [step - back for step in marked for back in (0, 1) if step - back in usable]
    wanted = list(dict.fromkeys(wanted))[: most // 2]
    return sorted({*wanted, *evenly(usable, most - len(wanted))})


def _kept(runs: Sequence[StoredRun], metric: str) -> Column:
    """From the statistics that the runs have, of all passes through their loops."""
    alike: dict[TableLayout, list[tuple[int, np.ndarray]]] = defaultdict(list)
    for run in runs:
        for table in run.tables:
            alike[table.layout].append((run.step, table.rows))
    column: Column = {}
    for layout, found in alike.items():
        shown = {tensor.name: n for tensor, n in layout.rows.items() if _is_charted(tensor)}
        steps, rows = map(np.array, zip(*found))
        for name, cell in _pooled(shown, steps, rows[:, list(shown.values())], metric).items():
            column[name] = max(column.get(name, cell), cell, key=_weight)
    return column


def _replayed(runs: Sequence[StoredRun], metric: str) -> list[Column]:
    columns, refusal = list[Column](), None
    for run in runs:
        try:
            columns.append(_costs(run, metric) if metric in _COSTS else _traced(run, metric))
        except NotKeptError as error:
            columns.append({})
            refusal = error
    if refusal and not any(columns):
        raise refusal
    return columns


def _costs(run: StoredRun, metric: str) -> Column:
    return {
        selectable(op): Cell(cost.seconds if metric == "time" else cost.nbytes, False, run.step)
        for op, cost in run.profile().by_op().items()
        if op.type != "Const"
    }


def _traced(run: StoredRun, metric: str) -> Column:
    everything = measure(run).items()
    measured = {n: x for n, x in everything if not x.is_constant and _is_charted(x.tensor)}
    steps, rows = np.array([run.step]), rows_of(measured)[None]
    if metric != "sparsity":
        return _pooled(measured, steps, rows, metric)
    values = run.trace().values
    kept = (values.get(each.tensor, {}).get(each.iteration) for each in measured.values())
    arrays = (getattr(value, "array", None) for value in kept)
    shares = np.array([[sparsity(x) if isinstance(x, np.ndarray) else np.nan for x in arrays]])
    return column_of(measured, steps, shares, bad_count(rows) > 0)


def _pooled(names: Iterable[str], steps: np.ndarray, rows: np.ndarray, metric: str) -> Column:
    with np.errstate(all="ignore"):
        return column_of(names, steps, _FROM_STATISTICS[metric](rows), bad_count(rows) > 0)


def _is_charted(tensor: Tensor) -> bool:
    return tensor.op.type != "Const" and tensor.dtype.name != "string"


def _weight(cell: Cell) -> tuple[bool, float]:
    return cell.is_bad, -cell.step if cell.is_bad else np.fmax(abs(cell.number), -1)
