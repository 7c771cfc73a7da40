"""Finds a step's rows among a pipeline's elements, by their values."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.pipelines import stages
from nbtfdbg.engines.tensorflow.pipelines.map_functions import work_for
from nbtfdbg.engines.tensorflow.pipelines.stages import Element, Example, Pass, Stage
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.faults import position_of
from nbtfdbg.replay.causes import badness
from nbtfdbg.runs.pipelines import Found, NotFollowedError, SearchWork
from nbtfdbg.runs.trace import Position, bad_rows, has_nonfinite

# A function's result depends in its last places on where in a batch the row is.
_TOLERANCE = 1e-5
_COMPARISON_WORK = 4
_CLOSE, _EQUAL = 1, 2


class _Candidate(NamedTuple):
    """`likeness` is that of the part itself, and then the sum of those of all parts."""

    likeness: tuple[int, int]
    element: Element
    part: int
    position: Position


class SearchedPipeline:
    """A `Pipeline` whose `last` stage gives the program's elements."""

    def __init__(self, last: Stage) -> None:
        self._last, self._stages = last, last.with_earlier()
        self._maps = [each for each in self._stages if isinstance(each, stages.Map)]
        self.generators = [x.calls for x in self._stages if isinstance(x, stages.Generated)]
        self._python = [
            *self.generators,
            *(x for m in self._maps for x in m.function.python.values()),
        ]
        batches = (each for each in self._stages if isinstance(each, stages.Batch))
        self._is_padded = any(each.padding is not None for each in batches)

    @property
    def nbytes(self) -> int:
        sources = (each for each in self._stages if isinstance(each, stages.Slices))
        return sum(internals.size_of(tensor) for each in sources for tensor in each.tensors)

    @property
    def keeps_calls(self) -> bool:
        return any(each.room and not each.is_frozen for each in self._python)

    def allow(self, nbytes: int) -> None:
        """Finite results of Python are of use only if a graph function may spoil them."""
        for each in self._python if self._maps else ():
            each.room, each.is_frozen = nbytes // len(self._python), False

    def keep(self) -> None:
        for each in self._python:
            each.is_frozen = True

    def find(
        self, feeds: Sequence[np.ndarray], fed: np.ndarray, position: Position, work: SearchWork
    ) -> Found | None:
        """If the search cannot rule it out, Python that has made NaN or Inf is named."""
        makers = [each for each in self._python if each.has_made_any]
        try:
            if found := self._find(feeds, fed, position, work):
                return found
            if work.is_spent:
                raise NotFollowedError("the search of the pipeline reached its bound of work")
            makers = [each for each in makers if each.has_lost_any]
        except NotFollowedError:
            if not makers:
                raise
        return Found(makers[0].place(), is_same=False) if makers else None

    def _find(
        self, feeds: Sequence[np.ndarray], fed: np.ndarray, position: Position, work: SearchWork
    ) -> Found | None:
        is_slow = not all(each.function.is_direct for each in self._maps)
        is_exact = self._last.is_exact
        for only_bad in (True, False) if is_slow else (False,):
            best, examples = None, list[tuple[int, Example]]()
            for element, part in self._bad_parts(Pass(work, only_bad)):
                examples += ((part, each) for each in _bad_examples(element, part))
                for candidate in self._candidates(element, part, feeds, fed, position, work):
                    is_better = best is None or candidate.likeness > best.likeness
                    if is_better and (candidate.likeness[0] or not is_exact):
                        best = candidate
                        work.wind_down()
            if best is not None:
                found = _found(best, examples, not (work.is_spent or only_bad or self._python))
                return found._replace(is_same=bool(best.likeness[0]))
        return None

    def first_bad(self, work: SearchWork) -> Found | None:
        first, examples = None, list[tuple[int, Example]]()
        for element, part in self._bad_parts(Pass(work)):
            examples += ((part, each) for each in _bad_examples(element, part))
            position = tuple(np.argwhere(~np.isfinite(element.parts[part]))[0].tolist())
            first = first or _Candidate((0, 0), element, part, position)
            work.wind_down()
        return first and _found(first, examples, not (work.is_spent or self._python))

    def _bad_parts(self, walk: Pass) -> Iterator[tuple[Element, int]]:
        for element in self._last.elements(walk):
            yield from ((element, n) for n, part in enumerate(element.parts) if has_nonfinite(part))

    def _candidates(
        self,
        element: Element,
        part: int,
        feeds: Sequence[np.ndarray],
        fed: np.ndarray,
        position: Position,
        work: SearchWork,
    ) -> Iterator[_Candidate]:
        """The rows of a part that could stand where `fed` has the one with `position`."""
        rows, row = _rows_of(element, part), position[0] if position else 0
        if (sought := self._counterpart(element, part, fed, row)) is None:
            return
        own = self._likeness(rows, sought, work)
        total = self._likenesses(element, feeds, row, work).sum(axis=0)
        within = position[len(position) - sought.ndim :]
        if sought.size == rows[0, ...].size:
            flat = np.ravel_multi_index(within, sought.shape) if within else 0
            within = position_of(flat, rows.shape[1:])
        kind = badness(fed[position])
        for number in np.flatnonzero(bad_rows(rows)).tolist():
            is_alike = np.isnan(rows[number]) if kind == "NaN" else np.isinf(rows[number])
            alike = list(map(tuple, np.argwhere(is_alike)[:1].tolist()))
            is_there = all(i < size for i, size in zip(within, is_alike.shape)) and is_alike[within]
            for at in [within] if is_there else alike:
                at = (number, *at) if isinstance(element.example, list) else at
                yield _Candidate((int(own[number]), int(total[number])), element, part, at)

    def examples(
        self, feeds: Sequence[np.ndarray], rows: Sequence[int], work: SearchWork
    ) -> list[int]:
        """The largest part must be among the feeds. A label alone tells no example."""
        best: dict[int, tuple[int, list[Example]]] = {}
        sources = (x for x in self._stages if isinstance(x, stages.Slices | stages.Drawn))
        if not (any(sources) and all(each.function.is_exact for each in self._maps)):
            return []
        for element, row in (
            (each, row) for each in self._last.elements(Pass(work)) for row in rows
        ):
            largest = max(range(len(element.parts)), key=lambda n: _size_of(element.parts[n]))
            if (
                element.example is None
                or not self._best_of(element, largest, feeds, row, work).any()
            ):
                continue
            likenesses = self._likenesses(element, feeds, row, work)
            totals = likenesses.sum(axis=0) * (likenesses[largest] > 0)
            most, known = best.get(row, (1, []))
            if totals.max() >= most:
                found = (
                    element.example_at((int(n),)) for n in np.flatnonzero(totals == totals.max())
                )
                as_good = known if totals.max() == most else []
                best[row] = totals.max(), [*as_good, *filter(None, found)]
            if len(best) == len(rows):
                work.wind_down()
        return _numbers([example for _, each in best.values() for example in each])

    def _likenesses(
        self, element: Element, feeds: Sequence[np.ndarray], row: int, work: SearchWork
    ) -> np.ndarray:
        """For each part and each row of that, how like a step's `row` it is."""
        parts = range(len(element.parts))
        return np.array([self._best_of(element, part, feeds, row, work) for part in parts])

    def _best_of(
        self, element: Element, part: int, feeds: Sequence[np.ndarray], row: int, work: SearchWork
    ) -> np.ndarray:
        best = np.zeros(len(element.example) if isinstance(element.example, list) else 1, int)
        for fed in feeds:
            if (sought := self._counterpart(element, part, fed, row)) is not None:
                best = np.maximum(best, self._likeness(_rows_of(element, part), sought, work))
        return best

    def _counterpart(
        self, element: Element, part: int, fed: np.ndarray, row: int
    ) -> np.ndarray | None:
        """What of a feed can be compared with a part's rows: one row, or else the whole feed."""
        array, is_batch = element.parts[part], isinstance(element.example, list)
        if not _size_of(array) or not _are_comparable(array.dtype, fed.dtype):
            return None
        rows = _rows_of(element, part)
        choices = [fed[row, ...]] if fed.ndim and row < len(fed) else []
        for choice in choices if is_batch else [*choices, fed]:
            if choice.size == rows[0, ...].size or (
                self._is_padded and choice.ndim == rows.ndim - 1
            ):
                return choice
        return None

    def _likeness(self, rows: np.ndarray, sought: np.ndarray, work: SearchWork) -> np.ndarray:
        work.spend(_COMPARISON_WORK + work_for([rows]))
        if sought.size != rows[0, ...].size:  # they were padded to different lengths
            shared = tuple(map(slice, map(min, sought.shape, rows.shape[1:])))
            rows, sought = rows[(slice(None), *shared)], sought[shared]
        rows, sought = rows.reshape(len(rows), -1), sought.reshape(-1)
        if not (dtypes.is_floating(sought.dtype) or sought.dtype.kind == "c"):
            return _EQUAL * (rows == sought).all(axis=1)
        with np.errstate(all="ignore"):
            rows = rows.astype(sought.dtype, copy=False)
            is_equal = (rows == sought) | (np.isnan(rows) & np.isnan(sought))
            allowed = _TOLERANCE * np.abs(sought[np.isfinite(sought)]).max(initial=0)
            is_close = is_equal | (np.abs(rows - sought) <= (allowed if self._maps else 0))
        return np.where(is_equal.all(axis=1), _EQUAL, _CLOSE * is_close.all(axis=1))


def _size_of(part: Any) -> int:
    return part.size if isinstance(part, np.ndarray) else 0


def _are_comparable(one: np.dtype, other: np.dtype) -> bool:
    """A loop may cast a batch before it feeds it, but not to or from text or complex numbers."""
    return one.kind == other.kind or not {one.kind, other.kind} & set("Oc")


def _rows_of(element: Element, part: int) -> np.ndarray:
    array = element.parts[part]
    return array if isinstance(element.example, list) else array[None]


def _bad_examples(element: Element, part: int) -> Iterator[Example]:
    examples = element.example if isinstance(element.example, list) else [element.example]
    return filter(None, itertools.compress(examples, bad_rows(_rows_of(element, part))))


def _found(best: _Candidate, examples: Sequence[tuple[int, Example]], is_whole: bool) -> Found:
    own = best.element.example_at(best.position)
    alike = [each for part, each in examples if part == best.part]
    numbers = _numbers([own, *alike] if own else alike)
    return Found(best.element.place(best.part, best.position), tuple(numbers), True, is_whole)


def _numbers(examples: Sequence[Example]) -> list[int]:
    """Those in the first one's source, since another's positions would mean other rows."""
    return sorted({each.number for each in examples if each.source is examples[0].source})
