"""The batches that a recording kept of one loop, as examples to train on or to hold out."""

from __future__ import annotations

import functools
import itertools
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.sampling import evenly
from nbtfdbg.ops.state.random import Random
from nbtfdbg.replay.sandbox import Feeds
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.spans import ReplayedRun

Columns = Mapping[Tensor, np.ndarray]  # with a row for each example
Choice = Callable[[Columns], np.ndarray]  # whether each is wanted
_MOST_BYTES, _MOST_EXAMPLES = 2**27, 30_000
_HELD_OUT_OF = 5  # one example in so many
_FEWEST_TO_SPLIT = 64  # different examples. With fewer, each may be needed to learn the task.


def given_to(run: ReplayedRun) -> dict[Tensor, Any]:
    """What it was fed, and what it drew from outside. Random numbers can be drawn again."""
    span, number = run.kept_place()
    call = span.calls[number]
    given = dict(call.request.feeds)
    for op, outcome in call.outcomes:
        if isinstance(outcome, list) and not isinstance(op.definition, Random):
            given.update(zip(op.outputs, outcome))
    return given


class Batches:
    """`run` is the latest that has the usual graph, and `calls` are what such runs were given.

    `columns` is empty if the batches cannot be cut into examples, as when their shapes vary. Each
    then counts as one example. `labels` do not count towards what makes two examples the same.
    """

    def __init__(
        self, runs: Sequence[StoredRun], labels: Collection[Tensor] = (), can_cut: bool = True
    ) -> None:
        kept = [run for run in runs if isinstance(run, ReplayedRun) and run.has_values]
        if not kept:
            raise NotKeptError("none of its batches were kept")
        usual = Counter(run.series for run in kept).most_common(1)[0][0]
        kept = [run for run in kept if run.series is usual]
        self.run, self._labels = kept[-1], labels
        arrays = _arrays_in(given_to(kept[0]))
        self.size = size_of_batch(arrays) if can_cut else 0
        taken = sum(each.nbytes for each in arrays.values())
        most = max(min(_MOST_BYTES // max(taken, 1), _MOST_EXAMPLES // max(self.size, 1)), 1)
        self.spans_all = len(runs) <= 2 * len(kept)  # `calls` are spread over all of the runs
        self.calls = list(map(given_to, evenly(kept, most)))
        self.columns = self._stacked([t for t, x in arrays.items() if len(x) == self.size > 0])

    def _stacked(self, tensors: Sequence[Tensor]) -> Columns:
        parts = {
            tensor: [np.asarray(call.get(tensor)) for call in self.calls] for tensor in tensors
        }
        if any(len({(x.ndim, *x.shape[1:]) for x in each}) > 1 for each in parts.values()):
            return {}
        if len({tuple(map(len, each)) for each in parts.values()}) != 1:
            return {}
        return {tensor: np.concatenate(each) for tensor, each in parts.items()}

    @functools.cached_property
    def keys(self) -> np.ndarray:
        """For each example, a number that equal inputs share."""
        if not self.columns:
            return np.array([_key(_arrays_in(call).values()) for call in self.calls])
        return self.keys_of(self.columns)

    def keys_of(self, columns: Columns) -> np.ndarray:
        inputs = [x for tensor, x in columns.items() if tensor not in self._labels]
        return np.array(list(map(_key, zip(*inputs or columns.values()))))

    @functools.cached_property
    def distinct(self) -> np.ndarray:
        """The first of each set of equal examples, in a fixed random order."""
        return np.random.default_rng(0).permutation(np.unique(self.keys, return_index=True)[1])

    def examples(self, most: int, numbers: np.ndarray | None = None) -> Columns:
        chosen = (self.distinct if numbers is None else numbers)[:most]
        return {tensor: column[chosen] for tensor, column in self.columns.items()}

    @functools.cached_property
    def _is_held_out(self) -> np.ndarray:
        is_held_out = self.keys % _HELD_OUT_OF == 0
        return is_held_out & (len(self.distinct) >= _FEWEST_TO_SPLIT)

    @functools.cached_property
    def _held_out(self) -> np.ndarray:
        numbers = self.distinct[self._is_held_out[self.distinct]]
        return numbers if numbers.size else self.distinct

    def held_out_examples(self, most: int, keeps: Choice | None = None) -> Columns:
        return self.examples(most, self._chosen(self._held_out, keeps))

    def _chosen(self, numbers: np.ndarray, keeps: Choice | None) -> np.ndarray:
        if keeps and not self.columns:
            raise NotKeptError("its batches cannot be cut into examples")
        chosen = numbers if keeps is None else numbers[keeps(self.columns)[numbers]]
        if not chosen.size:
            raise NotKeptError("no examples would be left")
        return chosen

    def held_out(self, most: int, keeps: Choice | None = None) -> list[Feeds]:
        """About `most` examples that `training` leaves out, unless there are too few for that."""
        if self.columns:
            return self.batched(self.held_out_examples(most, keeps))
        return [self.calls[n] for n in self._held_out[: max(most // max(self.size, 32), 1)]]

    def training(self, is_shuffled: bool = False, keeps: Choice | None = None) -> Iterator[Feeds]:
        """Without end, in the order in which the program had them."""
        numbers = self._chosen(np.flatnonzero(~self._is_held_out), keeps)
        if is_shuffled:
            numbers = np.random.default_rng(0).permutation(numbers)
        if not self.columns:
            yield from (self.calls[n] for n in itertools.cycle(numbers))
        for start in itertools.count(0, self.size):
            rows = numbers.take(range(start, start + self.size), mode="wrap")
            others = self.calls[min(rows[0] // self.size, len(self.calls) - 1)]
            yield others | {tensor: column[rows] for tensor, column in self.columns.items()}

    def batched(self, columns: Columns) -> list[Feeds]:
        """Any examples in batches of our size, which a graph may have built in. Columns that they
        lack are filled from ours."""
        count = len(next(iter(columns.values())))
        rows = np.arange(-(-count // self.size) * self.size).reshape(-1, self.size)
        whole = {**self.columns, **columns}
        return [
            self.calls[-1] | {t: column.take(each, 0, mode="wrap") for t, column in whole.items()}
            for each in rows
        ]


def size_of_batch(given: Feeds) -> int:
    return len(max(_arrays_in(given).values(), key=np.size, default=()))


def _arrays_in(given: Feeds) -> dict[Tensor, np.ndarray]:
    return {tensor: x for tensor, x in given.items() if isinstance(x, np.ndarray) and x.ndim}


def _key(arrays: Collection[np.ndarray]) -> int:
    key = 0
    for array in map(np.asarray, arrays):
        data = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        key = zlib.crc32(data, key)
    return key
