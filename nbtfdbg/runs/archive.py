"""Old runs as packed columns. An object costs some 600 bytes a run, and a job may never end."""

from __future__ import annotations

import collections
import dataclasses
import operator
import weakref
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.kernels.statistics import FIELDS
from nbtfdbg.runs.jobs import Job
from nbtfdbg.runs.run import Series, StoredRun
from nbtfdbg.runs.sequence import Runs
from nbtfdbg.runs.spans import ReplayedRun
from nbtfdbg.runtime.observer import Table, TableLayout

CHUNK = 1024  # runs
_POSITION = ("epoch", "batch")
_UNKNOWN = -1
_NOWHERE = [_UNKNOWN] * len(_POSITION)
_OVERHEAD = 600  # bytes of Python objects around a chunk, a kind or a block
_layout_of = operator.attrgetter("layout")


class _Kind(NamedTuple):
    """What many runs have in common."""

    series: Series
    is_recomputed: bool
    error: BaseException | None
    job: Job | None


class _Block(NamedTuple):
    """The statistics of the runs whose fetches have the same shapes. `offsets` says which."""

    layout: TableLayout
    offsets: np.ndarray
    rows: np.ndarray


class ArchivedRun(ReplayedRun):
    __slots__ = ("is_recomputed", "job", "position")

    def __init__(self, kind: _Kind, tables: list[Table], position: dict[str, int] | None) -> None:
        super().__init__(kind.series, tables, kind.error)
        self.is_recomputed, self.position = kind.is_recomputed, position
        self.has_partial_statistics, self.job = True, kind.job


@dataclasses.dataclass(frozen=True)
class Chunk:
    """Consecutive runs. `columns` has each one's kind, step, epoch and batch, as differences
    from the run before, which compress to almost nothing."""

    first: int
    count: int
    kinds: list[_Kind]
    columns: bytes
    blocks: list[_Block]

    @classmethod
    def of(cls, runs: Sequence[StoredRun]) -> Chunk:
        kinds: dict[Any, tuple[int, _Kind]] = {}
        table = []
        for run in runs:
            error, position, job = run.lasting_error, run.position, run.job
            key = (
                run.series,
                None if error is None else (type(error), str(error)),
                job and (job.phase, job.stack),
            )
            if key not in kinds:
                job = job and Job(job.phase, job.stack, None, job.is_keras2)  # with no data
                kinds[key] = len(kinds), _Kind(run.series, run.is_recomputed, error, job)
            at = [position.get(name, _UNKNOWN) for name in _POSITION] if position else _NOWHERE
            table.append((kinds[key][0], run.step, *at))
        columns = zlib.compress(np.diff(np.array(table, np.int64).T, prepend=0).tobytes())
        found = [kind for _, kind in kinds.values()]
        return cls(runs[0].index, len(runs), found, columns, _blocks_of(runs))

    @property
    def nbytes(self) -> int:
        arrays = sum(block.offsets.nbytes + block.rows.nbytes for block in self.blocks)
        return len(self.columns) + arrays + _OVERHEAD * (1 + len(self.kinds) + len(self.blocks))

    def unpacked(self) -> np.ndarray:
        differences = np.frombuffer(zlib.decompress(self.columns), np.int64)
        return differences.reshape(-1, self.count).cumsum(axis=1)

    def outline(self) -> Chunk:
        """With the statistics of the first run of each kind only."""
        firsts = np.unique(self.unpacked()[0], return_index=True)[1]
        chosen = ((block, np.isin(block.offsets, firsts)) for block in self.blocks)
        blocks = [_Block(b.layout, b.offsets[at], b.rows[at]) for b, at in chosen if at.any()]
        return dataclasses.replace(self, blocks=blocks)

    def tables_at(self, offset: int) -> list[Table]:
        for layout, offsets, rows in self.blocks:
            place = offsets.searchsorted(offset)
            if place < len(offsets) and offsets[place] == offset:
                return [Table(layout, (), rows[place].copy())]
        return []


def _blocks_of(runs: Sequence[StoredRun]) -> list[_Block]:
    found: dict[Any, dict[int, list[np.ndarray]]] = collections.defaultdict(dict)
    places: dict[tuple[Any, ...], tuple[Any, list[tuple[int, Tensor]]]] = {}
    for offset, run in enumerate(runs):
        if (key := (run.series, *map(_layout_of, run.tables))) not in places:
            places[key] = _places_of_fetches(run)
        shapes, own = places[key]
        if own:
            found[shapes][offset] = [run.tables[number].row_of(tensor) for number, tensor in own]
    return [
        _Block(
            TableLayout({tensor: n for n, (tensor, _) in enumerate(shapes)}, shapes=dict(shapes)),
            np.array(list(rows), np.int16),
            np.array(list(rows.values())).reshape(len(rows), -1, len(FIELDS)),
        )
        for shapes, rows in found.items()
    ]


def _places_of_fetches(run: StoredRun) -> tuple[Any, list[tuple[int, Tensor]]]:
    """Their shapes, and the table that has each."""
    shapes, places = {}, {}
    for fetch in run.series.fetches:
        own = run.own_tensor(fetch)
        for number, (layout, _, _) in enumerate(run.tables):
            if own in layout.rows or own in layout.fixed:
                shapes[fetch], places[fetch] = layout.shapes[own], (number, own)
    return tuple(shapes.items()), list(places.values())


class Archive:
    """The first runs of a recording. They keep the statistics of their fetches while there is
    `room`, and then only an outline of them."""

    def __init__(self, runs: Runs, room: int) -> None:
        self.chunks: list[Chunk] = []
        self.nbytes = 0
        self._runs = runs
        self._room = room
        self._outlined = 0  # chunks
        # A run that a finding, a span or the user holds stays the same object.
        self._alive: weakref.WeakValueDictionary[int, StoredRun] = weakref.WeakValueDictionary()

    @property
    def end(self) -> int:
        return self.chunks[-1].first + self.chunks[-1].count if self.chunks else 0

    @property
    def outlined_runs(self) -> int:
        return self.chunks[self._outlined].first if self._outlined else 0

    @property
    def next_size(self) -> int:
        """How many runs `take` can take at once."""
        return CHUNK - self.end % CHUNK

    def take(self, runs: Sequence[StoredRun]) -> None:
        """Adds the oldest of the recent runs, to the last chunk if that has room."""
        number = self.end // CHUNK
        earlier = list(self.runs(number, self._runs)) if self.end % CHUNK else []
        self._alive.update((run.index, run) for run in runs)
        self._replace(number, Chunk.of([*earlier, *runs]))
        self.hand_over()
        while self.nbytes > self._room and self._outlined < number:
            self._replace(self._outlined, self.chunks[self._outlined].outline())
            self._outlined += 1

    def hand_over(self) -> None:
        for chunk in self.chunks[-1:]:
            for runs in (self._runs, *(kind.series.runs for kind in chunk.kinds)):
                runs.hand_over(self)

    def thin(self, runs: Iterable[StoredRun]) -> None:
        """Leaves runs that were just taken, and that live on, no more than the archive has."""
        chunk = self.chunks[-1]
        tables = {
            offset: Table(layout, (), own.copy())  # a view would keep all of the block
            for layout, offsets, rows in chunk.blocks
            for offset, own in zip(offsets.tolist(), rows)
        }
        for run in runs:
            table = tables.get(run.index - chunk.first)
            run.tables, run.has_partial_statistics = [] if table is None else [table], True

    def recount(self) -> None:
        self.nbytes = sum(chunk.nbytes for chunk in self.chunks)

    def _replace(self, number: int, chunk: Chunk) -> None:
        self.nbytes += chunk.nbytes - sum(old.nbytes for old in self.chunks[number : number + 1])
        self.chunks[number : number + 1] = [chunk]

    def runs(self, number: int, among: Runs, skipped: int = 0) -> Iterator[StoredRun]:
        """Those of one chunk that are in the recording's runs, or in a series'."""
        chunk = self.chunks[number]
        columns = chunk.unpacked()
        is_wanted = np.array([among is self._runs or k.series.runs is among for k in chunk.kinds])
        for offset in np.flatnonzero(is_wanted[columns[0]])[skipped:].tolist():
            run = self._alive.get(chunk.first + offset)
            if run is None:
                run = _revived(chunk, offset, *columns[:, offset].tolist())
                run = self._alive.setdefault(run.index, run)
            yield run


def _revived(chunk: Chunk, offset: int, kind: int, step: int, *position: int) -> StoredRun:
    known = {name: at for name, at in zip(_POSITION, position) if at != _UNKNOWN}
    run = ArchivedRun(chunk.kinds[kind], chunk.tables_at(offset), known or None)
    run.index, run.step = chunk.first + offset, step
    return run
